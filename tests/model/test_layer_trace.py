"""The one search for the first wrong layer."""

import numpy as np
import pytest

from harness.model.layer_trace import INPUT_STAGE, comparable_calls, first_wrong_layer
from harness.workloads.contract import LayerCall

LAYERS = ("a", "b", "a", "c")


def trace(side, wrong_from=None):
    values = [np.full(2, 9.0 if wrong_from is not None and at >= wrong_from else at) for at in range(len(LAYERS))]
    return [LayerCall(layer, **{side: value}) for layer, value in zip(LAYERS, values, strict=True)]


@pytest.mark.parametrize("at", range(len(LAYERS)))
def test_a_wrong_output_names_its_layer_and_a_wrong_input_the_one_before(at):
    assert first_wrong_layer(trace("outputs", at), trace("outputs"), 1e-5) == LAYERS[at]
    assert first_wrong_layer(trace("inputs", at), trace("inputs"), 1e-5) == (INPUT_STAGE, *LAYERS)[at]


def test_the_order_of_branches_and_layers_that_only_one_has_do_not_matter():
    first, second, third, _ = trace("outputs")
    found = [second, LayerCall("extra", outputs=np.ones(1)), first, third]
    assert first_wrong_layer(found, trace("outputs"), 1e-5) is None


def test_an_output_of_another_shape_is_wrong_unless_it_is_left_out():
    found, expected = [LayerCall("a", outputs=np.zeros(3))], trace("outputs")
    assert first_wrong_layer(found, expected, 1e-5) == "a"
    assert first_wrong_layer(comparable_calls(found, expected), expected, 1e-5) is None
