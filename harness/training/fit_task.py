"""Inside a worker: train on from a checkpoint, and write one at the end of each epoch."""

import dataclasses
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from harness.model.checkpoint import BEST_FILE, LAST_FILE, Checkpoint, load_checkpoint
from harness.workers.task_loop import Context
from harness.workloads.epochs import Epoch, run_epochs, validation_loss
from harness.workloads.job import Job

_REPORT_S = 0.25


def fit(context: Context, job: dict[str, Any], mode: str, start: str, out: str, epochs: int, patience: int) -> str:
    """Returns why it stopped: finished, stopped_early or diverged."""
    context.backend.check_mode(mode)
    case, checkpoint, folder = Job.from_dict(job), load_checkpoint(start), Path(out)
    trainer = context.backend.trainer(case, mode)
    trainer.load(checkpoint.state)
    if checkpoint.run.best_score is None:  # a new model, or one that has just been given its codebook
        score = validation_loss(trainer, case) if checkpoint.epochs else None
        codec = checkpoint.run.codec
        if codec and checkpoint.settings.codebook_size:
            codec = {"loss_when_fitted": score, **codec}
        checkpoint = checkpoint.with_run(best_epoch=checkpoint.epochs, best_score=score, codec=codec)
        checkpoint.save(folder / BEST_FILE)
        checkpoint.save(folder / LAST_FILE)
    ending, reported = _ending(checkpoint, epochs, patience), 0.0

    def during_epoch(epoch: int, step: int) -> None:
        nonlocal reported
        if time.monotonic() - reported > _REPORT_S:
            reported = time.monotonic()
            context.emit({"epoch": epoch, "share": step / case.plan.steps})

    def after_epoch(epoch: Epoch) -> bool:
        nonlocal checkpoint, ending
        state = trainer.state()
        tensors = [*state.weights.values(), *state.second_moment.values()]
        if not (math.isfinite(epoch.score) and all(np.isfinite(tensor).all() for tensor in tensors)):
            ending = "diverged"
            return False
        checkpoint = dataclasses.replace(checkpoint, state=state).with_run(history=[*checkpoint.run.history, epoch])
        # The best goes first: after a kill between the two, this epoch is simply run again.
        if checkpoint.run.best_score is None or epoch.score < checkpoint.run.best_score:
            checkpoint = checkpoint.with_run(best_epoch=epoch.epoch, best_score=epoch.score)
            checkpoint.save(folder / BEST_FILE)
        checkpoint.save(folder / LAST_FILE)
        context.emit({"finished": dataclasses.asdict(epoch)})
        ending = _ending(checkpoint, epochs, patience)
        return ending is None

    if ending is None:
        run_epochs(context.backend, trainer, case, checkpoint.epochs, after_epoch, during_epoch)
    assert ending is not None
    return ending


def _ending(checkpoint: Checkpoint, epochs: int, patience: int) -> str | None:
    if checkpoint.epochs >= epochs:
        return "finished"
    return "stopped_early" if 0 < patience <= checkpoint.epochs - checkpoint.run.best_epoch else None
