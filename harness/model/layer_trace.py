"""The one search for the first layer at which two models part."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import numpy as np

from harness.numerics import largest_value, relative_error
from harness.workloads.contract import LayerCall, Trace

INPUT_STAGE = "the input stage"
OUTPUT = "output"
"""The last entry of a trace of inputs: it receives what the last layer gave."""


def first_wrong_layer(found: Trace, expected: Trace, tolerance: float) -> str | None:
    """Return the first layer of `expected` whose result is wrong in `found`, or None if all agree.

    Calls are matched by their layer's name and their order. A layer's input does not depend on whether a framework
    fuses the activation before it, so traces often hold inputs, and a wrong one points at the layer before.
    """
    waiting: defaultdict[str, deque[LayerCall]] = defaultdict(deque)
    for call in found:
        waiting[call.layer].append(call)
    previous = INPUT_STAGE
    for wanted in expected:
        if waiting[wanted.layer]:
            call = waiting[wanted.layer].popleft()
            if layer_error(call.inputs, wanted.inputs) > tolerance:
                return previous
            if layer_error(call.outputs, wanted.outputs) > tolerance:
                return wanted.layer
        previous = wanted.layer
    return None


def layer_error(found: np.ndarray | None, expected: np.ndarray | None) -> float:
    """Return the relative error, or 0 if either was not recorded. A layer that rightly gives only zeros has scale 1."""
    if found is None or expected is None:
        return 0.0
    return relative_error(found, expected, scale=largest_value(expected) or 1.0)


def comparable_calls(found: Trace, expected: Trace) -> Trace:
    """Leave out the found outputs of another shape. A generated model does not keep every module's own result."""
    shapes = {call.layer: call.outputs.shape for call in expected if call.outputs is not None}
    return [call for call in found if call.outputs is None or call.outputs.shape == shapes.get(call.layer)]


def map_trace(change: Callable[[Any], Any], trace: Trace) -> Trace:
    """Return the trace with `change` applied to each tensor that it holds."""
    changed = []
    for layer, *tensors in trace:
        changed.append(LayerCall(layer, *(None if tensor is None else change(tensor) for tensor in tensors)))
    return changed
