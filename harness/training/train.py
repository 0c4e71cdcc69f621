"""A training run, from its request to its folder of checkpoints, history and picture."""

import dataclasses
import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.data.file_source import Source, as_source
from harness.errors import InputError
from harness.files import PathLike, check_output_folder, make_output_folder, scratch_folder, to_json, write_atomically
from harness.model.checkpoint import BEST_FILE, LAST_FILE, Checkpoint, load_checkpoint
from harness.progress import Progress, silent
from harness.results.records import FORMAT
from harness.training import codebook
from harness.training.start_state import start_again, start_new
from harness.workers.launcher import LOG_FILE, Launcher
from harness.workers.worker import WorkerFailure
from harness.workloads import find_workload
from harness.workloads.arms import Arm, choose_arms
from harness.workloads.description import ModelWorkload, Workload
from harness.workloads.job import Job

HISTORY_FILE, PICTURE_FILE = "history.json", "training.png"
_FILES = {"checkpoint": LAST_FILE, "best": BEST_FILE, "history": HISTORY_FILE, "picture": PICTURE_FILE}
DEFAULT_ARM, FUSED_ARM = "torch:eager", "torch:fused"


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
) -> dict[str, Any]:
    """Train one arm up to `epochs` in total: `twinbench train`. Returns what its `--json` prints.

    Its `status` is finished, stopped_early, diverged or interrupted.
    """
    if epochs < 1 or patience < 0:
        raise InputError("--epochs must be at least 1, and --patience at least 0, which turns early stopping off.")
    earlier = load_checkpoint(resume) if resume is not None else None
    description = _workload(workload, earlier)
    # On a GPU the fused kernel must be asked for: no parity gate stands before training, and it has never run on one.
    named = arm or (earlier.run.arm if earlier else None)
    chosen = _arm(description, named or (FUSED_ARM if (description.name, device) == ("frae", "cpu") else DEFAULT_ARM))
    changes = {name.replace("-", "_"): value for name, value in (settings or {}).items()} | chosen.changes
    launcher = Launcher(device, threads, timeout, python or {})
    in_place = resume is not None and Path(resume).is_dir() and Path(out or resume).resolve() == Path(resume).resolve()
    if not in_place:
        check_output_folder(out, _FILES.values(), overwrite)
    with scratch_folder() as scratch:
        progress("Preparing the data", None)
        if earlier:
            job, start = start_again(earlier, changes, as_source(data), chosen.name, scratch)
        else:
            job, start = start_new(description, changes, as_source(data), chosen.name, scratch)
        start = codebook.scheduled(start, job, epochs)
        folder = make_output_folder(resume if in_place else out, description.name)
        if resume is not None and not in_place:
            start = _carry_over(start, Path(resume), folder)
        stages = _Stages(
            dataclasses.replace(launcher, log=folder / LOG_FILE), chosen, folder, epochs, patience, progress
        )
        try:
            status = stages.run(job, start) if named else stages.run_or_fall_back(job, start)
        except KeyboardInterrupt:
            if not stages.started:
                raise
            status = "interrupted"
        return _report(stages, job, start.epochs, status)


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


def _arm(workload: Workload, name: str) -> Arm:
    arm, *others = choose_arms(workload, name)
    if others or arm.lacking(workload):
        raise InputError(arm.lacking(workload) or "Training takes one arm. To run several, use 'twinbench compare'.")
    return arm


def _carry_over(start: Checkpoint, resume: Path, folder: Path) -> Checkpoint:
    """Give a new folder the run's checkpoints. Without its best one, the best is counted from here on."""
    best = load_checkpoint(resume / BEST_FILE) if (resume / BEST_FILE).is_file() else None
    if best is None:
        return start.with_run(best_score=None)
    best.save(folder / BEST_FILE)
    start.save(folder / LAST_FILE)
    return start


@dataclass
class _Stages:
    """One worker trains; with a codebook, a second fine-tunes once it has been fitted."""

    launcher: Launcher
    arm: Arm
    folder: Path
    epochs: int
    patience: int
    progress: Progress
    started: bool = False
    latest: str = ""

    def run_or_fall_back(self, job: Job, start: Checkpoint) -> str:
        """For an arm that the user did not choose."""
        try:
            return self.run(job, start)
        except WorkerFailure as failure:
            if failure.status != "unavailable" or self.arm.name == DEFAULT_ARM:
                raise
            self.progress(f"{self.arm.name} is unavailable, so {DEFAULT_ARM} trains. {failure}", None)
        self.arm = _arm(job.model, DEFAULT_ARM)
        return self.run(job, start.with_run(arm=DEFAULT_ARM))

    def run(self, job: Job, start: Checkpoint) -> str:
        if not codebook.is_pending(start):
            return self._fit(job, start, self.epochs)
        assert start.run.codec is not None
        if start.epochs < start.run.codec["after_epoch"]:
            status = self._fit(job, start, min(self.epochs, start.run.codec["after_epoch"]))
            if status == "diverged":
                return status
            start = load_checkpoint(self.folder)
        self.progress("Fitting the codebook", None)
        start = codebook.fitted(start, job)
        return self._fit(dataclasses.replace(job, settings=start.settings), start, self.epochs)

    def _fit(self, job: Job, start: Checkpoint, epochs: int) -> str:
        path = job.folder / "start.safetensors"
        start.save(path)
        self.progress(f"Starting {self.arm.name}", None)
        arguments = {
            "job": job.to_dict(),
            "mode": self.arm.mode,
            "start": str(path),
            "out": str(self.folder.absolute()),
        }
        limits = {"epochs": epochs, "patience": self.patience}
        return str(
            self.launcher.call(
                self.arm.framework, "harness.training.fit_task:fit", {**arguments, **limits}, listener=self._show
            ).answer
        )

    def _show(self, event: dict[str, Any]) -> None:
        self.started = True
        if done := event.get("finished"):
            validation = "" if done["validation_loss"] is None else f", validation {done['validation_loss']:.4g}"
            self.latest = f"Epoch {done['epoch']} of {self.epochs}: loss {done['loss']:.4g}{validation}"
            self.progress(self.latest, done["epoch"] / self.epochs)
        else:
            self.progress(self.latest or "Training", (event["epoch"] - 1 + event["share"]) / self.epochs)


def _report(stages: _Stages, job: Job, epochs_before: int, status: str) -> dict[str, Any]:
    folder = stages.folder
    last = load_checkpoint(folder)
    best = load_checkpoint(folder / BEST_FILE) if (folder / BEST_FILE).exists() else last
    ran = last.run.history[epochs_before:]
    trivial = last.workload.trivial_loss(job.settings, job.examples) if len(job.examples.validation) else None
    report: dict[str, Any] = {
        "format": FORMAT,
        "kind": "train",
        "status": status,
        "arm": stages.arm.name,
        "device": stages.launcher.device,
        "workload": {"name": job.workload.name, **dataclasses.asdict(last.settings)},
        "data": job.examples.description,
        "parameters": job.model.parameter_count(last.settings),
        "epochs": last.epochs,
        "losses": [epoch.loss for epoch in ran],
        "validation_losses": [epoch.validation_loss for epoch in ran],
        "best_epoch": last.run.best_epoch,
        "best_loss": last.run.best_score,
        "trivial_loss": trivial,
        "codec": None,
        "history": [dataclasses.asdict(epoch) for epoch in last.run.history],
        "files": {name: str(folder / file) for name, file in _FILES.items()},
    }
    if getattr(best.settings, "codebook_size", 0) and status != "interrupted":
        stages.progress("Measuring the codec", None)
        report["codec"] = codebook.rate_and_distortion(best, job, stages.launcher, stages.arm.framework)
    if importlib.util.find_spec("matplotlib"):  # a bare GPU machine may lack it
        from harness.training.plot import draw_training

        draw_training(folder / PICTURE_FILE, last, best, job, trivial)
    else:
        report["files"]["picture"] = None
    write_atomically(folder / HISTORY_FILE, to_json(report))
    return report
