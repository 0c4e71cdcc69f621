"""Folding constants with torch's own ops."""

import numpy as np

from harness.graph.ir import Graph, Node, Ref, Spec
from harness.graph.passes import PassManager, Stage
from tests.frameworks import inside


def node(name, op, shape, dtype="float32", overload="default", **args):
    return Node(name, op, args, [Spec(shape, dtype)], overload=overload)


def folded(nodes, outputs, **tensors):
    from models_torch.convert.constant_folding import TorchEvaluator

    graph = Graph(nodes, {name: Ref(name) for name in outputs}, tensors)
    PassManager(TorchEvaluator()).run(graph, Stage.FOLD)
    return graph


@inside("torch")
def test_a_chain_of_ops_becomes_one_constant_of_its_declared_type(framework):
    nodes = [
        node("range", "arange", (6,), "int64", end=6),
        node("rows", "view", (2, 3), "int64", x=Ref("range"), size=[2, -1]),
        node("column", "select", (2,), "int64", overload="", x=Ref("rows"), dim=1, index=2),
        node("floats", "cast", (2,), x=Ref("column")),
        node("halves", "mul", (2,), overload="Tensor", x=Ref("floats"), other=0.5),
    ]
    graph = folded(nodes, ["halves"])
    assert [each.op for each in graph.nodes] == ["constant"]
    np.testing.assert_array_equal(graph.tensors["halves"], np.float32([1, 2.5]), strict=True)


@inside("torch")
def test_random_unknown_and_free_sized_nodes_are_not_folded(framework):
    nodes = [
        node("noise", "randn", (2,), size=[2]),
        node("custom", "not_an_aten_op", (2,)),
        node("free", "ones", ("s0",), size=[2]),
    ]
    graph = folded(nodes, ["noise", "custom", "free"])
    assert [each.op for each in graph.nodes] == ["randn", "not_an_aten_op", "ones"] and not graph.tensors


@inside("torch")
def test_a_view_of_a_parameter_gets_the_numbers_of_its_elements(framework):
    nodes = [node("weight", "parameter", (2, 3)), node("view", "t", (3, 2), x=Ref("weight"))]
    graph = folded(nodes, ["view"], weight=np.ones((2, 3), np.float32))
    assert graph.nodes[-1].op == "t" and graph.tensors["view"].tolist() == [[0, 3], [1, 4], [2, 5]]
