"""Running a TFLite subgraph so that every tensor in it can be seen, in its loops too."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from harness.tflite import flatbuffer
from harness.tflite.ir import BODY, CONDITION, Model, Op, Subgraph, Tensor

Values = dict[Tensor, np.ndarray]


def interpreter_of(graph: Subgraph, delegated: bool = True) -> Any:
    """Return an interpreter for one subgraph, on one thread."""
    resolver = OpResolverType.AUTO if delegated else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    content = flatbuffer.write(Model.of(graph))
    return Interpreter(model_content=content, num_threads=1, experimental_op_resolver_type=resolver)


def feed(interpreter: Any, inputs: Sequence[np.ndarray]) -> None:
    numbers = [each["index"] for each in interpreter.get_input_details()]
    for number, x in zip(numbers, inputs, strict=True):
        interpreter.resize_tensor_input(number, x.shape)
    interpreter.allocate_tensors()
    for number, x in zip(numbers, inputs, strict=True):
        interpreter.set_tensor(number, x)


class Run(NamedTuple):
    """One run of a subgraph."""

    graph: Subgraph
    values: Values
    """Those of all tensors but the constants."""
    times: float
    """How many runs in the real call it stands for."""


class Observer:
    """Runs subgraphs with all their tensors as outputs. It follows a loop for `most_steps` steps."""

    def __init__(self, most_steps: int) -> None:
        self._most_steps = most_steps
        self._runners: dict[Subgraph, Callable[[Sequence[np.ndarray]], Values]] = {}

    def runs(self, graph: Subgraph, inputs: Sequence[np.ndarray], times: float = 1) -> Iterator[Run]:
        """Yield the run of this subgraph on the inputs, and those of its loops' bodies."""
        values = self._values(graph, inputs)
        yield Run(graph, values, times)
        for op in graph.ops:
            if op.kind == "WHILE":
                yield from self._runs_of_loop(op, values, times)

    def _runs_of_loop(self, loop: Op, outer: Values, times: float) -> Iterator[Run]:
        condition, body = loop.subgraphs[CONDITION], loop.subgraphs[BODY]
        steps = int(outer[loop.output]) if loop.output.shape == () else 1  # TensorFlow counts in the first variable
        carried = values_of(loop.inputs, outer)
        for _ in range(self._most_steps):
            if not values_of(condition.outputs, self._values(condition, carried))[0]:
                return
            runs = self.runs(body, carried, times * max(1, steps / self._most_steps))
            yield (step := next(runs))
            yield from runs
            carried = values_of(body.outputs, step.values)

    def _values(self, graph: Subgraph, inputs: Sequence[np.ndarray]) -> Values:
        if graph not in self._runners:
            self._runners[graph] = _runner(graph)
        return dict(zip(graph.inputs, inputs, strict=True)) | self._runners[graph](inputs)


def values_of(tensors: Sequence[Tensor], values: Values) -> list[np.ndarray]:
    return [values[x] if x.value is None else x.value for x in tensors]


def _runner(graph: Subgraph) -> Callable[[Sequence[np.ndarray]], Values]:
    computed = list(graph.producers())
    if not computed:
        return lambda inputs: {}
    interpreter = interpreter_of(Subgraph(graph.inputs, computed, graph.ops), delegated=False)
    numbers = [each["index"] for each in interpreter.get_output_details()]

    def run(inputs: Sequence[np.ndarray]) -> Values:
        feed(interpreter, inputs)
        interpreter.invoke()
        return {x: np.asarray(interpreter.get_tensor(number)) for x, number in zip(computed, numbers, strict=True)}

    return run
