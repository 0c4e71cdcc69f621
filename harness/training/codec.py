"""The FRAE as a codec: series to indices, and indices back to series."""

from collections.abc import Mapping
from pathlib import Path

from harness.data.file_source import Source, as_source
from harness.data.limits import CHUNK_FRAMES
from harness.data.store import blocks, map_rows, write_rows
from harness.errors import InputError, adding_to_input_errors
from harness.files import PathLike
from harness.frameworks import FRAMEWORKS, check_framework
from harness.model.checkpoint import Checkpoint, load_checkpoint
from harness.output import OutputFolder
from harness.progress import Progress, silent
from harness.results.documents import DecodeDocument, EncodeDocument
from harness.results.records import FORMAT
from harness.results.views.codec import decode_page, encode_page
from harness.results.views.page import displayed
from harness.scratch import scratch_folder
from harness.training.codebook import codec_figures
from harness.training.codec_files import DECODED_FILE, INDICES_FILE, read_indices, write_indices, write_table
from harness.training.codec_tasks import Decode, Encode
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
        output.check([INDICES_FILE])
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
    document: EncodeDocument = {
        "format": FORMAT,
        "kind": "encode",
        "framework": framework,
        "series": len(store),
        "frames": len(indices),
        "notes": [note, *store.notes] if note else store.notes,
        **codec_figures(totals),
        "file": str(folder / INDICES_FILE),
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
        codes, offsets = read_indices(Path(indices, INDICES_FILE) if Path(indices).is_dir() else Path(indices), model)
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
        file=str(folder / DECODED_FILE),
    )
    return displayed(document, decode_page)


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
