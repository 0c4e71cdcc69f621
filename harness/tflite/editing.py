"""What the passes over a TFLite subgraph share."""

from collections.abc import Callable, Sequence

from harness.tflite.ir import Op, Subgraph, Tensor


class Editor:
    """Knows which op makes each tensor and which read it, while a pass changes them."""

    def __init__(self, graph: Subgraph) -> None:
        self.graph = graph
        self._producers = graph.producers()
        self._readers = graph.readers()

    def producer(self, x: Tensor, *kinds: str) -> Op | None:
        """Return the op that makes the tensor, if it is of one of these kinds, or if none is named."""
        op = self._producers.get(x)
        return op if op and (not kinds or op.kind in kinds) else None

    def private_producer(self, x: Tensor, *kinds: str) -> Op | None:
        """Return the same, but only if a single op reads the tensor, so that it may come to hold other values."""
        return self.producer(x, *kinds) if len(self._readers[x]) == 1 and x not in self.graph.outputs else None

    def bypass(self, op: Op, equal: Tensor) -> bool:
        """Let the readers of the op's result read an equal tensor, unless an output would lose its own tensor."""
        if op.output in self.graph.outputs:
            if self.producer(equal) is None or equal in self.graph.outputs:
                return False
            self.graph.outputs = [equal if x is op.output else x for x in self.graph.outputs]
        readers = self._readers.pop(op.output, [])
        for reader in readers:
            reader.inputs = [equal if x is op.output else x for x in reader.inputs]
        self._readers[equal] = list(dict.fromkeys(each for each in [*self._readers[equal], *readers] if each is not op))
        return True

    def set_inputs(self, op: Op, inputs: Sequence[Tensor]) -> None:
        op.inputs = list(inputs)
        for x in inputs:
            if op not in self._readers[x]:
                self._readers[x].append(op)

    def add_before(self, op: Op, new: Op) -> Tensor:
        """Add an op, and return its result."""
        self.graph.ops.insert(self.graph.ops.index(op), new)
        self._producers[new.output] = new
        self.set_inputs(new, new.inputs)
        return new.output


def for_each_op(graph: Subgraph, kinds: Sequence[str], change: Callable[[Editor, Op], None]) -> None:
    """Call `change` on the ops of these kinds, in order, and then remove what is no longer needed."""
    if ops := [op for op in graph.ops if op.kind in kinds]:
        editor = Editor(graph)
        for op in ops:
            change(editor, op)
        graph.prune()


def reshape_op(x: Tensor, shape: Sequence[int], layer: str) -> Op:
    return Op("RESHAPE", [x, Tensor.constant(shape, "int32")], [Tensor(x.dtype, tuple(shape))], layer=layer)
