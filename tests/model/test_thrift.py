"""Running many thin inputs as one batch."""

import numpy as np

from harness.model.thrift import run_each, with_any_rows


def test_each_input_gets_its_own_rows_and_a_refused_one_takes_no_other_with_it():
    batches = []

    def run(inputs):
        batches.append(inputs["x"].shape)
        if (inputs["x"] < 0).any():
            raise ValueError
        return {"y": inputs["x"] * 2}

    inputs = {str(value): {"x": np.full((value % 2 + 1, 3), value)} for value in range(5)}
    inputs["longer"] = {"x": np.ones((1, 4))}
    expected = {title: {"y": given["x"] * 2} for title, given in inputs.items()}
    np.testing.assert_equal(run_each(run, inputs, side_by_side=True), expected)
    assert batches == [(7, 3), (1, 4)]
    np.testing.assert_equal(run_each(run, {"bad": {"x": -np.ones((1, 3))}, **inputs}, side_by_side=True), expected)


def test_a_fixed_batch_takes_fewer_and_more_rows():
    def run(inputs):
        assert len(inputs["x"]) == 4
        return {"y": inputs["x"] + 1}

    for rows in (1, 4, 9):
        np.testing.assert_equal(with_any_rows(run, 4)({"x": np.arange(rows)})["y"], np.arange(rows) + 1)
