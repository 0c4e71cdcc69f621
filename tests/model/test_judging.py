"""Judging answers on hard cases, and choosing guards for those that fail."""

import math

import numpy as np
import pytest

from harness.graph.guards import SIZE, Assumption, Guard, term
from harness.graph.ir import Graph
from harness.model.cases import EXAMPLE, Case, CaseSet, Difficulty
from harness.model.hard_sizes import hard_sizes
from harness.model.hard_values import hard_values, value_guards
from harness.model.inputs import varied_inputs
from harness.model.judging import Refusal, judge

ONES = np.ones(2, np.float32)


def cases_with(x, y, difficulty, **more):
    hard = Case({"x": np.float32(x)}, {"y": np.float32(y)}, difficulty=difficulty, **more)
    example = Case({"x": ONES}, {"y": ONES})
    return CaseSet({EXAMPLE: example, "hard": hard}, 1e-5, possible_guards=value_guards(example.inputs))


def failures(cases, hard, example=ONES):
    answer = hard if isinstance(hard, Refusal) else {"y": np.float32(hard)}
    return list(judge(cases, {EXAMPLE: {"y": example}, "hard": answer}).failures)


def test_a_hard_cases_large_output_hides_no_error_on_the_example():
    assert failures(cases_with([1e4, 1], [1e9, 1], Difficulty.LARGE), [1e9, 1], ONES + 1e-3) == [EXAMPLE]


def test_rounding_excuses_only_as_much_as_it_explains():
    cases = cases_with([0, 0], [1, 1], Difficulty.HARD, rounding={"y": np.array([1e-3, 0])})
    assert failures(cases, [1.002, 1]) == [] and failures(cases, [1.1, 1]) == failures(cases, [math.nan, 1]) == ["hard"]


@pytest.mark.parametrize("moved", [0, 1e-3])
def test_on_an_ordinary_input_rounding_explains_a_failure_and_excuses_none(moved):
    example = Case({"x": ONES}, {"y": ONES}, rounding={"y": np.array([moved, 0])})
    judgement = judge(CaseSet({EXAMPLE: example}, 1e-5, has_loop=True), {EXAMPLE: {"y": ONES + np.float32(2e-5)}})
    assert list(judgement.failures) == [EXAMPLE] and ("amplifies rounding" in judgement.problem) == bool(moved)


@pytest.mark.parametrize(
    ("x", "difficulty", "condition"),
    [
        (math.nan, Difficulty.NOT_FINITE, "isnan(sum(abs(x))) or (sum(abs(x)) == inf)"),
        (math.inf, Difficulty.NOT_FINITE, "any(abs(x) == inf)"),
    ],
)
def test_a_number_in_the_place_of_nan_gets_a_guard_which_then_allows_an_error(x, difficulty, condition):
    cases = cases_with([x, 1], [math.nan, 1], difficulty)
    assert failures(cases, [0, 1]) == failures(cases, Refusal("")) == ["hard"]
    guarded = cases.with_guards(cases.guards_against(["hard"]))
    assert [str(guard.condition) for guard in guarded.guards] == [condition]
    assert failures(guarded, Refusal("")) == [] and failures(guarded, [0, 1]) == ["hard"]


def test_a_failure_on_zeros_has_no_guard():
    assert cases_with([0, 0], [1, 1], Difficulty.HARD).guards_against(["hard"]) == []


def test_the_last_token_is_found():
    table = np.ones(321)
    hard = hard_values(lambda inputs: {"y": table[inputs["x"]]}, {"x": np.array([[3, 4, 5]])})
    assert hard["the largest number that it takes in x"].inputs["x"].tolist() == [[320] * 3]


def test_an_ordinary_random_input_has_no_ties_of_its_own():
    _, inputs = next(varied_inputs({"x": np.arange(8000, dtype=np.float32)}, {}, {}))
    assert np.unique(inputs["x"]).size == 8000


def test_sizes_lie_on_both_sides_of_assumptions_and_constants_and_far_beyond(tmp_path):
    guard = Guard(term("equal", term("mod", term(SIZE, "x", 1), 777), 0), "a reason")
    Graph([], {}, guards=[guard]).save(tmp_path)
    assert Graph.load(tmp_path).guards == [guard]
    sizes = hard_sizes({"x": np.ones((1, 10))}, {"time": [("x", 1)]}, [Assumption(guard, False)], [50])["time"]
    assert {49, 50, 51, 776, 777} <= sizes and max(sizes) > 1000
