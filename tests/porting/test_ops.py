"""Every op over its arguments. The port's own verification judges each output, in Keras and in TFLite."""

from pathlib import Path

import pytest

import harness

MODELS = Path(__file__).with_name("op_models.py")
FREE_AXES = {
    "convolutions_1d": "batch,x:2",
    "convolutions_2d": "",
    "convolutions_3d": "",
    "poolings_1d": "batch,x:2",
    "poolings_2d": "batch,x:2",
    "poolings_3d": "",
    "norms": "x:0,x:2",
    "recurrent": "x:0,x:1",
    "attention": "x:0,x:1",
    "elementwise": "",
    "reductions": "x:2",
    "shapes_and_indexing": "x:0,x:1",
    "scattering": "x:0,x:1",
    "paddings": "x:2",
    "bags_and_packed_sequences": "x:0,x:1",
    "resizing": "",
    "spectra": "x:0,x:2",
    "selections": "x:0,x:1",
    "whole_numbers": "",
}


@pytest.mark.parametrize("family", FREE_AXES)
def test_each_op_ports_with_any_arguments(family):
    report = harness.port(f"{MODELS}:{family}", dynamic=FREE_AXES[family] or ())
    assert report["passed"], [file["problem"] for file in report["files"]]
    assert len(report["verification"]["cases"]) >= 5 and not any("leaves them out" in note for note in report["notes"])
