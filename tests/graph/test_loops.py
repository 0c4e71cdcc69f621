"""Rolling repeated steps into a loop, and making a rolled graph fit other lengths."""

import copy

import pytest

from harness.graph.free_length import LENGTHS, extrapolate, least_length
from harness.graph.loop_step import NotRollable
from harness.graph.passes.prune import prune
from harness.graph.passes.roll_loops import roll_loops
from harness.graph.repeats import MIN_STEPS
from tests.graph.graphs import Builder, ops, recurrence


def rolled(b, **options):
    """Return the builder's graph, rolled and pruned, and the pass's outcome."""
    graph = copy.deepcopy(b.graph)
    outcome = roll_loops(graph, **options)
    prune(graph)
    b.assert_computed_by(graph)
    return graph, outcome


def loop_over(step, length=12):
    """Return the builder of `states.append(step(b, x, time, states))`, which starts with three states."""
    b = Builder()
    x = b.input(length, 3)
    states = [b.input(3) for _ in range(3)]
    for time in range(length):
        states.append(b.op("tanh", step(b, x, time, states), line="loop"))
    b.finish(states[-1])
    return b


def adding_the_frame(b, x, time, states):
    return b.op("add", b.op("select", x, dim=0, index=time), other=states[-1])


def test_a_recurrence_becomes_a_loop_with_one_sequence_and_one_state():
    graph, outcome = rolled(recurrence(9))
    (loop,) = [node for node in graph.nodes if node.op == "loop"]
    assert outcome == (1, None) and ops(loop.body) == ["reshape", "mul", "add", "tanh"]
    assert (loop.args["count"], len(loop.args["sequences"]), len(loop.args["initial"])) == (9, 1, 1)


def test_the_size_of_a_rolled_graph_does_not_depend_on_the_length():
    short, long = (rolled(recurrence(length))[0] for length in (6, 60))
    assert ops(short) == ops(long)


def test_too_few_steps_stay_unrolled():
    assert rolled(recurrence(MIN_STEPS - 1))[1] == (0, None)


def test_a_state_from_the_middle_can_be_read_after_the_loop():
    b = loop_over(adding_the_frame)
    states = [node.ref for node in b.graph.nodes if node.op == "tanh"]
    b.finish(b.op("stack", tensors=[states[3], states[7]], dim=0), states[-1])
    assert rolled(b)[1] == (1, None)


def test_a_last_step_that_lacks_its_unread_nodes_is_still_part_of_the_loop():
    b = Builder()
    x = b.input(8, 3)
    state = b.input(3)
    for time in range(8):
        output = b.op("tanh", b.op("add", b.op("select", x, dim=0, index=time), other=state))
        if time < 7:
            state = b.op("mul", output, other=0.5)
    b.finish(output)
    graph, _ = rolled(b)
    assert [node.args["count"] for node in graph.nodes if node.op == "loop"] == [8] and "tanh" not in ops(graph)


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda b, x, time, states: b.op("mul", states[-1], other=time), "its own number"),
        (lambda b, x, time, states: b.op("add", states[-1], other=states[-3]), "more than the step before"),
        (lambda b, x, time, states: adding_the_frame(b, x, time * time % 11, states), "other than the next frame"),
        (lambda b, x, time, states: b.op("cat", tensors=[states[-1], states[0]], dim=0), "changes its shape"),
    ],
)
def test_steps_that_differ_stay_as_they_are_with_the_reason(step, words):
    b = loop_over(step)
    graph = copy.deepcopy(b.graph)
    outcome = roll_loops(graph)
    assert outcome.loops == 0 and words in outcome.problem and graph.nodes == b.graph.nodes


def test_steps_without_a_state_are_left_if_only_recurrences_are_wanted():
    b = loop_over(lambda b, x, time, states: b.op("select", x, dim=0, index=time))
    assert rolled(b)[1].loops == 1 and rolled(b, recurrences_only=True)[1] == (0, None)
    assert rolled(loop_over(adding_the_frame), recurrences_only=True)[1].loops == 1


def at_both_lengths(build):
    return [rolled(build(length))[0] for length in LENGTHS]


@pytest.mark.parametrize("style", [{}, {"joining": "cat"}, {"backwards": True}, {"first": 2}])
@pytest.mark.parametrize("length", [4, 37])
def test_two_short_graphs_give_the_graph_for_a_fixed_or_a_free_length(style, length):
    for wanted in (length, ("x0", 1)):
        short, long = at_both_lengths(lambda length: recurrence(length, **style))
        recurrence(length, **style).assert_computed_by(extrapolate(short, long, wanted))


def test_a_free_length_must_let_the_loop_take_a_step():
    graph = extrapolate(*at_both_lengths(lambda length: recurrence(length, first=2)), ("x0", 1))
    assert least_length(graph) == 3


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        (lambda b, y, length: b.op("mul", y, other=b.stored("constant", length)), "a constant of the model"),
        (lambda b, y, length: b.op("mul", y, other=1 / length), "other things"),
        (lambda b, y, length: b.op("tanh" if length == LENGTHS[0] else "clone", y), "other things"),
        (lambda b, y, length: b.op("tanh", y) if length == LENGTHS[0] else y, "other things"),
    ],
)
def test_graphs_that_differ_in_more_than_sizes_are_refused(ending, words):
    def build(length):
        b = recurrence(length)
        b.finish(ending(b, b.graph.outputs["y1"], length))
        return b

    short, long = at_both_lengths(build)
    with pytest.raises(NotRollable, match=words):
        extrapolate(short, long, 100)
