"""The FRAE as a codec: series to indices, and indices back to series."""

from collections.abc import Mapping
from pathlib import Path

from harness.data.file_source import Source, as_source
from harness.data.limits import CHUNK_FRAMES
from harness.data.store import blocks, map_rows, write_rows
from harness.errors import InputError, adding_to_input_errors
from harness.files import PathLike
from harness.frameworks import FRAMEWORKS, check_framework
from harness.model.checkpoint import Checkpoint, better_checkpoint_note, load_checkpoint
from harness.output import OutputFolder
from harness.progress import Progress, silent
from harness.results.documents import DecodeDocument, EncodeDocument
from harness.results.records import FORMAT
from harness.results.views.codec import decode_page, encode_page
from harness.results.views.page import displayed
from harness.scratch import scratch_folder
from harness.training.codec_figures import codec_figures
from harness.training.codec_files import (
    DECODED_FILE,
    INDICES_FILE,
    Encoding,
    check_indices,
    encoded_file,
    read_encoding,
    write_indices,
    write_table,
)
from harness.training.codec_tasks import Decode, Encode
from harness.training.compressed_file import COMPRESSED_FILE, write_compressed
from harness.training.earlier_codecs import codecs_beside
from harness.training.far_data import far_data_warnings
from harness.workers.launcher import Launcher
from harness.workers.task import Activity, Reply, Task
from harness.workloads.series import complete_series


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
) -> EncodeDocument:
    """Turn each series into one index for each frame, as `twinbench encode` does. Return what its `--json` prints."""
    model, framework = _load_codec(checkpoint, framework, chunk)
    launcher = Launcher(threads=1, python=python or {})
    with OutputFolder(out, overwrite) as output, scratch_folder() as scratch:
        output.check([INDICES_FILE, COMPRESSED_FILE])
        scaling = model.preprocessing.scaling
        source, note = model.later_source(as_source(data))
        assert scaling is not None and source is not None
        with adding_to_input_errors(note):
            store = complete_series(source, model.preprocessing)
        folder = output.make("encode")
        write_rows(scratch / "values", map(scaling.apply, blocks(store.values)))
        task = Encode(model, scratch / "values", store.offsets, chunk)
        indices, totals = _run(task, launcher.logging_to(folder), framework, progress)
        write_indices(folder / INDICES_FILE, indices, store, model)
        figures = codec_figures(totals)
        bits = write_compressed(folder / COMPRESSED_FILE, indices, store.offsets, model)
        figures["bits_per_frame"]["cross_entropy"] = bits / len(indices)
        warnings = far_data_warnings(map_rows(scratch / "values", model.settings.channels), totals.distortion, model)
        if better := better_checkpoint_note(model, checkpoint):
            warnings.append(better)
    document: EncodeDocument = {
        "format": FORMAT,
        "kind": "encode",
        "framework": framework,
        "series": len(store),
        "frames": len(indices),
        "notes": [note, *store.notes] if note else store.notes,
        "warnings": warnings,
        **figures,
        "file": str(folder / INDICES_FILE),
        "compressed_file": str(folder / COMPRESSED_FILE),
        "compressed_bytes": (folder / COMPRESSED_FILE).stat().st_size,
    }
    return displayed(document, encode_page)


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
) -> DecodeDocument:
    """Rebuild series from their indices alone, as `twinbench decode` does. Return what its `--json` prints."""
    model, framework = _load_codec(checkpoint, framework, chunk)
    launcher = Launcher(threads=1, python=python or {})
    with OutputFolder(out, overwrite) as output, scratch_folder() as scratch:
        output.check([DECODED_FILE])
        path = encoded_file(Path(indices))
        encoding = read_encoding(path)
        model, notes = _codec_that_wrote(encoding, path, model, checkpoint)
        check_indices(encoding, model.settings.codebook_size, path)
        codes, offsets, _ = encoding
        folder = output.make("decode")
        task = Decode(model, scratch / "values", offsets, chunk, codes)
        _run(task, launcher.logging_to(folder), framework, progress)
        write_table(folder / DECODED_FILE, map_rows(scratch / "values", model.settings.channels), offsets, model)
    document = DecodeDocument(
        format=FORMAT,
        kind="decode",
        framework=framework,
        series=len(offsets) - 1,
        frames=len(codes),
        columns=model.preprocessing.columns,
        notes=notes,
        file=str(folder / DECODED_FILE),
    )
    return displayed(document, decode_page)


def _codec_that_wrote(
    encoding: Encoding, path: Path, named: Checkpoint, checkpoint: PathLike
) -> tuple[Checkpoint, list[str]]:
    """Return the named codec if it wrote the file, or else the one of the same run that did, with a note on that."""
    if encoding.is_from(named):
        return named, []
    for other_path, other in codecs_beside(checkpoint):
        if encoding.is_from(other):
            return other.without_optimiser(), [f"It was encoded with {other_path}, which has therefore decoded it."]
    raise InputError(f"{path} was encoded with other weights. Decode it with the checkpoint that encoded it.")


def _load_codec(path: PathLike, framework: str | None, chunk: int) -> tuple[Checkpoint, str]:
    """Return the model, and the framework that is to run it."""
    checkpoint = load_checkpoint(path)
    if not checkpoint.has_codebook:
        raise InputError(
            f"{path} holds no FRAE with a codebook. Train one with 'twinbench train frae --set codebook_size=64', "
            "or add that setting when you --resume a FRAE."
        )
    check_framework(framework)
    if chunk < 1:
        raise InputError("--chunk must be at least 1 frame.")
    return checkpoint.without_optimiser(), framework or checkpoint.framework


def _run(task: Task[Reply], launcher: Launcher, framework: str, progress: Progress) -> Reply:
    def show(activity: Activity) -> None:
        progress(f"{activity.text} with {FRAMEWORKS[framework]}", activity.share)

    progress(f"Starting {FRAMEWORKS[framework]}", None)
    return launcher.call(framework, task, show)
