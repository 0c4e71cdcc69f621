"""Building small graphs by hand, and computing them in NumPy to show that a pass keeps their outputs."""

import copy

import numpy as np

from harness.graph.ir import Graph, Node, Ref, Spec, map_refs


def select_scatter(x, src, dim, index):
    result = x.copy()
    np.moveaxis(result, dim, 0)[index] = src
    return result


OPS = {
    "add": lambda x, other: x + other,
    "mul": lambda x, other: x * other,
    "tanh": lambda x: np.tanh(x),
    "clone": lambda x: x,
    "dropout": lambda x, p: x,
    "sum": lambda x, dim, keepdim=False: x.sum(tuple(np.ravel(dim)), keepdims=keepdim),
    "pad": lambda x, pad, mode: np.pad(
        x, [(0, 0)] * (x.ndim - len(pad) // 2) + np.reshape(pad, (-1, 2)).tolist()[::-1]
    ),
    "t": lambda x: x.T,
    "permute": lambda x, dims: x.transpose(dims),
    "flip": lambda x, dims: np.flip(x, dims),
    "select": lambda x, dim, index: x.take(index, dim),
    "slice": lambda x, dim, start, end, step: x.take(np.arange(x.shape[dim])[start:end:step], dim),
    "select_scatter": select_scatter,
    "stack": lambda tensors, dim: np.stack(tensors, dim),
    "cat": lambda tensors, dim: np.concatenate(tensors, dim),
    "unbind": lambda x, dim: list(np.moveaxis(x, dim, 0)),
    "split_with_sizes": lambda x, split_sizes, dim: np.split(x, np.cumsum(split_sizes)[:-1], dim),
    "sym_size": lambda x, dim, times, over, plus: x.shape[dim] * times // over + plus,
}


def compute(node, args):
    """Return the list of a node's outputs."""
    if node.op in ("reshape", "cast"):
        (spec,) = node.outputs
        return [args["x"].reshape([size if isinstance(size, int) else -1 for size in spec.shape]).astype(spec.dtype)]
    result = OPS[node.op](**args)
    return result if isinstance(result, list) else [result]


def evaluate(graph, inputs, outer=None):
    """Return the graph's outputs by name, and check each fixed size that its nodes declare."""
    values = dict(outer or {})
    for node in graph.nodes:
        args = map_refs(node.args, values.__getitem__)
        if node.op == "input":
            results = [inputs[node.name]]
        elif node.op in ("parameter", "constant"):
            results = [graph.tensors[node.name]]
        elif node.op == "loop":
            results = run_loop(node.body, values, **args)
        else:
            results = compute(node, args)
        for index, (result, spec) in enumerate(zip(results, node.outputs, strict=True)):
            sizes = zip(np.shape(result), spec.shape, strict=True)
            assert all(size == declared or isinstance(declared, str) for size, declared in sizes), node
            values[Ref(node.name, index)] = result
    return {name: values[ref] for name, ref in graph.outputs.items()}


def run_loop(body, outer, count, sequences, initial):
    assert all(len(sequence) == count for sequence in sequences)
    names = [node.name for node in body.inputs]
    carried = initial
    collected = []
    for step in range(count):
        given = [*(sequence[step] for sequence in sequences), *carried]
        results = list(evaluate(body, dict(zip(names, given, strict=True)), outer).values())
        carried = results[: len(initial)]
        collected.append(results[len(initial) :])
    return [*carried, *map(np.stack, zip(*collected, strict=True))]


class NumpyEvaluator:
    """What the folding pass needs, for the ops above."""

    def can_evaluate(self, node):
        return node.op in OPS

    def evaluate(self, node, value_of):
        return compute(node, map_refs(node.args, lambda ref: value_of(ref.node)))[0]


class Builder:
    """Builds a graph by running it on random values, which gives each node its shapes."""

    def __init__(self):
        self.graph = Graph([], {})
        self.values = {}
        self.inputs = {}
        self.random = np.random.default_rng(0)

    def input(self, *shape):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = self.random.standard_normal(shape, np.float32)
        return self._add(Node(name, "input", {}, []), [self.inputs[name]])

    def stored(self, op, value):
        name = f".{len(self.graph.tensors)}"
        self.graph.tensors[name] = np.array(value, np.float32)
        return self._add(Node(name, op, {}, []), [self.graph.tensors[name]])

    def op(self, op, x=None, *, line="", spec=None, **args):
        """Add a node, and return a reference to its output, or a list of them. A reshape or cast needs its `spec`."""
        if x is not None:
            args = {"x": x, **args}
        node = Node(f"%{len(self.graph.nodes)}", op, args, [spec], source=line)
        return self._add(node, compute(node, map_refs(args, self.values.__getitem__)))

    def finish(self, *outputs):
        self.graph.outputs = {f"y{index}": ref for index, ref in enumerate(outputs)}
        return self.graph

    def after(self, run_pass, *outputs):
        """Return a copy of the graph with these outputs after the pass, which must have kept their values."""
        graph = copy.deepcopy(self.finish(*outputs))
        run_pass(graph)
        self.assert_computed_by(graph)
        return graph

    def assert_computed_by(self, graph):
        wanted = {name: self.values[ref] for name, ref in self.graph.outputs.items()}
        np.testing.assert_equal(evaluate(graph, self.inputs), wanted)

    def _add(self, node, results):
        node.outputs = [Spec(result.shape, result.dtype.name) for result in results]
        self.graph.nodes.append(node)
        refs = [Ref(node.name, index) for index in range(len(results))]
        self.values.update(zip(refs, results, strict=True))
        return refs if len(refs) > 1 else refs[0]


def ops(graph):
    """Return the ops of the nodes that are not inputs, in order."""
    return [node.op for node in graph.nodes if node.op != "input"]


def recurrence(length, reading="select", joining="stack", backwards=False, first=0):
    """Return the builder of an unrolled `state = tanh(frame + weight * state)`, with all states and the last one."""
    b = Builder()
    x = b.input(2, length, 3)
    weight = b.stored("parameter", [0.5, -0.25, 0.75])
    state = b.op("sum", x, dim=1)
    frames = b.op("unbind", x, dim=1, line="read") if reading == "unbind" else None
    times = range(first, length)
    states = {}
    for time in reversed(times) if backwards else times:
        if reading == "unbind":
            frame = frames[time]
        elif reading == "slice":
            row = b.op("slice", x, dim=1, start=time, end=time + 1, step=1, line="read")
            frame = b.op("sum", row, dim=1, line="read")
        else:
            frame = b.op("select", x, dim=1, index=time, line="read")
        kept = b.op("mul", state, other=weight, line="step")
        state = states[time] = b.op("tanh", b.op("add", frame, other=kept, line="step"), line="step")
    if joining == "assign":
        joined = b.op("slice", x, dim=1, start=first, end=length, step=1)
        for time in times:
            joined = b.op("select_scatter", joined, src=states[time], dim=1, index=time - first, line="write")
    else:
        joined = b.op(joining, tensors=[states[time] for time in times], dim=1)
    b.finish(joined, state)
    return b
