"""Porting and comparing a user's own torch model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.model.source_outputs import TraceModel
from harness.porting.export_tasks import WriteFile
from harness.porting.runtimes import open_tflite
from tests.faults import plant
from tests.frameworks import call_in
from tests.models.test_speed_arms import replayed_on_the_cpu

MODELS = Path(__file__).with_name("user_models.py")


def test_a_long_loop_stays_a_loop_and_its_keras_model_trains_without_twinbench(twinbench):
    ran = twinbench(f"port {MODELS}:long_loop --out out")
    assert ran.status == 0 and "stayed a loop" in ran.out and Path("out/model.tflite").stat().st_size < 100_000
    exec(json.loads(Path("out/port.json").read_text())["python"], {})
    code = """
import sys; sys.modules.update(dict.fromkeys(["torch", "scipy", "harness", "models_tf"]))
import keras, numpy as np, model
loaded, x = keras.saving.load_model("model.keras"), np.ones((3, 1000, 4), "f")
loaded.compile(keras.optimizers.Adam(0.05), "mse")
losses = loaded.fit(x, x, epochs=3, verbose=0).history["loss"]
assert losses[-1] < losses[0] and len(loaded.trainable_weights) == 2
"""
    subprocess.run([sys.executable, "-c", code], cwd="out", check=True)


@pytest.mark.parametrize(
    ("factory", "dynamic", "loops"),
    [
        ("assigning_loop", "batch,time", 1),
        ("cell_loops", "time", 3),
        ("remembering_loop", (), 1),
        ("fixed_count_loop", (), 1),
        ("layer_in_a_loop", (), 1),
        ("scanning_loop", "batch,time", 1),
        ("projected_lstm", "time", 1),
        ("counting_loop", (), 0),
        ("deceptive_loop", (), 0),
    ],
)
def test_loops_are_rolled_where_that_is_right_and_else_the_port_says_so(factory, dynamic, loops):
    report = harness.port(f"{MODELS}:{factory}", dynamic=dynamic, to="keras,tflite" if loops else "keras", out="out")
    assert report["passed"], [file["problem"] for file in report["files"]]
    assert report["loops"] == loops and any("was unrolled" in note for note in report["notes"]) == (not loops)


def test_a_backward_pass_that_is_lost_is_told():
    assert any("Reversal is NOT ported" in note for note in harness.port(f"{MODELS}:own_gradient", to="keras")["notes"])


def keras_facts(path):
    import keras
    import tensorflow as tf

    model = keras.saving.load_model(path)
    with tf.GradientTape() as tape:
        loss = sum(
            tf.reduce_sum(y**2) for y in model([tf.random.normal([3, 4, 20]), *[tf.ones([1, 3, 5])] * 2], training=True)
        )
    return {
        "layers": {layer.name: {"class": type(layer).__name__, **layer.get_config()} for layer in model.layers},
        "modules": {type(each).__module__.partition(".")[0] for each in model.operations},
        "transposes": sum(type(each).__name__ == "Transpose" for each in model.operations),
        "trained": sum(int(np.prod(each.shape)) for each in model.trainable_weights),
        "without_gradient": sum(each is None for each in tape.gradient(loss, model.trainable_weights)),
    }


def test_the_keras_model_is_a_real_one(tmp_path):
    report = harness.port(f"{MODELS}:tagger", to="keras,tflite,onnx,torch", out="out")
    assert report["passed"] and not Path("out/model.py").exists()
    assert (list(report["inputs"]), list(report["outputs"])) == (["signal", "state_0", "state_1"], ["logits", "state"])
    facts = call_in("tf", keras_facts, tmp_path / "out/model.keras")
    layers = facts["layers"]
    assert (facts["modules"], facts["transposes"], facts["without_gradient"]) == ({"keras"}, 1, 0)
    assert facts["trained"] == report["parameters"] - 4 * 5  # Keras's LSTM has one bias
    assert (layers["features_0"]["class"], layers["memory"]["class"], layers["offset"]["trainable"]) == (
        "Conv1D",
        "LSTM",
        True,
    )
    assert (layers["features_1"]["momentum"], layers["features_3"]["rate"], layers["attention"]["dropout"]) == (
        0.7,
        0.25,
        0.125,
    )


def test_quantising_calibrates_on_the_users_arrays():
    draw = np.random.default_rng(0).standard_normal
    np.savez("data.npz", signal=draw((40, 4, 20)), state_0=draw((1, 40, 5)), state_1=draw((1, 40, 5)))
    (file,) = harness.port(f"{MODELS}:tagger", to="tflite", quantize="int8", data="data.npz", out="out")["files"]
    assert file["passed"] and file["error"] < 1e-5 < file["quantised"]["rms_error"] < 0.2
    first = {name: np.float32(x[:1] if name == "signal" else x[:, :1]) for name, x in np.load("data.npz").items()}
    assert open_tflite(Path("out/model.tflite"))(first)["logits"].shape == (1, 4, 3)


def keras_pads_its_own_way(patch, framework, task):
    if framework == "tf" and isinstance(task, WriteFile | TraceModel):
        from models_tf.convert.ops import convolution

        honest = convolution.padded
        patch.setattr(
            convolution, "padded", lambda x, sides: honest(x, {axis: (0, sum(each)) for axis, each in sides.items()})
        )


def test_a_wrong_port_names_its_layer_and_writes_nothing(twinbench, monkeypatch):
    plant(monkeypatch, keras_pads_its_own_way)
    ran = twinbench(f"port {MODELS}:tagger --to keras --out out")
    assert (
        ran.status == 1 and "first layer that differs is features.0" in ran.err and not list(Path("out").glob("model*"))
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (":unsupported", ["i0", "lgamma in the model itself", "bessel = torch", "return bessel +", "@keras_op('i0')"]),
        (":branching", ["torch.export", "if x.sum() > 0"]),
        (":always_dropping", ["training=self.training"]),
        (":only_a_model", ["returned Tagger", "return Tagger()"]),
        (":taggr", ["no function 'taggr'", "tagger"]),
        ("", ["FILE.py:FUNCTION"]),
        (":counting_loop --dynamic time", ["cannot be rolled", "(time + 1)"]),
        (":fixing_the_length --dynamic time", ["fixes the size of time", "int(x.shape[1])"]),
        (":tagger --dynamic depth", ["INPUT:AXIS", "signal"]),
        (":tagger --weights nowhere.pt", ["No such file"]),
        (":tagger --quantize int8", ["--data"]),
    ],
)
def test_what_cannot_be_ported_is_explained(twinbench, arguments, words):
    ran = twinbench(f"port {MODELS}{arguments}")
    assert ran.status == 2 and all(word in ran.err for word in words), ran.err


def test_a_users_model_is_compared_with_its_generated_twin(twinbench):
    ran = twinbench(
        f"compare {MODELS}:tagger --arms tf:graph,torch:eager --loss cross-entropy --batch-size 6 --quick --out out"
    )
    result = json.loads(Path("out/result.json").read_text())
    assert ran.status == 0 and result["parity"]["checked"] == ["tf:graph", "torch:eager"], ran.out + ran.err
    assert "Keras twin was generated" in result["verdicts"]["stock"]["summary"] in ran.out
    assert result["arms"][0]["parameters"] == result["arms"][1]["parameters"]


def convolutions_add_too_much(patch, framework, task):
    if framework == "tf":
        import keras

        honest = keras.layers.Conv1D.call
        patch.setattr(keras.layers.Conv1D, "call", lambda layer, x: honest(layer, x) + 0.1)
    else:
        replayed_on_the_cpu(patch)


def test_parity_names_the_wrong_layer_of_a_generated_twin_and_every_feeding_passes(monkeypatch):
    plant(monkeypatch, convolutions_add_too_much)
    arms = "tf:eager@pipeline=per-item,torch:eager@pipeline=per-item,torch:cudagraph"
    wrong, *right = harness.compare(f"{MODELS}:tagger", arms=arms, settings={"batch_size": 4}, quick=True).arms
    assert wrong.status == "mismatch" and "first layer that differs is features.0" in wrong.reason
    assert [arm.status for arm in right] == ["ok", "ok"], [arm.reason for arm in right]
