"""What a factory returns, taken apart: `(model, example_inputs)`, or a dict that holds a whole job."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from harness.data.series_examples import SeriesExamples
from harness.errors import InputError, listed, unknown_name
from harness.model.factory import Factory, wrong_result
from harness.workloads.batch_layout import BatchLayout, Tree, filled, leaves, mapped

DEFAULT_BATCH_SIZE = 32


@dataclass(frozen=True)
class JobParts:
    """The fields are the keys of that dict, and hold the framework's own objects."""

    model: Any
    example: Any = None
    data: Any = None
    validation: Any = None
    loss: Any = None
    optimizer: Any = None
    scheduler: Any = None
    clip_norm: float | None = None
    clip_value: float | None = None

    @classmethod
    def of(cls, factory: Factory, returned: Any, kind: type, title: str) -> "JobParts":
        """Return the parts of what a factory made, whose model must be of this kind."""
        if isinstance(returned, cls):
            return returned
        if isinstance(returned, tuple | list) and len(returned) == 2 and isinstance(returned[0], kind):
            return cls(*returned)
        if not isinstance(returned, Mapping):
            wanted = f"(model, example_inputs), where the model is a {title}, or a dict with a 'model'"
            raise wrong_result(factory, returned, wanted)
        keys = [field.name for field in dataclasses.fields(cls)]
        for key in returned:
            if key not in keys:
                raise unknown_name(f"key in the dict of {factory}", str(key), keys)
        if not isinstance(returned.get("model"), kind):
            raise wrong_result(factory, returned, f"a dict whose 'model' is a {title}")
        parts = cls(**returned)
        parts._check(factory)
        return parts

    def _check(self, factory: Factory) -> None:
        if isinstance(self.data, tuple) and any(isinstance(part, SeriesExamples) for part in self.data):
            raise InputError(f"{factory} gives both parts of make_examples as 'data'. Give the second as 'validation'.")
        limits = [limit for limit in (self.clip_norm, self.clip_value) if limit is not None]
        if len(limits) > 1 or not all(isinstance(limit, int | float) and 0 < limit < math.inf for limit in limits):
            raise InputError(f"{factory} may give 'clip_norm' or 'clip_value', not both, and as a number above 0.")
        needing = [key for key in ("scheduler", "clip_norm", "clip_value") if getattr(self, key) is not None]
        if needing and self.optimizer is None and getattr(self.model, "optimizer", None) is None:
            raise InputError(f"{factory} gives {listed(needing)}, but no 'optimizer'. Add that to its dict.")

    @property
    def example_batch_size(self) -> int:
        first = next(filter(is_array, leaves(self.example)), None)
        return int(first.shape[0]) if first is not None and first.shape else 1

    def with_pipelines(self, make: Callable[[SeriesExamples, int], Any]) -> "JobParts":
        """Return the parts with a pipeline, which `make` makes, in the place of what `make_examples` has returned."""
        batch_size = training_batch_size(self.example_batch_size)
        pipelines = {}
        for key in ("data", "validation"):
            if isinstance(examples := getattr(self, key), SeriesExamples):
                pipelines[key] = make(examples, batch_size) if len(examples) else None
        return dataclasses.replace(self, **pipelines) if pipelines else self

    def example_inputs(self, factory: Factory, framework: str) -> Any:
        """Return the example, or else the inputs of the first batch."""
        if self.example is not None:
            return self.example
        if self.data is None:
            raise InputError(f"{factory} gives neither an 'example' nor 'data'. Add one of them to its dict.")
        with factory.blamed("Reading its data"):
            if is_arrays(self.data):
                batch = mapped(lambda array: array[:DEFAULT_BATCH_SIZE], self.data)
            else:
                batch = next(one_pass(factory, self.data), None)
        if batch is None:
            raise InputError(f"The data of {factory} has no batch. Check its files, and its batch size.")
        layout = BatchLayout.of(batch, framework)
        return filled(layout.inputs, dict(zip(layout.keys, leaves(batch), strict=True)))


def training_batch_size(of_example: int) -> int:
    """Return the example's batch size, unless that is 1, which says nothing about training."""
    return DEFAULT_BATCH_SIZE if of_example == 1 else of_example


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def is_arrays(data: Any) -> bool:
    """Return whether the data is whole arrays, and not a source of batches. A list of batches is such a source."""
    is_list_of_batches = isinstance(data, list) and not all(map(is_array, data))
    return not is_list_of_batches and all(map(is_array, leaves(data)))


def one_pass(factory: Factory, data: Any) -> Iterator[Tree]:
    """Yield the batches of one epoch of a pipeline."""
    if hasattr(data, "on_epoch_end"):  # Keras's PyDataset
        data.on_epoch_begin()
        yield from data
        data.on_epoch_end()
    elif isinstance(data, Iterable) and not isinstance(data, str | Mapping):
        yield from data
    else:
        raise InputError(
            f"{factory} gives a {type(data).__name__} as data. Give a DataLoader, a tf.data.Dataset, a PyDataset, or "
            "a tuple of arrays, (inputs, targets)."
        )
