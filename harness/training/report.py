"""A training run's history and plot, made from its checkpoints."""

import dataclasses
import importlib.util
import shlex
from typing import cast

from harness.files import to_json, write_atomically
from harness.model.checkpoint import BEST_FILE, LAST_FILE, Checkpoint, better_checkpoint_note, load_checkpoint
from harness.results.documents import EpochRow, TrainDocument
from harness.results.records import FORMAT
from harness.results.statuses import TrainingStatus
from harness.training.codec_figures import measure_codec
from harness.training.start_state import Start
from harness.training.training_run import TrainingRun

HISTORY_FILE = "history.json"
PLOT_FILE = "training.png"
RUN_FILES = (LAST_FILE, BEST_FILE, HISTORY_FILE, PLOT_FILE)
# A loss falls fast if the last fifth of the epochs took this share off it.
_FAST_FALL = 0.02


def can_draw() -> bool:
    return importlib.util.find_spec("matplotlib") is not None  # a bare GPU machine may lack it


def write_report(run: TrainingRun, start: Start, status: TrainingStatus, warnings: list[str]) -> TrainDocument:
    """Write the run's history and plot from its checkpoints, and return the history."""
    folder, job = run.folder, start.job
    last = load_checkpoint(folder)
    best = load_checkpoint(folder / BEST_FILE) if (folder / BEST_FILE).exists() else last
    new_epochs = last.run.history[start.checkpoint.epochs :]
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
        chosen=start.chosen,
        warnings=list(dict.fromkeys(filter(None, [*warnings, better_checkpoint_note(last, folder)]))),
        continue_with=_next_command(run, last) if status == TrainingStatus.FINISHED and is_falling_fast(last) else None,
    )
    if best.has_codebook and status != TrainingStatus.INTERRUPTED:
        run.progress("Measuring the codec", None)
        report["codec"] = measure_codec(best, job)
    if can_draw():
        from harness.training.plot import draw_training

        draw_training(folder / PLOT_FILE, last, best, job, report)
        report["files"]["picture"] = str(folder / PLOT_FILE)
    write_atomically(folder / HISTORY_FILE, to_json(report))
    return report


def is_falling_fast(last: Checkpoint) -> bool:
    history = last.run.history
    span = max(1, len(history) // 5)
    if len(history) <= span or last.run.best_epoch <= len(history) - span:
        return False
    return history[-1].score < (1 - _FAST_FALL) * min(epoch.score for epoch in history[:-span])


def _next_command(run: TrainingRun, last: Checkpoint) -> str:
    words = ["twinbench", "train", "--resume", str(run.folder), "--epochs", str(2 * last.epochs)]
    if run.launcher.device != "cpu":
        words += ["--device", run.launcher.device]
    return shlex.join(words)
