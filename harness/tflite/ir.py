"""A TFLite file as objects that refer to each other. `flatbuffer.py` reads and writes it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

FREE = -1
"""The size of a free axis."""
WEIGHTED = ("FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
"""The ops whose operand 1 is a layer's weights."""
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


@dataclass(frozen=True)
class Quantisation:
    """A stored number q stands for scale * (q - zero_point). Weights have a scale for each entry along `axis`."""

    scales: tuple[float, ...]
    zero_point: int = 0
    axis: int = 0

    @property
    def scale(self) -> float:
        return self.scales[0]


@dataclass(eq=False)
class Tensor:
    dtype: str
    shape: tuple[int, ...] | None
    """None if not even the rank is known."""
    value: np.ndarray | None = None
    """Only a constant has one."""
    name: str = ""
    quantisation: Quantisation | None = None

    @classmethod
    def constant(cls, value: Any, dtype: str | None = None, quantisation: Quantisation | None = None) -> "Tensor":
        array = np.asarray(value, dtype)
        return cls(array.dtype.name, array.shape, array, quantisation=quantisation)

    @property
    def is_float(self) -> bool:
        return self.dtype == "float32"

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, unless some axis is free."""
        return None if self.shape is None or FREE in self.shape else self.shape


@dataclass(eq=False)
class Op:
    kind: str
    """The name of a builtin op."""
    inputs: list[Tensor]
    outputs: list[Tensor]
    options: Any = None
    layer: str = ""
    """The layer of the source that it computes, if that is known."""
    version: int = 1
    subgraphs: dict[str, "Subgraph"] = field(default_factory=dict)
    """Those that it calls, by the field of its options that numbers them."""

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def activation(self) -> int:
        """The function that is fused into it. It is 0 if there is none."""
        return int(getattr(self.options, "fusedActivationFunction", 0))

    @property
    def channel_axis(self) -> int:
        """For a layer: the axis of its weights that numbers its results."""
        return 3 if self.kind == "DEPTHWISE_CONV_2D" else 0

    @property
    def is_guard(self) -> bool:
        """Whether it is a guard's lookup in a table of one zero, which matters only because it can fail."""
        table = self.inputs[0].value if self.kind == "GATHER" else None
        return table is not None and table.dtype.kind == "i" and table.tolist() == [0]

    def become(self, kind: str, inputs: Sequence[Tensor], options: Any = None) -> None:
        """Compute the same outputs with another op."""
        self.kind, self.inputs, self.options, self.version = kind, list(inputs), options, 1


ABSENT = Tensor("absent", ())
"""An optional operand that is left out."""
CONDITION, BODY = "condSubgraphIndex", "bodySubgraphIndex"
"""The keys of a WHILE op's subgraphs."""


@dataclass(eq=False)
class Subgraph:
    """A list of ops, each after those that it reads. The runtime runs all of them, also those that nothing reads."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    ops: list[Op]

    def walk(self) -> Iterator["Subgraph"]:
        """Yield this subgraph, and all that it calls."""
        yield self
        for op in self.ops:
            for called in op.subgraphs.values():
                yield from called.walk()

    def all_ops(self) -> list[Op]:
        return [op for graph in dict.fromkeys(self.walk()) for op in graph.ops]

    def tensors(self) -> list[Tensor]:
        """Return its tensors, in the order in which a file numbers them."""
        used = [*self.inputs, *(x for op in self.ops for x in (*op.inputs, *op.outputs)), *self.outputs]
        return [x for x in dict.fromkeys(used) if x is not ABSENT]

    def producers(self) -> dict[Tensor, Op]:
        return {output: op for op in self.ops for output in op.outputs}

    def readers(self) -> defaultdict[Tensor, list[Op]]:
        found = defaultdict(list)
        for op in self.ops:
            for x in dict.fromkeys(op.inputs):
                found[x].append(op)
        return found

    def ops_behind(self, tensors: Sequence[Tensor], until: Sequence[Tensor] = ()) -> list[Op]:
        """Return the ops that compute these tensors from the inputs, or from those in `until`."""
        given = set(until)
        needed, found = set(tensors) - given, []
        for op in reversed(self.ops):
            if not needed.isdisjoint(op.outputs):
                found.append(op)
                needed |= set(op.inputs) - given
        return found[::-1]

    def prune(self) -> None:
        """Remove the ops that neither an output nor a guard needs."""
        self.ops = self.ops_behind([*self.outputs, *(op.output for op in self.ops if op.is_guard)])


@dataclass
class Model:
    main: Subgraph
    input_names: list[str]
    output_names: list[str]
    """By which its signature knows the main subgraph's tensors."""

    @classmethod
    def of(cls, graph: Subgraph) -> "Model":
        """Return a model that runs one subgraph, and whose inputs and outputs are numbered."""
        return cls(
            graph, [f"in{at}" for at in range(len(graph.inputs))], [f"out{at}" for at in range(len(graph.outputs))]
        )

    def with_main(self, main: Subgraph) -> "Model":
        return dataclasses.replace(self, main=main)


def options_of(kind: str, **fields: Any) -> Any:
    """Return an op's options, such as those of the kind `Mul`."""
    options = getattr(schema, f"{kind}OptionsT")()
    vars(options).update(fields)
    return options
