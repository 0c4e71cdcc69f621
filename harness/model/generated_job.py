"""Preparing the comparison of a user's torch model with a Keras twin that is generated from it."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.examples import Examples, Preprocessing
from harness.data.store import equal_series
from harness.data.windows import Batch, Windows
from harness.errors import InputError, listed
from harness.model.cases import EXAMPLE, load_cases, load_groups, save_groups
from harness.model.factory_source import UserSource, captured
from harness.model.generated_workload import GENERATED_WORKLOAD, LAYOUT_FILE, ROW, Packed
from harness.model.inputs import Places, fresh, resized
from harness.progress import Progress
from harness.workers.launcher import Launcher
from harness.workers.worker import Worker
from harness.workloads.description import Tensors
from harness.workloads.job import Job
from harness.workloads.preparation import check_memory
from harness.workloads.reference import Pass

_SETTINGS = ("batch_size", "seed", "learning_rate", "beta1", "beta2", "epsilon", "loss", "dropout")
_BATCHES = 4


@contextmanager
def generated_job(
    factory: str, chosen: Mapping[str, Any], launcher: Launcher, folder: Path, progress: Progress
) -> Iterator[tuple[Job, "TorchReference"]]:
    for name in chosen.keys() - _SETTINGS:
        raise InputError(
            f"Your model's example decides its sizes, so {name} cannot be set. These can: {listed(_SETTINGS)}."
        )
    settings, on_cpu = (
        GENERATED_WORKLOAD.defaults.changed(chosen),
        dataclasses.replace(launcher, device="cpu", precision="float32"),
    )
    with captured(UserSource(factory), on_cpu, folder, "models_tf.convert.generated_twin:describe", progress) as (
        found,
        keras,
    ):
        keras.send({})
        twin = keras.receive()["answer"]
    if not any(trained for _, _, trained, _ in twin["variables"].values()):
        raise InputError(f"The model of {factory} has no trainable parameter that an output depends on.")
    example, batch, notes = load_cases(folder)[EXAMPLE].inputs, found["free"].get("batch", []), []
    if batch:
        given = example[batch[0][0]].shape[batch[0][1]]
        size = settings.batch_size if "batch_size" in chosen or given == 1 else given
    elif "batch_size" in chosen:
        raise InputError("The model could only be captured at its example's batch size. Change that, not --batch-size.")
    else:
        size = 1
        notes.append("The model's batch size is fixed, so each step takes one input of the example's whole shape.")
    inputs = list(_packing(example, batch))
    window = math.ceil((inputs[-1].start + math.prod(inputs[-1].shape)) / ROW)
    sizes: dict[str, Any] = {"batch_size": size, "window": window, "dropout": settings.dropout and twin["dropout"]}
    settings = dataclasses.replace(settings, factory=factory, folder=str(folder), **sizes)
    (folder / LAYOUT_FILE).write_text(json.dumps({"inputs": inputs, "variables": twin["variables"]}))
    check_memory(GENERATED_WORKLOAD, settings, synthetic=False)
    notes += found["notes"]
    _examples(example, batch, settings, notes).save(folder)
    with on_cpu.start(
        "torch", "models_torch.convert.generated_twin:serve_reference", {"settings": vars(settings)}
    ) as worker:
        yield Job(GENERATED_WORKLOAD, settings, folder), TorchReference(worker, folder)


def _packing(example: Tensors, batch: Places) -> Iterator[Packed]:
    start, axes = 0, dict(batch)
    for name, x in example.items():
        if x.dtype.kind in "iu" and np.abs(x).max() >= 2**24:
            raise InputError(f"The example's {name} holds numbers above 16,777,215. Give it smaller ones.")
        shape = [size for axis, size in enumerate(x.shape) if axis != axes.get(name)]
        yield Packed(start, shape, x.dtype.name, axes.get(name))
        start += math.prod(shape)


def _examples(example: Tensors, batch: Places, settings: Any, notes: list[str]) -> Examples:
    count, generator, axes = _BATCHES * settings.batch_size, np.random.default_rng(settings.seed), dict(batch)
    if batch:
        drawn = fresh(resized(example, {"batch": batch}, {"batch": count}), generator)
        parts = [
            np.moveaxis(x, axes[name], 0) if name in axes else np.stack([example[name]] * count)
            for name, x in drawn.items()
        ]
    else:
        parts = list(map(np.stack, zip(*(fresh(example, generator).values() for _ in range(count)), strict=True)))
    flat = np.concatenate([part.reshape(count, -1) for part in parts], 1, dtype=np.float32, casting="unsafe")
    values = np.pad(flat, [(0, 0), (0, -flat.shape[1] % ROW)]).reshape(count, -1, ROW)
    store = equal_series(values, [str(column) for column in range(ROW)])
    train, validation = Windows.over(store, settings.window, None).split(0, settings.seed)
    description = {
        "source": "random inputs like the example's " + listed(f"{name} {x.shape}" for name, x in example.items()),
        "sha256": hashlib.sha256(values.data).hexdigest(),
        "train_examples": count,
        "notes": [f"The loss is {settings.loss} against fixed targets.", *notes],
    }
    return Examples(train, validation, Preprocessing(store.columns), description)


@dataclass(frozen=True)
class TorchReference:
    """The user's model, in the precision of the weights that it is given."""

    worker: Worker
    folder: Path

    def run(self, settings: Any, weights: Tensors, batch: Batch, training: bool, trace: bool = False) -> Pass:
        if trace:
            return Pass(math.nan, np.zeros(0))
        save_groups(self.folder / "asked.npz", {"weights": weights, "batch": batch})
        self.worker.send({"training": training})
        facts, given = self.worker.receive(), load_groups(self.folder / "given.npz")
        return Pass(
            facts["loss"], given["outputs"]["outputs"], given["gradients"], given["statistics"], facts["near_ties"]
        )
