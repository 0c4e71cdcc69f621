"""Files for a device: integers throughout, an error that is measured on unseen data, and streams."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.model.source import Interface, UserData
from harness.porting.quantising.errors import Reference
from harness.porting.quantising.examples import split_examples
from harness.porting.quantising.request import Quantising
from harness.porting.runtimes import open_tflite
from harness.porting.tflite_tasks import has_micro
from tests.porting.checkpoints import checkpoint

MODELS, STREAMS = (Path(__file__).with_name(name) for name in ("device_models.py", "stream_models.py"))


def passing(source, **options):
    report = harness.port(source, **{"to": "tflite", "out": "out", **options})
    assert report["passed"], [file["problem"] for file in report["files"]]
    return report


def snippet_result(report):
    Path("snippet.py").write_text(report["python"])
    return runpy.run_path("snippet.py")["output"]


def test_a_job_becomes_integers_throughout_and_is_measured_by_its_own_loss(twinbench):
    ran = twinbench("port --to tflite --quantize int8-full --out out", f"{MODELS}:classifier_job")
    report = json.loads(Path("out/port.json").read_text())
    (file,) = report["files"]
    quantised = file["quantised"]
    assert file["ops"]["float_tensors"] == 0 and not quantised["float_layers"]
    assert {name: each["dtype"] for name, each in quantised["scales"].items()} == {"input": "int8", "output": "int8"}
    assert (quantised["calibration_examples"], quantised["examples"]) == (288, 288)  # half of its whole batches each
    assert 0 < quantised["rms_error"] < 0.05 and quantised["outputs"]["output"]["agreement"] > 0.95
    accuracy, loss = quantised["accuracy"], quantised["cost"]
    assert accuracy["before"] > 0.8 and accuracy["after"] == pytest.approx(accuracy["before"], abs=0.03)
    assert loss["measure"] == "loss (cross_entropy)" and 0 < abs(loss["after"] - loss["before"]) < 0.02
    assert {"0", "5"} <= {each["layer"] for each in quantised["costly_layers"]}
    expected = open_tflite(Path("out/model.tflite"))({"input": np.zeros((1, 4, 12), np.float32)})["output"]
    np.testing.assert_allclose(snippet_result(report), expected, rtol=1e-6)
    assert "no float tensor" in ran.out and "XNNPACK takes" in ran.out and "none of them among the 288" in ran.out
    if has_micro():
        assert file["micro"]["runs"] and 1000 < file["micro"]["arena_bytes"] < 20_000


def test_a_small_channel_is_not_hidden_and_max_error_spares_the_line_that_loses_it():
    images = np.random.default_rng(0).standard_normal((60, 8, 12, 3), np.float32)
    np.savez("images.npz", image=images)
    options = {"quantize": "int8-full", "data": "images.npz", "channels_last": True, "overwrite": True}
    report = passing(f"{MODELS}:detector", **options)
    assert (report["inputs"]["image"]["shape"], report["outputs"]["output"]["shape"]) == ((1, 8, 12, 3), (1, 4, 6, 5))
    assert "TRANSPOSE" not in report["files"][0]["ops"]["counts"]
    error = report["files"][0]["quantised"]["outputs"]["output"]
    assert error["error"] < 0.02 and error["worst_channel"] == "[:, :, :, 4]" and error["worst_channel_error"] > 1

    quantised = passing(f"{MODELS}:detector", max_error="10%", **options)["files"][0]["quantised"]
    joining = next(at for at, line in enumerate(MODELS.read_text().splitlines(), 1) if "torch.cat" in line)
    assert quantised["spared_layers"] == [f"model:{joining}"] and list(quantised["scales"]) == ["image"]
    assert quantised["outputs"]["output"]["worst_channel_error"] <= 0.1


def test_without_data_the_error_is_said_to_be_unknown(twinbench):
    ran = twinbench("port --to tflite --quantize float16 --keep-float sc* --out out", f"{MODELS}:detector")
    quantised = json.loads(Path("out/port.json").read_text())["files"][0]["quantised"]
    assert quantised["measured_on"] is None and quantised["spared_layers"] == ["scores"]
    assert "NOT known" in ran.out and "not known, float16" in ran.out


def test_a_quantised_stream_keeps_its_state_in_integers_and_so_does_a_loop():
    np.savez("windows.npz", x=np.random.default_rng(0).standard_normal((40, 16, 4), np.float32))
    report = passing(f"{STREAMS}:tagger", stream=True, quantize="int16x8", data="windows.npz", dynamic="time")
    whole, stream = report["files"]
    assert "WHILE" in whole["ops"]["counts"] and whole["ops"]["float_tensors"] == stream["ops"]["float_tensors"] == 0
    assert max(file["quantised"]["rms_error"] for file in report["files"]) < 0.01
    scales = stream["quantised"]["scales"]
    assert stream["stream"]["states"] == {"state_conv": "next_state_conv", "state_rnn": "next_state_rnn"}
    assert all(scales[state] == scales[after] for state, after in stream["stream"]["states"].items())
    expected = open_tflite(Path("out/model.tflite"))({"x": np.zeros((2, 100, 4), np.float32)})["output"]
    np.testing.assert_allclose(snippet_result(report), expected[:1, -1:], atol=0.005)


def test_the_codecs_own_stream_is_quantised_and_its_snippet_runs(tmp_path):
    checkpoint(tmp_path, "frae", channels=3)
    report = passing(tmp_path, stream=True, quantize="int16x8")
    assert [file["ops"]["float_tensors"] for file in report["files"]] == [0, 0]
    assert np.isfinite(snippet_result(report)).all()


def interface_of(**example):
    return Interface("torch", example, example, {"batch": [(name, 0) for name in example]}, {}, 0, 0.0, "tf")


@pytest.mark.parametrize(("count", "batch"), [(2, 1), (3, 2), (9, 4), (100, 1), (101, 8), (5000, 3)])
def test_calibration_sees_no_example_that_is_measured(count, batch):
    x = np.arange(count, dtype=np.float32)[:, None, None]
    examples = split_examples(UserData("", {"x": x, "y": -x}), interface_of(x=x[:1].repeat(batch, 0)))
    seen, unseen = ({*np.ravel([each["x"] for each in part])} for part in (examples.calibration, examples.held_out))
    assert seen and unseen and seen.isdisjoint(unseen)
    assert (len(seen), len(unseen)) == (examples.calibration_count, examples.held_out_count)
    for inputs, targets in zip(examples.held_out, examples.targets, strict=True):
        assert inputs["x"].shape == (batch, 1, 1) and (targets == -inputs["x"]).all()
    assert count < 100 or min(max(seen), max(unseen)) > 0.8 * count  # both reach the last class of sorted data


def test_the_rows_of_a_model_without_a_batch_stay_in_their_order():
    rows = np.arange(52, dtype=np.float32)[:, None]
    examples = split_examples(UserData("", {"rows": rows}), interface_of(x=rows[:10]))
    pieces = [each["x"][:, 0] for each in (*examples.calibration, *examples.held_out)]
    assert sorted(piece[0] for piece in pieces) == [0, 10, 20, 30, 40] and (np.diff(pieces) == 1).all()
    assert len(examples.held_out) == 2


def test_a_channels_error_is_a_share_of_its_own_spread():
    signs = np.resize([1.0, -1.0], 8)[:, None]
    expected = signs * [100, 0.1, 0, 0] + [0, 50, 7, 0]  # a wide one, one with an offset, a constant and a dead one
    reference = Reference([{"y": expected, "n": np.arange(8)}], {"y": [0], "n": [0]}, {})
    errors = reference.output_errors([{"y": expected + 0.02, "n": np.arange(8).clip(max=5)}])
    assert errors["y"]["worst_channel"] == "[:, 1]" and errors["y"]["worst_channel_error"] == pytest.approx(0.2)
    assert errors["y"]["error"] < 0.001 and errors["n"]["error"] == 0.25


def test_a_pattern_names_a_layer_and_all_inside_it():
    layers = ["blocks.1.conv", "blocks.1:12", "blocks.10.conv", "head"]
    assert Quantising.checked("INT8", ["blocks.1"], None).spared(layers) == layers[:2]
    assert Quantising.checked("int8", ["*.conv", "head"], None).spared(layers) == [layers[0], *layers[2:]]
    with pytest.raises(harness.InputError, match=r"names no layer .* Choose from: blocks\.1\.conv, .*head"):
        Quantising.checked("int8", ["norm"], None).spared(layers)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--keep-float head", "Name its mode too"),
        ("--quantize int8 --max-error 5", "between 0 and 1"),
        ("--quantize int8 --max-error much", "between 0 and 1"),
        ("--quantize float16 --max-error 5%", "pass --data"),
        ("--quantize int8-full", "pass --data"),
        ("--stream --to keras", "TFLite and ONNX"),
        ("--chunk 0", "1 or more"),
        ("--channels-last", "needs an input of (batch, channels, height, width)"),
    ],
)
def test_a_bad_option_is_refused_with_its_cure(twinbench, options, message):
    ran = twinbench(f"port {options}", f"{STREAMS}:tagger")
    assert ran.status == 2 and message in " ".join(ran.err.split())
