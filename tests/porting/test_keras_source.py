"""Porting and comparing a user's own Keras model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.errors import InputError
from harness.porting.runtimes import open_tflite
from tests.frameworks import call_in

MODELS = Path(__file__).with_name("keras_user_models.py")
OPS = Path(__file__).with_name("keras_op_models.py")


def passing(source, **options):
    report = harness.port(source, **{"out": "out", **options})
    assert report["passed"], [file["problem"] for file in report["files"]]
    return report


def run_alone(code):
    """Run code beside the port's files, where neither twinbench nor Keras can be imported."""
    blocked = "import sys; sys.modules.update(dict.fromkeys(['keras', 'tensorflow', 'harness', 'models_torch']))"
    opening = (
        "import torch; from torch_model import Model; model = Model(); model.load_state_dict(torch.load('model.pt'))"
    )
    subprocess.run([sys.executable, "-c", "\n".join([blocked, opening, code])], cwd="out", check=True)


@pytest.mark.parametrize("family", ["arithmetic", "shapes", "lookups", "images", "graph_loops"])
def test_ops_in_own_code_port_with_free_axes(family):
    report = passing(f"{OPS}:{family}", dynamic="batch" if family == "images" else "batch,time")
    assert not any("only in training" in note for note in report["notes"])


def test_the_torch_twin_is_plain_source_that_trains_what_keras_does():
    report = passing(f"{MODELS}:classifier")
    assert [file["name"] for file in report["files"]] == ["model.tflite", "model.pt"]
    source = Path("out/torch_model.py").read_text()
    for line in ("self.body = nn.Conv2d(4, 4, 3, padding=1, bias=False)", "self.drop = nn.Dropout(0.25)"):
        assert line in source
    assert "self.body_norm = nn.BatchNorm2d(4, eps=0.001)" in source  # Keras's momentum of 0.9 is torch's default
    assert source.count("permute") + source.count("transpose") == 1
    ruff = [sys.executable, "-m", "ruff"]
    subprocess.run([*ruff, "check", "--isolated", "--select=E,F,I,B", "--line-length=120", "out"], check=True)
    subprocess.run([*ruff, "format", "--isolated", "--check", "--line-length=120", "out"], check=True)
    run_alone("""
before = {name: value.clone() for name, value in model.state_dict().items()}
model.train()(image=torch.randn(5, 14, 11, 3)).square().sum().backward()
torch.optim.SGD(model.parameters(), 0.1).step()
changed = {name.split(".")[0] for name, value in model.state_dict().items() if not torch.equal(value, before[name])}
assert changed == {"body", "body_norm", "gate", "head"}, changed
""")


def test_torchs_own_exporter_writes_onnx_at_the_first_attempt():
    assert "batch" in passing(f"{MODELS}:classifier", to="onnx", onnx_exporter="torch")["axes"]


def test_a_long_python_loop_stays_a_loop_in_every_file():
    report = passing(f"{MODELS}:long_loop", to="tflite,onnx,torch")
    assert report["loops"] == 1 and all(file["bytes"] < 100_000 for file in report["files"])
    assert any("NaN" in title for title in report["verification"]["cases"])
    source = Path("out/torch_model.py").read_text()
    assert "for frame in x.unbind(1):" in source and source.count("self.mix(") == 1


def test_a_step_that_changes_later_is_refused_by_the_torch_source_too():
    report = passing(f"{MODELS}:resetting_loop", dynamic="time")
    assert [guard["condition"] for guard in report["guards"]] == ["x.shape[1] >= 61"]
    run_alone("""
model(torch.zeros(1, 60, 2))
try:
    model(torch.zeros(1, 61, 2))
except ValueError as error:
    assert "state * 0.0" in str(error)
else:
    raise AssertionError
""")


def test_a_cell_that_is_also_in_a_layer_is_one_module_and_a_batch_read_as_a_number_is_freed():
    assert "batch" in passing(f"{MODELS}:forecaster")["axes"]
    run_alone("assert model(torch.zeros(50, 5, 2)).shape == (100, 12) and len(list(model.children())) == 2")


def test_all_that_cannot_be_captured_is_listed_with_its_line(twinbench):
    ran = twinbench(f"port {MODELS}:unportable --out out")
    assert ran.status == 2 and not Path("out/port.json").exists()
    for text in ("3 op(s)", "special = tf.math.lgamma", "unique, _ = tf.unique", "whose end is not a count"):
        assert text in ran.err


def test_a_stateful_layer_is_refused_with_the_cure():
    with pytest.raises(InputError, match="take the state as an input"):
        harness.port(f"{MODELS}:stateful")


def test_what_only_training_does_is_told_and_stops_a_comparison():
    notes = " ".join(passing(f"{MODELS}:noisy_in_training", to="torch")["notes"])
    assert "if training:" in notes and ", noise." in notes and "regularisers" in notes
    with pytest.raises(InputError, match="would not do the same work"):
        harness.compare(f"{MODELS}:noisy_in_training")


@pytest.mark.parametrize("factory", ["awkward_names", "mixed_precision"])
def test_names_that_python_does_not_take_and_mixed_precision_port(factory):
    passing(f"{MODELS}:{factory}", to="torch")


@pytest.mark.parametrize(
    ("factory", "arms"),
    [("classifier", "tf:fit,torch:eager"), ("tagger", "tf:graph,torch:eager"), ("python_loop", "tf:graph,tf:rolled")],
)
def test_a_keras_model_and_its_twin_pass_parity(factory, arms):
    result = harness.compare(f"{MODELS}:{factory}", arms=arms, quick=True, budget=1, threads=1, out="out")
    assert [(arm.status, arm.parity.passed) for arm in result.arms] == [("ok", True)] * 2


def test_only_a_python_loop_has_the_rolled_arm():
    result = harness.compare(f"{MODELS}:mixed_precision", arms="tf:rolled", quick=True, out="out")
    assert "Only a Keras model with a Python loop" in result.arms[0].reason


def save_models(folder):
    """Save models in each way, and return what the first gives for the data."""
    import keras
    from keras import layers

    from tests.porting.keras_user_models import Jitter

    parts = [layers.Normalization(), layers.Conv1D(8, 3, activation="relu"), layers.LSTM(24), layers.Dense(2)]
    model = keras.Sequential([keras.Input((6, 3), name="window"), *parts])
    rows = np.random.default_rng(0).normal(5, 2, (120, 3)).astype(np.float32)
    parts[0].adapt(rows.reshape(-1, 6, 3))
    np.savetxt(folder / "rows.csv", rows, delimiter=",")
    for name in ("windows.keras", "windows.h5", "windows.weights.h5"):
        (model.save_weights if "weights" in name else model.save)(folder / name)
    others = {
        "tokens": [keras.Input((None,)), layers.Embedding(50, 3, mask_zero=True), layers.GRU(2)],
        "lambda": [keras.Input((3,)), layers.Lambda(lambda x: x * 2), layers.Dense(2)],
        "custom": [keras.Input((3,)), Jitter(), layers.Dense(2)],
    }
    for name, parts in others.items():
        keras.Sequential(parts).save(folder / f"{name}.keras")
    (folder / "damaged.keras").write_bytes((folder / "windows.keras").read_bytes()[:500])
    return rows[None, :6], np.asarray(model(rows[None, :6]))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, *call_in("tf", save_models, folder)


@pytest.mark.parametrize("name", ["windows.keras", "windows.h5"])
def test_a_saved_model_ports_with_its_weights(saved, name):
    folder, window, expected = saved
    passing(folder / name, to="tflite")
    np.testing.assert_allclose(open_tflite(Path("out/model.tflite"))({"window": window})["output"], expected, atol=1e-5)


@pytest.mark.parametrize("mode", ["float16", "dynamic", "int8"])
def test_each_quantisation_works_on_a_table_of_data(saved, mode):
    report = passing(saved[0] / "windows.keras", to="tflite", quantize=mode, data=saved[0] / "rows.csv")
    assert 0 < report["files"][0]["quantised"]["rms_error"] < 0.1
    assert "your data, part 1" in report["verification"]["cases"]


def test_an_open_axis_of_a_saved_model_stays_free_and_floats_into_an_embedding_are_tokens(saved, twinbench):
    assert twinbench("port", saved[0] / "tokens.keras", "--out", "out").status == 0
    assert json.loads(Path("out/port.json").read_text())["files"][0]["free_axes"] == ["time"]
    run_alone("assert model(torch.tensor([[49.0, 0.0, 3.0]])).shape == (1, 2)")


def test_a_lambda_is_loaded_only_if_that_is_allowed(saved):
    with pytest.raises(InputError, match="--allow-pickle"):
        harness.port(saved[0] / "lambda.keras")
    passing(saved[0] / "lambda.keras", to="torch", allow_pickle=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("custom.keras", "custom_objects={'Jitter': Jitter}"),
        ("damaged.keras", "is damaged"),
        ("windows.weights.h5", "holds only weights"),
        ("missing.keras", "No such file"),
    ],
)
def test_a_file_that_cannot_be_ported_names_the_cure(saved, twinbench, name, message):
    ran = twinbench("port", saved[0] / name)
    assert ran.status == 2 and message in ran.err and "Traceback" not in ran.err


def round_trip(factory, folder):
    from benchmarks.round_trip import round_trip_error

    return round_trip_error(factory, folder)


def test_torch_to_keras_to_torch_gives_the_first_outputs(tmp_path):
    factory = f"{MODELS.with_name('user_models.py')}:cell_loops"
    assert call_in("torch", round_trip, factory, tmp_path) < 1e-5


def test_torch_source_that_fails_in_float32_is_written_again_in_float64(monkeypatch):
    monkeypatch.setattr("harness.porting.verification._is_wrong_on_ordinary_inputs", lambda cases, answers: True)
    report = passing(f"{OPS}:graph_loops", to="torch")
    assert any("computes in float64" in note for note in report["notes"])
    assert "self.double()" in Path("out/torch_model.py").read_text()
