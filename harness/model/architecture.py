"""A model's workload and sizes as one name, such as `lstm-ae--window.14--channels.8--units.64--cell.lstm`.

It is the name of the Keras model and a buffer of the torch one. Both survive further training and saving,
so such a file can be ported again by itself.
"""

import dataclasses
from typing import Any

from harness.errors import InputError
from harness.workloads.description import ModelWorkload
from harness.workloads.registry import find_workload, workload_names
from harness.workloads.settings import TrainingSettings


def architecture_name(workload: ModelWorkload, settings: Any) -> str:
    shared = {field.name for field in dataclasses.fields(TrainingSettings)} - {"window"}
    parts = [workload.name]
    for name, value in dataclasses.asdict(settings).items():
        if name not in shared:
            text = ".".join(map(str, value)) if isinstance(value, tuple) else value
            parts.append(f"{name}.{text}")
    return "--".join(parts)


def names_a_workload(name: str) -> bool:
    title, *parts = name.split("--")
    return bool(parts) and title in workload_names()


def parse_architecture(name: str, file: object) -> tuple[ModelWorkload, Any]:
    """Return the workload and the settings that a name stands for. `file` is where it was found."""
    title, *parts = name.split("--")
    workload = find_workload(title) if names_a_workload(name) else None
    if not isinstance(workload, ModelWorkload):
        raise not_ours(file)
    changes = {}
    for part in parts:
        key, _, text = part.partition(".")
        is_list = isinstance(getattr(workload.defaults, key, None), tuple)
        changes[key] = text.replace(".", ",") if is_list else text
    return workload, workload.defaults.changed(changes)


def not_ours(file: object) -> InputError:
    """Return the error for a model file that no port of ours has written."""
    return InputError(
        f"{file} is no model of 'twinbench port'. It takes a checkpoint, or a model.keras or model.pt that it wrote, "
        "trained further if you like, but saved with its name and layers unchanged. For a model of your own, "
        "write: twinbench port FILE.py:FACTORY --weights CHECKPOINT"
    )
