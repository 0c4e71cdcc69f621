"""A model's workload and sizes as one name, such as `lstm-ae--window.14--channels.8--units.64--cell.lstm`.

It is the name of the Keras model and a buffer of the torch one. Both survive further training and saving,
so such a file can be ported again by itself.
"""

import dataclasses
from typing import Any

from harness.errors import InputError
from harness.workloads import WORKLOADS, find_workload
from harness.workloads.description import ModelWorkload
from harness.workloads.settings import TrainingSettings


def architecture_name(workload: ModelWorkload, settings: Any) -> str:
    shared = {field.name for field in dataclasses.fields(TrainingSettings)} - {"window"}
    own = {name: value for name, value in dataclasses.asdict(settings).items() if name not in shared}
    texts = (
        f"{name}.{'.'.join(map(str, value)) if isinstance(value, tuple) else value}" for name, value in own.items()
    )
    return "--".join([workload.name, *texts])


def parse_architecture(name: str, file: object) -> tuple[ModelWorkload, Any]:
    title, *items = name.split("--")
    workload = find_workload(title) if title in WORKLOADS and items else None
    if not isinstance(workload, ModelWorkload):
        raise not_ours(file)
    texts = {key: text for key, _, text in (item.partition(".") for item in items)}
    lists = {
        key: text.replace(".", ",")
        for key, text in texts.items()
        if isinstance(getattr(workload.defaults, key, 0), tuple)
    }
    return workload, workload.defaults.changed(texts | lists)


def not_ours(file: object) -> InputError:
    return InputError(
        f"{file} is no model of 'twinbench port'. It takes a checkpoint, or a model.keras or model.pt that it wrote, "
        "trained further if you like, but saved with its name and layers unchanged. For a torch model of your own, "
        "write: twinbench port FILE.py:FACTORY --weights CHECKPOINT"
    )
