"""A trained workload and a user's own model get the same from each option of a port."""

from pathlib import Path

import numpy as np
import pytest

import harness
from harness.porting.export_tasks import WriteFile, WriteTraced
from tests.faults import plant
from tests.porting.checkpoints import checkpoint

TAGGER = f"{Path(__file__).parents[2]}/examples/torch_models.py:tagger"


@pytest.fixture(params=["checkpoint", "factory"])
def source(request, tmp_path):
    """Either takes series of eight channels."""
    if request.param == "factory":
        return TAGGER
    checkpoint(tmp_path, "lstm-ae", channels=8, cell="gru")
    return tmp_path


@pytest.mark.parametrize("mode", ["float16", "int8"])
def test_a_table_of_the_users_is_verified_and_calibrated_on(source, mode):
    known = harness.Scaling((100.0 * np.arange(8) - 50).tolist(), (2.0 ** np.arange(8)).tolist())
    rows = np.random.default_rng(0).standard_normal((400, 8))
    np.savetxt("rows.csv", rows if source == TAGGER else known.invert(rows), delimiter=",")
    report = harness.port(source, to="tflite", data="rows.csv", quantize=mode)
    (file,) = report["files"]
    assert report["passed"] and report["verification"]["inputs"] == "rows.csv"
    assert any(title.startswith("your") for title in report["verification"]["cases"])
    assert file["quantised"]["mode"] == mode and file["error"] < 1e-5 < file["quantised"]["rms_error"] < 0.2


@pytest.mark.parametrize("exporter", ["tf", "torch"])
def test_either_framework_writes_onnx(source, exporter):
    report = harness.port(source, to="onnx", onnx_exporter=exporter, dynamic="batch" if source == TAGGER else ())
    assert report["passed"] and report["onnx_exporter"] == exporter, report["files"]
    assert "batch" in report["files"][0]["free_axes"]


def biased_dense_layers(patch, framework, task):
    if isinstance(task, WriteFile | WriteTraced):
        import keras

        honest = keras.layers.Dense.call
        patch.setattr(keras.layers.Dense, "call", lambda layer, inputs, training=None: honest(layer, inputs) + 0.01)


def test_a_converted_file_is_traced_to_its_first_wrong_layer(source, monkeypatch):
    plant(monkeypatch, biased_dense_layers)
    report = harness.port(source, to="tflite,onnx", onnx_exporter="tf")
    assert [(file["passed"], file["first_wrong_layer"]) for file in report["files"]] == [(False, "head")] * 2
