"""The signature of a generated stream, and how a whole sequence is sent through it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from harness.graph.ir import Graph
from harness.results.port_report import Stream
from harness.workloads.signatures import STREAM, Run, Signature, Tensors, TensorSpec


@dataclass(frozen=True)
class ChunkSignature(Signature):
    layout: Stream = field(kw_only=True)

    @classmethod
    def of(cls, graph: Graph, layout: Stream) -> "ChunkSignature":
        specs = {node.name: node.outputs[0] for node in graph.inputs}
        inputs = {name: TensorSpec(tuple(map(int, x.shape)), x.dtype, ()) for name, x in specs.items()}
        return cls(STREAM, inputs, tuple(graph.outputs), layout=layout)

    @property
    def states(self) -> dict[str, str]:
        return self.layout["states"]

    def run(self, file: Run, arrays: Tensors) -> Tensors:
        answers = [outputs for _, outputs in self.calls(file, arrays)]
        whole = {}
        for name, output in self.layout["outputs"].items():
            if (axis := output["axis"]) is None:
                whole[name] = answers[-1][name]
            else:
                joined = np.concatenate([each[name] for each in answers], axis)
                whole[name] = joined.take(range(output["warm_up"], joined.shape[axis]), axis)
        return whole

    def calls(self, file: Run, arrays: Tensors) -> Iterator[tuple[Tensors, Tensors]]:
        """Frames that fill no chunk at the end are left out."""
        name, axis = next(iter(self.layout["time_axes"].items()))
        inputs = self.first_call(arrays)
        for number in range(arrays[name].shape[axis] // self.layout["chunk"]):
            inputs = inputs | self._chunk(arrays, number)
            outputs = file(inputs)
            yield inputs, outputs
            inputs = inputs | {state: outputs[next_state] for state, next_state in self.states.items()}

    def first_call(self, arrays: Tensors) -> Tensors:
        inputs = {}
        for name, spec in self.inputs.items():
            inputs[name] = (
                np.zeros([size or 0 for size in spec.shape], spec.dtype) if name in self.states else arrays[name]
            )
        return inputs | self._chunk(arrays, 0)

    def _chunk(self, arrays: Tensors, number: int) -> Tensors:
        frames = np.arange(self.layout["chunk"]) + number * self.layout["chunk"]
        return {name: arrays[name].take(frames, axis) for name, axis in self.layout["time_axes"].items()}
