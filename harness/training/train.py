"""`twinbench train`: from the user's arguments to a folder of checkpoints, with the run's history and its plot."""

import dataclasses
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from harness.data.file_source import Source, as_source
from harness.errors import InputError
from harness.files import PathLike, to_json, write_atomically
from harness.model.checkpoint import BEST_FILE, LAST_FILE, Checkpoint, load_checkpoint
from harness.model.workspace import open_workspace
from harness.output import OutputFolder
from harness.progress import Progress, silent
from harness.results.documents import EpochRow, TrainDocument, TrainedCodec
from harness.results.records import FORMAT
from harness.results.statuses import TrainingStatus
from harness.results.views.page import displayed
from harness.results.views.train import training_page
from harness.training.codebook import codec_figures, schedule_codebook
from harness.training.codec_tasks import MeasureCodec
from harness.training.start_state import start_again, start_new
from harness.training.training_run import FALLBACK_ARM, TrainingRun, one_arm
from harness.workers.launcher import Launcher
from harness.workloads.description import ModelWorkload
from harness.workloads.job import WindowJob
from harness.workloads.registry import find_workload

HISTORY_FILE = "history.json"
PLOT_FILE = "training.png"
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
    The result's `status` is finished, stopped_early, diverged or interrupted.
    """
    if epochs < 1 or patience < 0:
        raise InputError("--epochs must be at least 1, and --patience at least 0, which turns early stopping off.")
    launcher = Launcher(device, threads, timeout, python or {})
    in_place = resume is not None and Path(resume).is_dir() and Path(out or resume).resolve() == Path(resume).resolve()
    with (
        OutputFolder(resume if in_place else out, overwrite) as output,
        open_workspace(launcher, progress) as workspace,
    ):
        earlier = load_checkpoint(resume) if resume is not None else None
        description = _workload(workload, earlier)
        named_arm = arm or (earlier.run.arm if earlier else None)
        chosen = one_arm(description, named_arm or _default_arm(description, device))
        changes = {name.replace("-", "_"): value for name, value in (settings or {}).items()} | chosen.changes
        if not in_place:
            output.check([LAST_FILE, BEST_FILE, HISTORY_FILE, PLOT_FILE])

        launcher.preload(chosen.framework, [chosen.mode])
        progress("Preparing the data", None)
        if earlier:
            job, start = start_again(earlier, changes, as_source(data), chosen.name, workspace.folder)
        else:
            job, start = start_new(description, changes, as_source(data), chosen.name, workspace.folder)
        start = schedule_codebook(start, job, epochs)
        folder = output.make(description.name)
        if resume is not None and not in_place:
            start = _carry_over(start, Path(resume), folder)
        run = TrainingRun(workspace.launcher.logging_to(folder), chosen, folder, epochs, patience, progress)
        try:
            status = run.train(job, start) if named_arm else run.train_or_fall_back(job, start)
            report = _write_report(run, job, start.epochs, status)
        except KeyboardInterrupt:
            if not run.has_started:
                raise
            report = _write_report(run, job, start.epochs, TrainingStatus.INTERRUPTED)
        return displayed(report, training_page)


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


def _write_report(run: TrainingRun, job: WindowJob, epochs_before: int, status: TrainingStatus) -> TrainDocument:
    """Write the run's history and plot from its checkpoints, and return the history."""
    folder = run.folder
    last = load_checkpoint(folder)
    best = load_checkpoint(folder / BEST_FILE) if (folder / BEST_FILE).exists() else last
    new_epochs = last.run.history[epochs_before:]
    trivial_loss = last.workload.trivial_loss(job.settings, job.examples) if job.validation_set else None
    report = TrainDocument(
        format=FORMAT,
        kind="train",
        status=status,
        arm=run.arm.name,
        device=run.launcher.device,
        workload=job.workload.describe(last.settings),
        data=job.data_description,
        parameters=job.model.parameter_count(last.settings),
        epochs=last.epochs,
        losses=[epoch.loss for epoch in new_epochs],
        validation_losses=[epoch.validation_loss for epoch in new_epochs],
        best_epoch=last.run.best_epoch,
        best_loss=last.run.best_score,
        trivial_loss=trivial_loss,
        codec=None,
        history=[cast(EpochRow, dataclasses.asdict(epoch)) for epoch in last.run.history],
        files={
            "checkpoint": str(folder / LAST_FILE),
            "best": str(folder / BEST_FILE),
            "history": str(folder / HISTORY_FILE),
            "picture": None,
        },
    )
    if best.has_codebook and status != TrainingStatus.INTERRUPTED:
        run.progress("Measuring the codec", None)
        totals = run.launcher.call(run.arm.framework, MeasureCodec(best.without_optimiser(), job))
        report["codec"] = cast(TrainedCodec, {**(best.run.codec or {}), **codec_figures(totals)})
    if importlib.util.find_spec("matplotlib"):  # a bare GPU machine may lack it
        from harness.training.plot import draw_training

        draw_training(folder / PLOT_FILE, last, best, job, trivial_loss)
        report["files"]["picture"] = str(folder / PLOT_FILE)
    write_atomically(folder / HISTORY_FILE, to_json(report))
    return report
