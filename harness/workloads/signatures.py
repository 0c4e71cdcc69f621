"""Signatures: the named inputs and outputs with which a ported file is called."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Tensors = dict[str, np.ndarray]
Run = Callable[[Tensors], Tensors]
"""A model or a file as a function from named inputs to named outputs."""

WHOLE_MODEL, STREAM = "model", "stream"
STATE, NEXT_STATE = "state", "next_state"
INPUT_GUARD = "a guard"
"""In a converted file, the layer of the ops that refuse inputs."""


class TensorSpec(NamedTuple):
    shape: tuple[int | None, ...]
    """None marks a free axis."""
    dtype: str = "float32"
    free_axes: tuple[str, ...] = ("batch",)
    """The name of each free axis."""


@dataclass(frozen=True)
class Signature:
    """Every model has the signature `WHOLE_MODEL`. A workload may bring others that take one frame and a state."""

    name: str
    inputs: dict[str, TensorSpec]
    outputs: tuple[str, ...]
    quantisable: bool = True
    streams: str | None = None
    """The input or output of the whole model whose frames this one takes, one in each call, as its first input."""

    @property
    def states(self) -> dict[str, str]:
        """Each input that is fed an output of the call before, with that output."""
        return {STATE: NEXT_STATE} if self.streams else {}

    def run(self, file: Run, arrays: Tensors) -> Tensors:
        """Return what the file gives for the whole model's inputs and outputs in `arrays`, under the model's names."""
        calls = list(self.calls(file, arrays))
        if not self.streams:
            return calls[0][1]
        names = [name for name in self.outputs if name != NEXT_STATE]
        return {name: np.stack([outputs[name] for _, outputs in calls], 1) for name in names}

    def calls(self, file: Run, arrays: Tensors) -> Iterator[tuple[Tensors, Tensors]]:
        """Yield the inputs and the outputs of each call that it takes to run the file on `arrays`."""
        inputs = self.first_call(arrays)
        if not self.streams:
            yield inputs, file(inputs)
            return
        frame_name = next(iter(self.inputs))
        state = inputs[STATE]
        for frame in np.ascontiguousarray(arrays[self.streams].swapaxes(0, 1)):
            inputs = {frame_name: frame, STATE: state}
            outputs = file(inputs)
            yield inputs, outputs
            state = outputs[NEXT_STATE]

    def first_call(self, arrays: Tensors) -> Tensors:
        """Return the inputs of the first call on `arrays`. A state starts as zeros."""
        if not self.streams:
            return {name: arrays[name] for name in self.inputs}
        frame = np.ascontiguousarray(arrays[self.streams][:, 0])
        state_size = self.inputs[STATE].shape[1] or 0
        return {next(iter(self.inputs)): frame, STATE: np.zeros((len(frame), state_size), np.float32)}
