"""On inputs unlike its example, a verified file gives torch's answer or raises an error."""

from pathlib import Path

import numpy as np
import pytest

import harness
from harness.errors import InputError
from harness.model.inputs import attempt
from harness.porting.export_tasks import WriteFile
from harness.porting.runtimes import open_onnx, open_tflite
from tests.faults import plant
from tests.frameworks import call_in

MODELS = Path(__file__).with_name("hard_models.py")


def traps_of(name):
    from tests.porting import hard_models

    return hard_models.traps_of(name)


def keras_answers(path, inputs):
    import keras

    import models_tf.convert.loop_layer  # noqa: F401

    model = keras.saving.load_model(path)
    return [attempt(lambda x: {"output": np.asarray(model(x))}, x) for x in inputs]


@pytest.mark.parametrize(
    ("name", "options", "answered", "guard"),
    [
        ("resetting_loop", {"dynamic": "time"}, 1, "x.shape[1] >= 701"),
        ("padding_branch", {"dynamic": "time", "to": "keras,tflite,onnx"}, 1, "x.shape[1] % 16 == 0"),
        ("long_branch", {"dynamic": "time"}, 1, "x.shape[1] > 500"),
        ("unfilled_pool", {}, 1, "isnan(sum(abs(x))) or (sum(abs(x)) == inf)"),
        ("filled_spectrum", {}, 1, "any(abs(x) == inf)"),
        ("padded_attention", {}, 1, "any(abs(x) > 20000)"),
        ("bags", {}, 1, "an embedding bag's last offset is not its input's length"),
        ("classes", {}, 1, None),
        ("counts", {}, 1, "a number passes 32 bits in scatter_add"),
        ("checked_lengths", {"dynamic": "time"}, 1, "the model's code reads another value from a tensor"),
        ("slices", {"dynamic": "time"}, 5, None),
        ("entropy", {}, 1, None),
        ("filled_pools", {}, 1, None),
        ("hours", {}, 3, None),
        ("hashed_pairs", {}, 1, None),
        ("epsilons", {"quantize": "float16"}, 1, None),
    ],
)
def test_each_file_is_right_or_raises_an_error(tmp_path, name, options, answered, guard):
    report = harness.port(f"{MODELS}:{name}", out="out", **options)
    assert report["passed"], [file["problem"] for file in report["files"]]
    assert guard is None or guard in [each["condition"] for each in report["guards"]], report["guards"]
    inputs, expected = zip(*call_in("torch", traps_of, name), strict=True)
    answers = {"keras": call_in("tf", keras_answers, tmp_path / "out/model.keras", inputs)}
    for file in report["files"][1:]:
        run = (open_tflite if file["format"] == "tflite" else open_onnx)(Path("out", file["name"]))
        answers[file["format"]] = [attempt(run, {"x": x}) for x in inputs]
    for found in answers.values():
        assert [each is not None for each in found] == [number < answered for number in range(len(inputs))]
        for answer, wanted in zip(found[:answered], expected, strict=False):
            np.testing.assert_allclose(answer["output"], wanted, atol=2e-3 if "quantize" in options else 1e-5)


def test_the_output_explains_a_guard_with_the_users_line(twinbench):
    ran = twinbench(f"port {MODELS}:long_branch --dynamic time --to tflite")
    assert "raise an error" in ran.out and "x.shape[1] > 500: a branch" in ran.out and "else 2" in ran.out


def wrong_at_zero(patch, framework, task):
    if isinstance(task, WriteFile):
        from keras import ops

        from models_tf.convert.op_table import OPS, Converter

        patch.setitem(OPS, "log", Converter(lambda b, x: x.with_values(ops.log(ops.maximum(x.keras, 1e-9))), ()))


def test_a_translation_that_is_wrong_only_on_zeros_fails(monkeypatch):
    plant(monkeypatch, wrong_at_zero)
    (file,) = harness.port(f"{MODELS}:epsilons", to="tflite")["files"]
    assert not file["passed"] and file["problem"].startswith("On zeros in x")


def test_a_file_of_fixed_length_refuses_another():
    (file,) = harness.port(f"{MODELS}:slices", to="tflite", out="out")["files"]
    run = open_tflite(Path("out/model.tflite"))
    assert file["other_lengths"] == "refused" and attempt(run, {"x": np.ones((2, 150, 4), np.float32)}) is None
    assert run({"x": np.ones((2, 16, 4), np.float32)})["output"].shape == (2, 3)


def test_a_cache_goes_in_and_comes_out():
    report = harness.port(f"{MODELS}:decoder", dynamic="cache_layers_0_keys:1", out="out")
    assert report["passed"] and list(report["outputs"]) == ["class_logits", "class_cache_layers_0_keys", "length"]
    keys = np.ones((1, 9, 4), np.float32)
    found = open_tflite(Path("out/model.tflite"))({"x": -keys[:, :1], "cache_layers_0_keys": keys})
    assert found["length"] == 10 and found["class_cache_layers_0_keys"][0, :, 0].tolist() == [1] * 9 + [-1]


def test_an_output_that_no_file_can_give_is_refused():
    with pytest.raises(InputError, match="returns ndarray as 1"):
        harness.port(f"{MODELS}:array_output")
