"""The one error measure."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from harness.numerics import relative_error, rms_error

VALUES = arrays(np.float64, 5, elements=st.floats(0.5, 100) | st.floats(-100, -0.5))


@given(VALUES, VALUES, st.sampled_from([1e-12, 1e12]))
def test_an_error_does_not_depend_on_the_unit(found, expected, unit):
    for measure in (relative_error, rms_error):
        assert measure(found * unit, expected * unit) == pytest.approx(measure(found, expected), abs=1e-12)


@pytest.mark.parametrize(
    ("found", "expected", "error"),
    [
        ([1.0, -4.0], [2.0, -4.0], 0.25),
        ([np.nan, -np.inf, 3.0], [np.nan, -np.inf, 2.0], 0.5),
        ([0.0, 2.0], [np.nan, 2.0], np.inf),
        ([np.inf], [-np.inf], np.inf),
        ([1e-30], [0.0], np.inf),
        ([0.0], [0.0], 0),
        ([10**12 + 1], [10**12], 1),
    ],
)
def test_known_errors(found, expected, error):
    assert relative_error(np.array(found), np.array(expected)) == error


def test_what_is_left_out_is_not_judged_but_still_sets_the_scale():
    assert relative_error(np.array([0.0, 2.0]), np.array([10.0, 1.0]), left_out=np.array([True, False])) == 0.1
