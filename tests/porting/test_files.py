"""Every model in every format."""

import pytest

import harness
from harness.porting import runtimes
from harness.porting.export_tasks import WriteFile, WriteTraced
from harness.porting.targets import Format
from tests.faults import plant
from tests.porting.checkpoints import checkpoint


@pytest.fixture
def port(tmp_path, monkeypatch):
    def run(fault=None, **options):
        if fault:
            plant(monkeypatch, fault)
        return harness.port(options.pop("source", tmp_path), **{"out": tmp_path / "out", "overwrite": True, **options})

    return run


def assert_passed(report):
    assert report["passed"], [(file["name"], file["problem"]) for file in report["files"]]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("frae", {"history": 2, "hidden": 5, "channels": 3, "codebook_size": 7}),
        ("frae", {"encoder": "search", "history": 2, "adaptive_gain": True, "channels": 3, "codebook_size": 7}),
        ("lstm-ae", {}),
        ("lstm-ae", {"cell": "gru"}),
        ("landmarks", {}),
        ("landmarks", {"loss": "ctc"}),
        ("siamese", {}),
    ],
)
def test_every_model_ports_to_every_format_and_back(port, tmp_path, name, changes):
    original = checkpoint(tmp_path, name, **changes)
    report = port()
    assert_passed(report)
    assert {"model.keras", "model.tflite", "model.onnx", "model.pt"} <= {file["name"] for file in report["files"]}
    assert {file["other_lengths"] == "any" for file in report["files"]} == {name != "siamese"}
    assert (tmp_path / "out/model.py").exists() == (name == "frae")
    for source, formats in (("model.keras", "onnx"), ("model.pt", "torch")):
        back = port(source=tmp_path / "out" / source, to=formats, out=tmp_path / "back")
        assert_passed(back)
        assert back["source"]["weights_sha256"] == original.weights_sha256()
        assert back["preprocessing"] == report["preprocessing"]


def test_file_size_does_not_depend_on_the_sequence_length(port, tmp_path):
    sizes = []
    for window in (5, 500):
        checkpoint(tmp_path, "frae", "tf:graph", window=window, hidden="")
        sizes.append([file["bytes"] for file in port(to="tflite,onnx")["files"]])
    assert sizes[1] == pytest.approx(sizes[0], rel=0.2)  # the model's name holds the window


@pytest.mark.parametrize(
    ("name", "changes", "mode", "shrinks"),
    [
        ("frae", {"channels": 3}, "int8", False),
        ("lstm-ae", {"units": 48}, "dynamic", True),
        ("landmarks", {"width": 64}, "int8", True),
        ("siamese", {"vocabulary": 9000}, "float16", True),
    ],
)
def test_quantising_reports_its_cost(port, tmp_path, name, changes, mode, shrinks):
    checkpoint(tmp_path, name, **changes)
    report = port(to="tflite", quantize=mode)
    assert_passed(report)
    for file in report["files"]:
        quantised = file["quantised"]
        assert file["error"] < 1e-5 < quantised["rms_error"] < 0.2
        assert quantised["cost"]["after"] == pytest.approx(quantised["cost"]["before"], rel=0.1, abs=0.2)
        assert file["bytes"] == (tmp_path / "out" / file["name"]).stat().st_size
        assert not shrinks or file["bytes"] < 0.75 * quantised["float32_bytes"]


def transposed_weight(patch, framework, task):
    if isinstance(task, WriteFile | WriteTraced):
        layer_map = __import__(f"models_{framework}.layer_map", fromlist=["write"])
        honest = layer_map.write
        patch.setattr(
            layer_map,
            "write",
            lambda slots, tensors: honest(slots, tensors | {"encoder_1.kernel": tensors["encoder_1.kernel"].T}),
        )


def wrong_last_bias(patch, framework, task):
    if isinstance(task, WriteFile | WriteTraced):
        from models_tf import layer_map

        honest = layer_map.write
        patch.setattr(
            layer_map,
            "write",
            lambda slots, tensors: honest(slots, tensors | {"decoder_2.bias": tensors["decoder_2.bias"] + 1e-4}),
        )


@pytest.mark.parametrize(
    ("fault", "formats", "layer"),
    [(transposed_weight, "keras,tflite,onnx,torch", "encoder_1"), (wrong_last_bias, "tflite,onnx", "decoder_2")],
)
def test_a_wrong_layer_is_named_and_no_file_is_left(port, tmp_path, fault, formats, layer):
    checkpoint(tmp_path, "frae", "tf:graph" if fault is wrong_last_bias else "torch:eager")
    report = port(fault, to=formats)
    assert not any(file["passed"] for file in report["files"])
    assert {file["first_wrong_layer"] for file in report["files"] if file["part"] == "model"} == {layer}
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["workers.log"]


def misbehaving(patch, change):
    def open_tflite(path):
        honest, calls = runtimes.open_tflite(path), iter(range(10**6))
        return lambda inputs: change(honest, inputs["x"], next(calls))

    patch.setitem(runtimes.RUNTIMES, Format.TFLITE, open_tflite)


def keeps_state(patch, framework, task):
    misbehaving(patch, lambda run, x, call: {name: value + 0.1 * bool(call) for name, value in run({"x": x}).items()})


def keeps_its_length(patch, framework, task):
    misbehaving(patch, lambda run, x, call: run({"x": x[:, :5]}))


@pytest.mark.parametrize(
    ("fault", "words"),
    [(keeps_state, "On a batch of random examples"), (keeps_its_length, "On time 10, output has the shape")],
)
def test_faults_that_one_call_would_not_show(port, tmp_path, fault, words):
    checkpoint(tmp_path, "lstm-ae")
    (file,) = port(fault, to="tflite")["files"]
    assert not file["passed"] and words in file["problem"]
