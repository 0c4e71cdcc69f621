"""Checkpoints as people save them, and weights moved into a hand-written model."""

import argparse
import copy
from pathlib import Path

import pytest

import harness
from harness.errors import InputError
from tests.frameworks import inside

HAND_WRITTEN = Path(__file__).with_name("hand_written.py")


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
