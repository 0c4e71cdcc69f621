"""Checkpoints as people save them, and weights moved into a hand-written model."""

import argparse
import copy
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.errors import InputError
from tests.frameworks import call_in, inside

HAND_WRITTEN = Path(__file__).with_name("hand_written.py")
USER_MODELS = Path(__file__).with_name("user_models.py")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def models():
    from torch import nn

    return [nn.Sequential(nn.Linear(2, 3), nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 1))) for _ in range(2)]


def renamed(state, change):
    return {change(name): tensor for name, tensor in state.items()}


@inside("torch")
def test_checkpoints_load_however_they_were_saved(framework, tmp_path):
    import safetensors.torch
    import torch

    from models_torch.convert.checkpoint_loader import load_weights

    trained, blank = models()
    state, path = trained.half().float().state_dict(), tmp_path / "checkpoint.bin"
    styles = [
        state,
        renamed(state, "module._orig_mod.{}".format),
        renamed(state, lambda name: name.replace("1.", "1._orig_mod.module.", 1)),
        {
            "epoch": 3,
            "state_dict": renamed(state, "net.{}".format) | {"loss.weight": torch.ones(2)},
            "optimizer_states": [{}],
        },
        {"model": renamed(state, "module.{}".format), "copy": state},
        {name: tensor.half() for name, tensor in state.items() if "num_batches" not in name},
    ]
    for save, content in [*((torch.save, style) for style in styles), (safetensors.torch.save_file, styles[1])]:
        save(content, path)
        load_weights(model := copy.deepcopy(blank), path, None, False)
        torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    torch.save({"model": blank.state_dict(), "ema": state}, path)
    load_weights(blank, path, "ema", False)
    torch.testing.assert_close(blank.state_dict(), state)


@inside("torch")
def test_a_checkpoint_that_does_not_fit_is_refused_and_never_run(framework, tmp_path):
    import torch

    from models_torch.convert.checkpoint_loader import load_weights

    trained, blank = models()
    state, path, sprung = trained.state_dict(), tmp_path / "checkpoint.pt", tmp_path / "sprung"
    refused = {
        "lacks 1 of the model's tensors: 1.1.bias": {
            name: tensor for name, tensor in state.items() if name != "1.1.bias"
        },
        r"0.weight has the shape \(2, 3\)": state | {"0.weight": torch.ones(2, 3)},
        "NaN or infinity in 0.bias": state | {"0.bias": torch.full([3], torch.nan)},
        "--weights-key": {"model": state, "ema": blank.state_dict()},
        "none of the model's tensors": {"other": torch.ones(1)},
        "argparse.Namespace.*--allow-pickle": {"model": state, "options": argparse.Namespace(), "trap": Trap(sprung)},
    }
    for words, content in refused.items():
        torch.save(content, path)
        with pytest.raises(InputError, match=words):
            load_weights(copy.deepcopy(blank), path, None, False)
    assert not sprung.exists()
    load_weights(blank, path, None, True)
    assert sprung.exists() and torch.equal(blank[0].weight, trained[0].weight)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(InputError, match="damaged"):
        load_weights(blank, path, None, False)


def test_weights_move_into_a_hand_written_model_and_back(twinbench, tmp_path):
    ran = twinbench(f"port {HAND_WRITTEN}:in_torch --into {HAND_WRITTEN}:in_keras --out {tmp_path}/keras")
    assert ran.status == 0 and "flatten order differs before flat" in ran.out, ran.err
    back = harness.port(
        f"{HAND_WRITTEN}:in_keras", weights=tmp_path / "keras/model.keras", into=f"{HAND_WRITTEN}:in_torch"
    )
    assert back["passed"] and [file["name"] for file in back["files"]] == ["model.pt"]
    assert len(back["layers"]) == 10 and max(layer["error"] for layer in back["layers"]) < 1e-5


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("keras_epsilon", ["differs is norm", "epsilon: 0.001 here, and 1e-05"]),
        ("keras_padding", ["differs is stem", "padding: [[0, 1], [0, 1]] here"]),
        ("keras_activation", ["activations", "relu"]),
        ("keras_wider", ["do not match", "3x3x2x5"]),
    ],
)
def test_the_first_layer_that_differs_is_named_with_its_reason(twinbench, target, words):
    ran = twinbench(f"port {HAND_WRITTEN}:in_torch --into {HAND_WRITTEN}:{target} --out out")
    assert ran.status == 1 and all(word in ran.err for word in words), ran.err
    assert not list(Path("out").glob("model*"))


@pytest.mark.parametrize(("pair", "words"), [("tokens", "On zeros in x"), ("strided", "On time 18")])
def test_two_models_that_agree_only_on_inputs_like_the_example_are_refused(twinbench, pair, words):
    ran = twinbench(f"port {HAND_WRITTEN}:{pair}_in_torch --into {HAND_WRITTEN}:{pair}_in_keras --out out")
    assert ran.status == 1 and words in ran.err and not list(Path("out").glob("model*")), ran.err


@pytest.mark.parametrize(("source", "target"), [("torch", "keras"), ("keras", "torch")])
def test_buffers_move_too(source, target):
    report = harness.port(f"{HAND_WRITTEN}:scaled_in_{source}", into=f"{HAND_WRITTEN}:scaled_in_{target}")
    assert report["passed"] and [layer["kind"] for layer in report["layers"]].count("buffer") == 3, report["problem"]


def train_further(folder, inputs):
    import keras

    model = keras.saving.load_model(folder / "model.keras")
    before = np.asarray(model(inputs)[0])
    model.compile(keras.optimizers.Adam(0.05), "mse")
    model.fit(inputs, [np.ones(each.shape) for each in model(inputs)], epochs=3, verbose=0)
    model.save(folder / "trained.keras")
    return before, np.asarray(model(inputs)[0])


def run_with_weights(path, inputs):
    import torch

    from tests.porting.user_models import Tagger

    model = Tagger().eval()
    model.load_state_dict(torch.load(path))
    signal, *state = map(torch.tensor, inputs)
    return model(signal, state)["logits"].detach().numpy()


def test_a_ported_model_is_trained_further_and_its_weights_move_back(twinbench, tmp_path):
    harness.port(f"{USER_MODELS}:tagger", to="keras", out="ported")
    inputs = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in [(1, 4, 20), *[(1, 1, 5)] * 2]]
    before, after = call_in("tf", train_further, tmp_path / "ported", inputs)
    ran = twinbench(f"port ported/trained.keras --into {USER_MODELS}:tagger --out back")
    assert ran.status == 0 and np.abs(after - before).max() > 0.1, ran.err
    np.testing.assert_allclose(call_in("torch", run_with_weights, tmp_path / "back/model.pt", inputs), after, atol=1e-5)
    other = twinbench(f"port ported/trained.keras --into {HAND_WRITTEN}:strided_in_torch")
    assert other.status == 2 and "has no layer 0" in other.err, other.err
