"""The one neutral checkpoint: a safetensors file whose metadata holds all that is not a tensor."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np
import safetensors
import safetensors.numpy

from harness.data.examples import Preprocessing
from harness.data.file_source import Source
from harness.errors import InputError, listed
from harness.files import PathLike, write_atomically
from harness.results.documents import CodecFigures
from harness.results.phrases import loss_text
from harness.workloads.contract import State
from harness.workloads.description import ModelWorkload, Tensors
from harness.workloads.epochs import Epoch
from harness.workloads.registry import find_workload

FORMAT = 1
KIND = "twinbench-checkpoint"
LAST_FILE, BEST_FILE = "checkpoint.safetensors", "best.safetensors"
NEGLIGIBLE_LOSS = 1e-7
_CLEARLY_WORSE = 1.1
_GROUPS = ("weights", "first_moment", "second_moment")


class CodecPlan(TypedDict, total=False):
    """The codebook that a run is to get, and once it has been fitted, what that cost."""

    codebook_size: int
    train_encoder: bool
    after_epoch: int
    loss_unquantised: float
    loss_when_fitted: float | None
    baselines: dict[str, CodecFigures]
    started_from: str


@dataclass(frozen=True)
class Run:
    """Where a training run stands."""

    arm: str
    source: dict[str, Any] | None
    """The options with which its files were read; None for synthetic data."""
    data_sha256: str
    history: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float | None = None
    codec: CodecPlan | None = None
    schedule_steps_are: Literal["default", "set", "chosen"] = "default"
    """A chosen number grows with the run's epochs."""


@dataclass(frozen=True)
class Checkpoint:
    """A model with all that is needed to go on training it, or to use it on raw data."""

    workload: ModelWorkload
    settings: Any
    preprocessing: Preprocessing
    state: State
    run: Run

    @property
    def framework(self) -> str:
        return self.run.arm.partition(":")[0]

    @property
    def epochs(self) -> int:
        return len(self.run.history)

    @property
    def has_codebook(self) -> bool:
        return bool(getattr(self.settings, "codebook_size", 0))

    @property
    def searches(self) -> bool:
        """Whether it is a codec that chooses each index by a search."""
        return bool(getattr(self.settings, "searches", False))

    def with_run(self, **changes: Any) -> "Checkpoint":
        return dataclasses.replace(self, run=dataclasses.replace(self.run, **changes))

    def without_optimiser(self) -> "Checkpoint":
        return dataclasses.replace(self, state=State(self.state.weights))

    def training_source(self) -> Source | None:
        """Return the files that it was trained on, or None for synthetic data."""
        return Source(**self.run.source) if self.run.source else None

    def later_source(self, given: Source | None) -> tuple[Source | None, str | None]:
        """Return what a later command reads, and a note: the `given` files with the run's options, or else its own."""
        return given.after(self.training_source()) if given else (self.training_source(), None)

    def has_training_data(self) -> bool:
        """Return whether its training data can be had again. A ported file does not say what that was."""
        source = self.training_source()
        try:
            if source:
                source.files()
        except InputError:
            return False
        return bool(self.run.data_sha256)

    def weights_sha256(self) -> str:
        return _digest(self.state.weights, {})

    def save(self, path: Path) -> None:
        tensors = {}
        for group in _GROUPS:
            for name, value in getattr(self.state, group).items():
                tensors[f"{group}/{name}"] = np.ascontiguousarray(value, np.float32)
        metadata = {"kind": KIND, "format": str(FORMAT), "workload": self.workload.name, "step": str(self.state.step)}
        for name in ("settings", "preprocessing", "run"):
            metadata[name] = json.dumps(dataclasses.asdict(getattr(self, name)))
        write_atomically(path, safetensors.numpy.save(tensors, {**metadata, "sha256": _digest(tensors, metadata)}))


def load_checkpoint(path: PathLike) -> Checkpoint:
    """Read a checkpoint file, or the last one in a training run's folder."""
    path = Path(path, LAST_FILE) if Path(path).is_dir() else Path(path)
    tensors, metadata = _read(path)
    workload = find_workload(metadata["workload"])
    assert isinstance(workload, ModelWorkload)
    settings = workload.defaults.changed(json.loads(metadata["settings"]))
    weights, first_moment, second_moment = (_group(tensors, group) for group in _GROUPS)
    trained = workload.trained_shapes(settings)
    moments_fit = all(not moments or _shapes(moments) == trained for moments in (first_moment, second_moment))
    if _shapes(weights) != workload.shapes(settings) or not moments_fit:
        raise InputError(f"The tensors in {path} do not fit its own settings. Use another checkpoint of the run.")
    run = json.loads(metadata["run"])
    return Checkpoint(
        workload,
        settings,
        Preprocessing.from_dict(json.loads(metadata["preprocessing"])),
        State(weights, first_moment, second_moment, int(metadata["step"])),
        Run(**{**run, "history": [Epoch(**epoch) for epoch in run["history"]]}),
    )


def better_checkpoint_note(last: Checkpoint, path: PathLike) -> str | None:
    """Return a warning if `path` stands for a run's last checkpoint, and its best one is clearly better."""
    run = last.run
    best = Path(path, BEST_FILE) if Path(path).is_dir() else Path(path).with_name(BEST_FILE)
    if run.best_score is None or run.best_epoch == last.epochs or not best.is_file():
        return None
    score, baselines = run.history[-1].score, (run.codec or CodecPlan()).get("baselines", {})
    has_lost_its_lead = any(run.best_score < each["distortion"] < score for each in baselines.values())
    if score <= _CLEARLY_WORSE * run.best_score + NEGLIGIBLE_LOSS and not has_lost_its_lead:
        return None
    return (
        f"The last checkpoint, from epoch {last.epochs}, has a loss of {loss_text(score)}, against "
        f"{loss_text(run.best_score)} after epoch {run.best_epoch}. The folder stands for the last one. "
        f"To use the better one, name {best}."
    )


def _group(tensors: Tensors, group: str) -> Tensors:
    return {name.partition("/")[2]: value for name, value in tensors.items() if name.startswith(f"{group}/")}


def _read(path: Path) -> tuple[Tensors, dict[str, str]]:
    if not path.is_file():
        if inside := sorted(path.parent.glob(f"*/{LAST_FILE}")):
            raise InputError(
                f"No checkpoint at {path}. Name one of its runs: {listed(each.parent for each in inside)}."
            )
        raise InputError(f"No checkpoint at {path}. Name a folder or a .safetensors file written by 'twinbench train'.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = dict(file.metadata() or {})
            if metadata.get("kind") != KIND:
                raise InputError(
                    f"{path} is a safetensors file, but no twinbench checkpoint. Name one written by 'twinbench train'."
                )
            if metadata.get("format") != str(FORMAT):
                raise InputError(
                    f"{path} has format {metadata.get('format')}, and this twinbench reads {FORMAT}. Upgrade twinbench."
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{path} is truncated, or is no checkpoint ({error}). Copy it again, or use another, such as {BEST_FILE}."
        ) from None
    if metadata.pop("sha256", None) != _digest(tensors, metadata):
        raise InputError(
            f"{path} is damaged: its checksum is wrong. Copy it again, or use another, such as {BEST_FILE}."
        )
    return tensors, metadata


def _shapes(tensors: Tensors) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in tensors.items()}


def _digest(tensors: Tensors, metadata: dict[str, str]) -> str:
    digest = hashlib.sha256(json.dumps(metadata, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(tensors[name]).data)
    return digest.hexdigest()
