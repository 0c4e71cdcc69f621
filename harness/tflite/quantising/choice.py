"""Choosing which ops compute in integers, and saying why the others cannot."""

import math
from collections.abc import Collection, Mapping

from harness.tflite.ir import BODY, WEIGHTED, Op, Subgraph, Tensor
from harness.tflite.quantising.calibration import Ranges
from harness.tflite.quantising.kernels import COMPARISONS, KERNELS, Scales
from harness.workloads.signatures import INPUT_GUARD

# Past this, a number stands for infinity, as in an attention mask, and would leave no room for any other.
_LARGEST = 1e8
_TAKES_NAN = "it takes NaN, which no integer stands for"
# With `int8`, these join the layers around them. A norm needs a square and a state a tanh, so those stay float.
_BETWEEN_LAYERS = {"ADD", "MUL", "MEAN", "RELU", "RELU6", "LEAKY_RELU", "PRELU", "HARD_SWISH", "GELU", "LOGISTIC"}


def touches_floats(op: Op) -> bool:
    return op.kind != "SHAPE" and any(x.is_float for x in (*op.inputs, *op.outputs))


def obstacles(main: Subgraph, ranges: Ranges, dtype: str) -> dict[Op, str]:
    """Return the float ops that cannot compute in this type, each with the reason."""
    found = {}
    for graph in main.walk():
        guarding = {op for ops in value_guards(graph).values() for op in ops}
        exact = _needed_exactly(graph, guarding)
        for op in filter(touches_floats, graph.ops):
            if op in guarding:
                found[op] = "a guard looks at its values"
            elif op.kind != "WHILE" and (reason := _obstacle(op, ranges, dtype, exact)):
                found[op] = reason
    return found


def _obstacle(op: Op, ranges: Ranges, dtype: str, exact: Mapping[Tensor, str]) -> str | None:
    kernel = KERNELS.get(op.kind)
    floats = [x for x in (*op.inputs, *op.outputs) if x.is_float]
    if kernel and kernel.scales is Scales.SHARED:  # a constant that does not reach the result may saturate
        floats = [x for x in floats if x.value is None]
    if any(x not in ranges for x in floats):
        return "the calibration data never reached it"
    magnitudes = [ranges[x].magnitude for x in floats]
    if any(map(math.isnan, magnitudes)):
        return _TAKES_NAN
    if reason := next((exact[x] for x in floats if x in exact), None):
        return reason
    if max(magnitudes) > _LARGEST:
        return f"it holds numbers as large as {max(magnitudes):.0e}"
    if kernel is None or dtype not in kernel.versions or (op.kind == "CAST" and op.inputs[0].dtype != "bool"):
        return f"TFLite has no {dtype} kernel for {op.kind}"
    if kernel.scales is Scales.WEIGHTED and any(x.is_float and x.value is None for x in weights_and_bias(op)):
        return "its weights are computed"
    if op.kind in COMPARISONS and max(magnitudes) >= 127:
        return f"TFLite's {dtype} kernel for {op.kind} takes no numbers this large"
    return None


def weights_and_bias(op: Op) -> list[Tensor]:
    return [op.inputs[1], *op.inputs[3 if op.kind == "TRANSPOSE_CONV" else 2 :]]


def _needed_exactly(graph: Subgraph, guarding: Collection[Op]) -> dict[Tensor, str]:
    """Return what the model tests for NaN or turns into an index, with all that leads there from the last layer."""
    ops = [op for op in graph.ops if op not in guarding and op.inputs and op.inputs[0].is_float]
    tested = [op.inputs[0] for op in ops if op.kind in ("EQUAL", "NOT_EQUAL") and op.inputs[0] is op.inputs[1]]
    counted = [op.inputs[0] for op in ops if op.kind == "CAST" and "int" in op.output.dtype]
    measures = [op.output for op in graph.ops if op.kind == "SHAPE"]
    layers = [op.output for op in graph.ops if op.kind in (*WEIGHTED, "BATCH_MATMUL")]
    found: dict[Tensor, str] = {}
    for ends, reason in ((counted, "its result becomes a whole number, such as an index"), (tested, _TAKES_NAN)):
        leading = {x for op in graph.ops_behind(ends, until=[*layers, *measures]) for x in op.inputs if x.value is None}
        found |= dict.fromkeys(leading.union(ends).difference(layers), reason)
    return found


def value_guards(graph: Subgraph) -> dict[Op, list[Op]]:
    """Return the guards that compare floats, each with the ops that no output needs."""
    needed = set(graph.ops_behind(graph.outputs))
    found = {}
    for guard in (op for op in graph.ops if op.is_guard):
        own = [op for op in graph.ops_behind(guard.outputs) if op not in needed]
        if any(op.kind in COMPARISONS and op.inputs[0].is_float for op in own):
            found[guard] = own
    return found


def needless_guards(main: Subgraph, integer_inputs: Collection[Tensor]) -> set[Op]:
    """Return the guards against NaN and extreme sizes in inputs that, as integers, cannot hold such values."""
    found = set()
    for guard, own in value_guards(main).items():
        read = {x for op in main.ops_behind(guard.outputs) for x in op.inputs if x in main.inputs}
        if read <= set(integer_inputs) and any(op.layer == INPUT_GUARD for op in own):
            found.add(guard)
    return found


def can_enter_as_integer(graph: Subgraph, x: Tensor, integer_ops: Collection[Op]) -> bool:
    """Return whether every op that needs the values of a float input computes in integers."""
    needed = set(graph.ops_behind(graph.outputs))
    readers = [op for op in graph.readers()[x] if op in needed and op.kind != "SHAPE"]
    return x.is_float and all(_reads_as_integer(op, x, integer_ops) for op in readers)


def _reads_as_integer(op: Op, x: Tensor, integer_ops: Collection[Op]) -> bool:
    if op.kind == "WHILE":
        return all(carries_integers(op, at, integer_ops) for at, each in enumerate(op.inputs) if each is x)
    return op in integer_ops


def carries_integers(loop: Op, variable: int, integer_ops: Collection[Op]) -> bool:
    """Return whether a loop's variable is an integer: if its body both reads it and makes it as one."""
    body = loop.subgraphs[BODY]
    maker = body.producers().get(body.outputs[variable])
    if loop not in integer_ops or (maker is not None and maker not in integer_ops):
        return False
    return can_enter_as_integer(body, body.inputs[variable], integer_ops)


def runs_of_layers(main: Subgraph, able: Collection[Op]) -> set[Op]:
    """Return the layers with weights, and the ops on the way from one to the next, which saves a round trip."""
    chosen = {op for op in able if op.kind in (*WEIGHTED, *_BETWEEN_LAYERS) or KERNELS[op.kind].scales is Scales.SHARED}
    for graph in main.walk():
        producers, readers = graph.producers(), graph.readers()
        count = None
        while count != len(chosen):
            count = len(chosen)
            for op in (*graph.ops, *reversed(graph.ops)):
                if op in chosen and op.kind not in WEIGHTED:
                    fed = [producers.get(x) in chosen for x in op.inputs if x.is_float and x.value is None]
                    is_read = any(reader in chosen for x in op.outputs for reader in readers[x])
                    if not (fed and all(fed) and is_read):
                        chosen.remove(op)
    return chosen


def lone_dense_layers(main: Subgraph, chosen: Collection[Op]) -> set[Op]:
    """Return the chosen dense layers that have only float ops around them."""
    found = set()
    for graph in main.walk():
        producers, readers = graph.producers(), graph.readers()
        for op in (op for op in graph.ops if op.kind == "FULLY_CONNECTED" and op in chosen):
            if not any(neighbour in chosen for neighbour in (producers.get(op.inputs[0]), *readers[op.output])):
                found.add(op)
    return found


def without_idle_moves(main: Subgraph, chosen: Collection[Op]) -> set[Op]:
    """Return the chosen ops, less those that would round values only to move them to float ops, or from them."""
    kept = set(chosen)
    for graph in main.walk():
        producers, readers = graph.producers(), graph.readers()
        moves = [op for op in graph.ops if op in kept and KERNELS[op.kind].scales is Scales.SHARED]
        for op in moves:
            makers = [producers[x] for x in op.inputs if x.is_float and x in producers]
            if makers and kept.isdisjoint(makers):
                kept.remove(op)
        for op in reversed(moves):
            is_fed = any(producers.get(x) in kept for x in op.inputs if x.is_float)
            read_by = [reader for x in op.outputs for reader in readers[x] if reader.kind != "SHAPE"]
            if read_by and kept.isdisjoint(read_by) and not is_fed and op.inputs[0].value is None:
                kept.discard(op)
    return kept
