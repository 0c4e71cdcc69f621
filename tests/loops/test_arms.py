"""A user's loop in the tuned and fused arms, from either framework."""

from pathlib import Path

import pytest

import harness
from tests.comparing.checks import assert_passed, checked
from tests.faults import plant
from tests.models.test_speed_arms import replayed_on_the_cpu

TORCH, KERAS = (Path(__file__).with_name(f"{framework}_loops.py") for framework in ("torch", "keras"))


def test_a_torch_loop_passes_parity_in_every_tuned_arm():
    _, rows, parity = checked(f"{TORCH}:job", "tf:xla,torch:compile,torch:fused")
    assert_passed(rows, parity)


def test_a_keras_loop_does_too():
    assert_passed(*checked(f"{KERAS}:looping", "tf:xla,torch:fused")[1:])


def test_an_uncovered_step_is_named_by_each_arm():
    result = harness.compare(f"{TORCH}:cumulative", arms="tf:xla,torch:compile,torch:fused", quick=True)
    xla, compiled, fused = result.arms
    assert result.parity.passed
    assert "Cumsum" in xla.notes[0] and "cumsum, at" in compiled.notes[0] and len(compiled.notes) == 1
    assert fused.status == "unavailable" and "cumsum, at" in fused.reason and "torch_loops.py" in fused.reason


@pytest.mark.parametrize(
    "factory", [f"{TORCH}:scanned", f"{KERAS}:scanned", f"{KERAS}:own_cell"], ids=lambda name: name[-20:]
)
def test_a_model_that_calls_scan_or_has_a_graph_loop_is_compared_like_any_other(factory):
    assert_passed(*checked(factory, "tf:xla,torch:eager")[1:])


def test_a_loop_is_compiled_for_inference_too():
    assert_passed(*checked(f"{TORCH}:cell", "torch:compile", inference=True)[1:])


def without_a_capture(patch, framework, task):
    if framework == "torch":
        replayed_on_the_cpu(patch)


def test_a_loop_passes_parity_in_all_of_the_cuda_graph_arm_but_the_capture(monkeypatch):
    plant(monkeypatch, without_a_capture)
    assert_passed(*checked(f"{TORCH}:cell", "torch:cudagraph")[1:])
