"""`import twinbench` in a user's own process, with the models and pipelines that it holds."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
import twinbench
from harness.porting.runtimes import open_tflite
from tests.frameworks import call_in


def run_script(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp(name)
    script = Path(__file__).with_name(f"{name}.py")
    ran = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return folder, json.loads((folder / "returned.json").read_text())


@pytest.fixture(scope="module")
def torch_script(tmp_path_factory):
    return run_script("torch_script", tmp_path_factory)


@pytest.fixture(scope="module")
def keras_script(tmp_path_factory):
    return run_script("keras_script", tmp_path_factory)


def test_twinbench_offers_the_very_objects_that_harness_does():
    assert dir(twinbench) == sorted(harness.__all__)
    assert all(getattr(twinbench, name) is getattr(harness, name) for name in harness.__all__)
    assert not hasattr(twinbench, "workers")


@pytest.mark.parametrize("out", ["from_pair", "from_function"])
def test_a_live_model_is_ported_with_its_current_weights(torch_script, out):
    folder, _ = torch_script
    expected = np.load(folder / "expected.npz")
    found = open_tflite(folder / out / "model.tflite")({"x": expected["x"]})
    np.testing.assert_allclose(found["output"], expected["output"], atol=1e-5)


def test_the_callers_model_is_left_as_it_was_and_the_report_shows_as_a_table(torch_script):
    _, returned = torch_script
    assert returned["still_training"] and returned["report"]["source"]["path"] == "<Net>"
    assert "<table" in returned["html"] and "model.tflite" in returned["html"]


def test_a_live_model_is_compared(torch_script):
    result = torch_script[1]["result"]
    assert result["parity"]["passed"] and result["arms"][0]["status"] == "ok"
    assert result["workload"]["batch_size"] == 5


def test_a_live_loader_is_diagnosed_at_the_scripts_own_line(torch_script):
    places = {finding["check"]: finding["place"] for finding in torch_script[1]["loader"]["findings"]}
    assert "self.generator.random(2)" in places["duplicate-workers"]
    assert not torch_script[1]["right_loader"]["findings"]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("from_cell", ["lgamma", "<cell 7>:3: return super().forward(x).lgamma()"]),
        ("model_alone", ["Net", "(model, example_inputs)"]),
        ("with_lock", ["cannot be handed to a worker", "lock", "Pass a function"]),
    ],
)
def test_what_cannot_be_ported_is_explained(torch_script, case, words):
    message = torch_script[1][case]
    assert all(word in message for word in words), message


def stored_weight(path):
    import torch

    return torch.load(path)["first.weight"].numpy()


def test_a_live_keras_model_moves_its_current_weights_into_torch(keras_script):
    folder, returned = keras_script
    assert returned["report"]["passed"] and not returned["imported_torch"], returned["report"]
    found = call_in("torch", stored_weight, folder / "ported/model.pt")
    np.testing.assert_array_equal(found.T, np.load(folder / "kernel.npy"))


def test_a_live_dataset_is_diagnosed_as_far_as_it_can_be(keras_script):
    document = keras_script[1]["serial"]
    (finding,) = document["findings"]
    assert finding["check"] == "per-example-map" and "tf.sqrt" in finding["place"]
    assert list(document["subjects"][0]["skipped"]) == ["frozen-random"]
