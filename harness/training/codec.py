"""The FRAE as a codec: series to indices, and indices back to series."""

import csv
import dataclasses
import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.file_source import Source, as_source
from harness.data.limits import CHUNK_FRAMES
from harness.data.store import blocks, map_rows, write_rows
from harness.errors import InputError
from harness.files import (
    PathLike,
    check_output_folder,
    make_output_folder,
    replacing,
    scratch_folder,
    spreadsheet_text,
    write_atomically,
)
from harness.model.checkpoint import LAST_FILE, Checkpoint, load_checkpoint
from harness.progress import Progress, silent
from harness.results.records import FORMAT
from harness.training.codebook import codec_figures
from harness.workers.launcher import LOG_FILE, Launcher
from harness.workloads.arms import FRAMEWORKS, check_framework
from harness.workloads.series import complete_series

INDICES_FILE, DECODED_FILE = "indices.npz", "decoded.csv"
_ACTIVITIES = {"encode": "Encoding", "decode": "Decoding"}


def encode(
    checkpoint: PathLike,
    data: Source | PathLike,
    *,
    framework: str | None = None,
    chunk: int = CHUNK_FRAMES,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Turn each series into one index for each frame: `twinbench encode`. Returns what its `--json` prints."""
    model, framework = _codec(checkpoint, framework, chunk)
    coder = _Coder(model, framework, Launcher(threads=1, python=python or {}), progress)
    scaling, source = model.preprocessing.scaling, as_source(data)
    check_output_folder(out, [INDICES_FILE], overwrite)
    assert scaling is not None and source is not None
    store = complete_series(source, model.preprocessing)
    folder = make_output_folder(out, "encode")
    with scratch_folder() as scratch:
        write_rows(scratch / "values", map(scaling.apply, blocks(store.values)))
        arguments = {"channels": len(store.columns), "frames": chunk}
        totals = coder.run("encode", folder, scratch, store.offsets, arguments)
        indices = np.load(scratch / "indices.npy").astype(np.min_scalar_type(model.settings.codebook_size - 1))
    archive = io.BytesIO()
    np.savez_compressed(
        archive, format=FORMAT, indices=indices, offsets=store.offsets, names=store.names, model=model.weights_sha256()
    )
    write_atomically(folder / INDICES_FILE, archive.getvalue())
    summary = {"framework": framework, "series": len(store), "frames": len(indices), "notes": store.notes}
    return {
        "format": FORMAT,
        "kind": "encode",
        **summary,
        **codec_figures(**totals),
        "file": str(folder / INDICES_FILE),
    }


def decode(
    checkpoint: PathLike,
    indices: PathLike,
    *,
    framework: str | None = None,
    chunk: int = CHUNK_FRAMES,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Rebuild the series, in their own units, from indices alone: `twinbench decode`. Returns its JSON."""
    model, framework = _codec(checkpoint, framework, chunk)
    coder = _Coder(model, framework, Launcher(threads=1, python=python or {}), progress)
    check_output_folder(out, [DECODED_FILE], overwrite)
    codes, offsets = _read_indices(Path(indices, INDICES_FILE) if Path(indices).is_dir() else Path(indices), model)
    folder = make_output_folder(out, "decode")
    with scratch_folder() as scratch:
        np.save(scratch / "indices.npy", codes)
        coder.run("decode", folder, scratch, offsets, {"frames": chunk})
        _write_table(folder / DECODED_FILE, map_rows(scratch / "values", model.settings.channels), offsets, model)
    summary = {
        "framework": framework,
        "series": len(offsets) - 1,
        "frames": len(codes),
        "columns": model.preprocessing.columns,
    }
    return {"format": FORMAT, "kind": "decode", **summary, "file": str(folder / DECODED_FILE)}


def _codec(path: PathLike, framework: str | None, chunk: int) -> tuple[Checkpoint, str]:
    checkpoint = load_checkpoint(path)
    if not getattr(checkpoint.settings, "codebook_size", 0):
        raise InputError(
            f"{path} holds no FRAE with a codebook. Train one with 'twinbench train frae --set codebook_size=64', "
            "or add that setting when you --resume a FRAE."
        )
    check_framework(framework)
    if chunk < 1:
        raise InputError("--chunk must be at least 1 frame.")
    return checkpoint, framework or checkpoint.framework


@dataclasses.dataclass(frozen=True)
class _Coder:
    model: Checkpoint
    framework: str
    launcher: Launcher
    progress: Progress

    def run(self, task: str, folder: Path, scratch: Path, offsets: np.ndarray, arguments: dict[str, Any]) -> Any:
        self.model.save(scratch / LAST_FILE)
        np.save(scratch / "offsets.npy", offsets)
        activity = f"{_ACTIVITIES[task]} with {FRAMEWORKS[self.framework]}"
        self.progress(activity, None)
        reply = dataclasses.replace(self.launcher, log=folder / LOG_FILE).call(
            self.framework,
            f"harness.training.codec_tasks:{task}",
            {**arguments, "checkpoint": str(scratch), "folder": str(scratch)},
            listener=lambda event: self.progress(activity, event["share"]),
        )
        return reply.answer


def _read_indices(path: Path, model: Checkpoint) -> tuple[np.ndarray, np.ndarray]:
    """What `encode` wrote, or a plain .npy of one series' indices."""
    try:
        stored = np.load(path)
        if isinstance(stored, np.ndarray):
            indices, offsets = stored, np.array([0, stored.size])
        else:
            with stored:
                indices, offsets = stored["indices"], stored["offsets"]
                if int(stored["format"]) != FORMAT:
                    raise InputError(
                        f"{path} has format {stored['format']}, and this twinbench reads {FORMAT}. Upgrade twinbench."
                    )
                if str(stored["model"]) != model.weights_sha256():
                    raise InputError(
                        f"{path} was encoded with other weights. Decode it with the checkpoint that encoded it."
                    )
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is missing, damaged or holds no indices. Name the {INDICES_FILE} from 'twinbench encode'."
        ) from None
    size = model.settings.codebook_size
    whole = indices.ndim == 1 and indices.dtype.kind in "iu" and len(indices) > 0
    ordered = (
        offsets.ndim == 1
        and len(offsets) > 1
        and offsets[0] == 0
        and offsets[-1] == indices.size
        and (np.diff(offsets) > 0).all()
    )
    if not (whole and ordered and indices.min() >= 0 and indices.max() < size):
        raise InputError(f"{path} must hold one whole number from 0 to {size - 1} for each frame, along one axis.")
    return indices, offsets


def _write_table(path: Path, values: np.ndarray, offsets: np.ndarray, model: Checkpoint) -> None:
    """With several series, a first column numbers them."""
    scaling, several = model.preprocessing.scaling, len(offsets) > 2
    assert scaling is not None
    names = [f"channel_{name}" if name.isdigit() else spreadsheet_text(name) for name in model.preprocessing.columns]
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerow(["series"] * several + names)
        for number in range(len(offsets) - 1):
            row_format = f"{number}," * several + ",".join(["%.9g"] * len(names))
            for block in blocks(values[offsets[number] : offsets[number + 1]]):
                np.savetxt(file, scaling.invert(block), row_format)
