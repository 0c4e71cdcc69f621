"""Each pass but loop rolling on small graphs, and all of them in their order."""

import copy
import dataclasses
import pkgutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.graph import passes
from harness.graph.ir import Graph, Node, Spec
from harness.graph.passes import PassManager, Stage
from harness.graph.passes.drop_no_ops import drop_no_ops
from harness.graph.passes.drop_unread_slices import drop_unread_slices
from harness.graph.passes.expand_splits import expand_splits
from harness.graph.passes.fold_constants import fold_constants
from harness.graph.passes.merge_duplicates import merge_duplicates
from harness.graph.passes.prune import prune
from harness.graph.passes.roll_loops import roll_loops
from harness.graph.passes.stack_assignments import stack_assignments
from tests.graph.graphs import Builder, NumpyEvaluator, ops, recurrence


@pytest.fixture
def b():
    return Builder()


def fold(graph):
    fold_constants(graph, NumpyEvaluator())


def lay_out(graph):
    PassManager().run(graph, Stage.LAYOUT)


def run_all(graph):
    PassManager(NumpyEvaluator()).run(graph, *Stage)


def test_each_piece_of_a_split_is_taken_just_before_it_is_read(b):
    x = b.input(3, 5)
    first, _, last = b.op("unbind", x, dim=0)
    _, wide = b.op("split_with_sizes", x, split_sizes=[2, 3], dim=-1)
    graph = b.after(expand_splits, b.op("add", b.op("tanh", last), other=first), wide)
    assert ops(graph) == ["select", "tanh", "select", "add", "slice"]


def test_a_split_along_a_free_axis_stays(b):
    pieces = b.op("split_with_sizes", b.input(5), split_sizes=[2, 3], dim=0)
    b.graph.nodes[0].outputs = [Spec(("s0",), "float32")]
    assert ops(b.after(expand_splits, *pieces)) == ["split_with_sizes"]


def test_only_nodes_that_keep_shape_and_type_are_no_ops(b):
    x = b.op("slice", b.op("clone", b.input(2, 3)), dim=0, start=0, end=2, step=1)
    x = b.op("cast", x, spec=Spec((2, 3), "float32"))
    changed = [
        b.op("cast", x, spec=Spec((2, 3), "int64")),
        b.op("reshape", x, spec=Spec((3, 2), "float32")),
        b.op("flip", x, dims=[0]),
    ]
    assert ops(b.after(drop_no_ops, x, *changed)) == ["cast", "reshape", "flip"]


def test_equal_nodes_are_merged_and_then_their_readers(b):
    x = b.input(2, 3)
    products = [b.op("mul", b.op("unbind", x, dim=0)[1], other=factor) for factor in (2, 2, 3)]
    assert ops(b.after(merge_duplicates, *products)) == ["unbind", "mul", "mul"]


def test_inputs_parameters_and_dropouts_are_never_merged(b):
    sources = [b.input(2), b.input(2), b.stored("parameter", [1, 2]), b.stored("parameter", [3, 4])]
    dropouts = [b.op("dropout", sources[0], p=0.5) for _ in range(2)]
    assert b.after(merge_duplicates, *sources, *dropouts).nodes == b.graph.nodes


def test_unread_slices_go_with_their_readers_and_other_dead_nodes_stay(b):
    x = b.input(2, 3)
    b.op("mul", b.op("select", x, dim=0, index=0), other=2)
    b.op("tanh", x)
    assert ops(b.after(drop_unread_slices, b.op("select", x, dim=0, index=1))) == ["tanh", "select"]


def assignments(b, indices):
    """Return the tensor after each assignment to an axis of three entries."""
    chain = [b.input(2, 3)]
    for index in indices:
        chain.append(b.op("select_scatter", chain[-1], src=b.input(2), dim=1, index=index))
    return chain[1:]


def test_assignments_that_fill_an_axis_in_any_order_become_a_stack(b):
    assert ops(b.after(stack_assignments, assignments(b, [2, 0, 1])[-1])) == ["stack"]


@pytest.mark.parametrize("indices", [[0, 1], [0, 1, 1]])
def test_assignments_that_leave_an_entry_stay(b, indices):
    assert "stack" not in ops(b.after(stack_assignments, assignments(b, indices)[-1]))


@pytest.mark.parametrize("returned", [[1, 2], [1]])
@pytest.mark.parametrize("through_a_node", [True, False])
def test_assignments_stay_if_the_half_filled_tensor_is_read(b, returned, through_a_node):
    chain = assignments(b, [0, 1, 2])
    if through_a_node:
        chain[1] = b.op("tanh", chain[1])
    assert "stack" not in ops(b.after(stack_assignments, *(chain[index] for index in returned)))


def test_pruning_removes_dead_nodes_and_tensors_but_no_input(b):
    x = b.input(2)
    b.op("mul", b.input(2), other=b.stored("parameter", [1, 2]))
    used = b.stored("constant", [3, 4])
    graph = b.after(prune, b.op("add", x, other=used))
    assert (ops(graph), len(graph.inputs), list(graph.tensors)) == (["constant", "add"], 2, [used.node])


def test_pruning_reaches_into_a_loop_and_keeps_what_only_its_body_reads():
    b = recurrence(8)
    graph = copy.deepcopy(b.graph)
    roll_loops(graph)
    (body,) = [node.body for node in graph.nodes if node.body]
    body.nodes.append(Node("dead", "clone", {"x": body.nodes[0].ref}, body.nodes[0].outputs))
    prune(graph)
    b.assert_computed_by(graph)
    assert "clone" not in ops(body) and "parameter" in ops(graph)


def test_only_what_reads_constants_alone_is_folded(b):
    constant = b.op("mul", b.op("tanh", b.stored("constant", [1, 2])), other=2)
    readers = [
        b.op("add", b.input(2), other=constant),
        b.op("mul", b.stored("parameter", [3, 4]), other=constant),
        b.op("dropout", constant, p=0.5),
    ]
    assert ops(b.after(fold, *readers)) == ["constant", "constant", "constant", "add", "parameter", "mul", "dropout"]


def test_a_view_of_a_parameter_keeps_its_op_and_learns_where_its_elements_lie(b):
    weight = b.stored("parameter", [[5, 6, 7], [8, 9, 10]])
    view = b.op("select", b.op("t", weight), dim=0, index=2)
    graph = b.after(fold, view)
    assert ops(graph) == ["parameter", "t", "select"]
    np.testing.assert_equal(graph.tensors[view.node], [2, 5])


def test_permutes_around_a_chain_of_ops_cancel(b):
    x = b.op("permute", b.input(2, 3, 4), dims=[0, 2, 1])
    scaled = b.op("mul", b.op("pad", b.op("tanh", x), pad=[0, 0, 2, 0], mode="constant"), other=b.input(3))
    graph = b.after(lay_out, b.op("permute", b.op("flip", scaled, dims=[1]), dims=[0, 2, 1]))
    assert ops(graph) == ["tanh", "pad", "reshape", "mul", "flip"]


@given(st.data())
def test_sinking_permutes_keeps_what_any_chain_computes(data):
    b = Builder()
    values = [b.input(2, 3, 1, 4)]
    for _ in range(6):
        x = values[-1]
        shape = b.values[x].shape
        dim = data.draw(st.integers(0, len(shape) - 1))
        x = b.op("permute", x, dims=data.draw(st.permutations(range(len(shape)))))
        shape = b.values[x].shape
        alike = [each for each in values if b.values[each].shape == shape]
        steps = {
            "mul": {"x": x, "other": data.draw(st.sampled_from([*alike, b.input(*shape[dim:]), 2.0]))},
            "cat": {"tensors": [x, *alike], "dim": dim},
            "slice": {"x": x, "dim": dim, "start": 0, "end": 2, "step": 1},
            "pad": {"x": x, "pad": [0, 0] * dim + [1, 2], "mode": "constant"},
            "select" if len(shape) > 2 else "flip": {
                "x": x,
                **({"dim": dim, "index": 0} if len(shape) > 2 else {"dims": [dim]}),
            },
        }
        op = data.draw(st.sampled_from(sorted(steps)))
        values.append(b.op(op, **steps[op]))
    b.after(lay_out, *values[1:])


def test_two_loops_over_the_same_frames_are_not_merged():
    graph = recurrence(8).graph
    roll_loops(graph)
    (loop,) = [node for node in graph.nodes if node.op == "loop"]
    graph.nodes.append(dataclasses.replace(loop, name="other", body=Graph(loop.body.inputs, {})))
    merge_duplicates(graph)
    assert ops(graph).count("loop") == 2


def test_the_list_holds_every_pass_file_and_keeps_the_stages_in_order():
    listed = PassManager(NumpyEvaluator()).passes()
    files = {module.name for module in pkgutil.iter_modules(passes.__path__)}
    assert {run_pass.__name__.lstrip("_") for _, run_pass in listed} == files
    stages = [stage.value for stage, _ in listed]
    assert stages == sorted(stages)


def test_a_stage_runs_only_its_own_passes():
    graph = recurrence(8, reading="unbind").graph
    manager = PassManager(NumpyEvaluator())
    manager.run(graph, Stage.SIMPLIFY)
    assert not {"unbind", "loop"} & set(ops(graph))
    manager.run(graph, Stage.ROLL)
    assert manager.rolled == (1, None)


@given(
    length=st.integers(8, 14),
    reading=st.sampled_from(["select", "slice", "unbind"]),
    joining=st.sampled_from(["stack", "cat", "assign"]),
    backwards=st.booleans(),
    first=st.integers(0, 2),
)
def test_a_recurrence_becomes_one_loop_however_it_is_written(length, reading, joining, backwards, first):
    b = recurrence(length, reading, joining, backwards, first)
    graph = b.after(run_all, *b.graph.outputs.values())
    assert ops(graph).count("loop") == 1 and "tanh" not in ops(graph)


# Each takes two square tensors, and gives one.
STATEMENTS = [
    lambda b, x, y: b.op("add", x, other=y),
    lambda b, x, y: b.op("tanh", b.op("mul", x, other=y)),
    lambda b, x, y: b.op("clone", x),
    lambda b, x, y: b.op("t", x),
    lambda b, x, y: b.op("stack", tensors=b.op("unbind", x, dim=0)[::-1], dim=1),
    lambda b, x, y: b.op("select_scatter", x, src=b.op("select", y, dim=1, index=0), dim=0, index=0),
    lambda b, x, y: b.op("select_scatter", x, src=b.op("select", y, dim=0, index=0), dim=0, index=1),
]
LOOKING_BACK = st.integers(1, 3)


@given(
    program=st.lists(st.tuples(st.sampled_from(STATEMENTS), LOOKING_BACK, LOOKING_BACK), min_size=1, max_size=6),
    repeats=st.integers(1, 8),
    returned=st.lists(LOOKING_BACK, min_size=1, max_size=2),
)
def test_the_passes_keep_the_outputs_of_any_program(program, repeats, returned):
    b = Builder()
    values = [b.stored("constant", [[1, 2], [3, 4]]), b.stored("parameter", [[5, 6], [7, 8]]), b.input(2, 2)]
    for statement, first, second in program * repeats:
        values.append(statement(b, values[-first], values[-second]))
    b.after(run_all, *(values[-back] for back in returned))


def test_a_saved_graph_with_a_loop_loads_unchanged(tmp_path):
    b = recurrence(8)
    graph = b.after(run_all, *b.graph.outputs.values())
    graph.save(tmp_path)
    loaded = Graph.load(tmp_path)
    assert loaded.nodes == graph.nodes
    b.assert_computed_by(loaded)
