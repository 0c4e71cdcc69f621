"""`twinbench train`: from the user's arguments to a folder of checkpoints, with the run's history and its plot."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.data.file_source import Source, as_source
from harness.errors import InputError
from harness.files import PathLike
from harness.model.checkpoint import BEST_FILE, LAST_FILE, Checkpoint, better_checkpoint_note, load_checkpoint
from harness.model.workspace import open_workspace
from harness.output import OutputFolder
from harness.progress import Progress, silent
from harness.results.documents import TrainDocument
from harness.results.statuses import TrainingStatus
from harness.results.views.page import displayed
from harness.results.views.train import training_page
from harness.training.choices import is_searching_codec
from harness.training.codebook import schedule_codebook
from harness.training.earlier_codecs import keep_codecs
from harness.training.report import RUN_FILES, write_report
from harness.training.sizes import codebook_sizes, train_sizes
from harness.training.start_state import start_again, start_new, with_schedule_to_the_end
from harness.training.training_run import FALLBACK_ARM, TrainingRun, one_arm
from harness.workers.launcher import Launcher
from harness.workloads.description import ModelWorkload
from harness.workloads.registry import find_workload

_FUSED_ARM = "torch:fused"


def train(
    workload: str | None = None,
    *,
    arm: str | None = None,
    epochs: int = 10,
    patience: int = 10,
    data: Source | PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: PathLike | None = None,
    device: str = "cpu",
    threads: int | None = None,
    timeout: float | None = None,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> TrainDocument:
    """Train one arm up to `epochs` in total, as `twinbench train` does. Return what its `--json` prints.

    `settings` are those of `--set`, and the other arguments are the command's options.
    The result's `status` is finished, stopped_early, diverged or interrupted. With a list as `codebook_size`, it is
    the last size's, and `rate_distortion` has the figures of all.
    """
    if epochs < 1 or patience < 0:
        raise InputError("--epochs must be at least 1, and --patience at least 0, which turns early stopping off.")
    launcher = Launcher(device, threads, timeout, python or {})
    changes = {name.replace("-", "_"): value for name, value in (settings or {}).items()}
    train_one = functools.partial(
        _train_one, workload, arm, epochs, patience, as_source(data), resume, launcher, overwrite
    )
    if sizes := codebook_sizes(changes):
        report = train_sizes(train_one, sizes, changes, OutputFolder(out, overwrite), progress)
    else:
        report = train_one(changes, out, progress)
    return displayed(report, training_page)


def _train_one(
    workload: str | None,
    arm: str | None,
    epochs: int,
    patience: int,
    source: Source | None,
    resume: PathLike | None,
    launcher: Launcher,
    overwrite: bool,
    changes: dict[str, Any],
    out: PathLike | None,
    progress: Progress,
) -> TrainDocument:
    in_place = resume is not None and Path(resume).is_dir() and Path(out or resume).resolve() == Path(resume).resolve()
    with (
        OutputFolder(resume if in_place else out, overwrite) as output,
        open_workspace(launcher, progress) as workspace,
    ):
        earlier = load_checkpoint(resume) if resume is not None else None
        description = _workload(workload, earlier)
        named_arm = arm or (earlier.run.arm if earlier else None)
        chosen = one_arm(description, named_arm or _default_arm(description, launcher.device))
        changes = changes | chosen.changes
        warnings = []
        if chosen.name == _FUSED_ARM and (earlier.searches if earlier else is_searching_codec(description, changes)):
            chosen = one_arm(description, FALLBACK_ARM)
            if named_arm:
                warnings.append(f"{_FUSED_ARM} cannot search a codebook, so {FALLBACK_ARM} has trained.")
        if not in_place:
            output.check(RUN_FILES)

        launcher.preload(chosen.framework, [chosen.mode])
        progress("Preparing the data", None)
        if earlier:
            start = start_again(earlier, changes, source, chosen.name, workspace.folder)
        else:
            start = start_new(description, changes, source, chosen.name, workspace.folder)
        start = with_schedule_to_the_end(start, changes, epochs)
        job, first = start.job, schedule_codebook(start.checkpoint, start.job, epochs)
        folder = output.make(description.name)
        if resume is not None:
            if note := better_checkpoint_note(first, resume):
                progress(note, None)
                warnings.append(f"This run went on from a worse checkpoint than its best. {note}")
            keep_codecs(folder)
            first = first if in_place else _carry_over(first, Path(resume), folder)
        run = TrainingRun(workspace.launcher.logging_to(folder), chosen, folder, epochs, patience, progress)
        try:
            status = run.train(job, first) if named_arm else run.train_or_fall_back(job, first)
            return write_report(run, start, status, warnings)
        except KeyboardInterrupt:
            if not run.has_started:
                raise
            return write_report(run, start, TrainingStatus.INTERRUPTED, warnings)


def _default_arm(workload: ModelWorkload, device: str) -> str:
    # On a GPU the fused kernel must be asked for: no parity gate stands before training, and it has never run on one.
    return _FUSED_ARM if workload.name == "frae" and device == "cpu" else FALLBACK_ARM


def _workload(name: str | None, earlier: Checkpoint | None) -> ModelWorkload:
    if name is None and earlier is None:
        raise InputError("Name a workload to train, such as frae, or a run to go on with: --resume DIR.")
    workload = find_workload(name or (earlier.workload.name if earlier else ""))
    if not isinstance(workload, ModelWorkload):
        raise InputError(
            f"'{name}' is a pipeline without a model, so there is nothing to train. Use 'twinbench compare'."
        )
    if earlier and workload is not earlier.workload:
        raise InputError(f"That checkpoint holds '{earlier.workload.name}', not '{name}'. Leave out the workload.")
    return workload


def _carry_over(start: Checkpoint, resume: Path, folder: Path) -> Checkpoint:
    """Give a new folder the run's checkpoints. Without its best one, the best is counted from here on."""
    best = load_checkpoint(resume / BEST_FILE) if (resume / BEST_FILE).is_file() else None
    if best is None:
        return start.with_run(best_score=None)
    best.save(folder / BEST_FILE)
    start.save(folder / LAST_FILE)
    return start
