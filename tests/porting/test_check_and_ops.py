"""Verifying a file from another converter, and a user's own Keras forms."""

from pathlib import Path

import numpy as np
import pytest

import harness
from tests.frameworks import call_in

EXAMPLES = Path(__file__).parents[2] / "examples"
MODELS = Path(__file__).with_name("hard_models.py")
GATED = f"{EXAMPLES}/torch_models.py:gated"


def export_with_torch(name, path):
    """The old exporter records one run, and so freezes each branch."""
    import torch

    from tests.porting import hard_models

    torch.manual_seed(0)
    model, example = getattr(hard_models, name)()
    torch.onnx.export(model, tuple(example), path, input_names=["in"], dynamic_axes={"in": {1: "t"}}, dynamo=False)


@pytest.mark.parametrize(("name", "problem"), [("slices", None), ("long_branch", "On time 501, output differs")])
def test_an_onnx_file_is_held_to_the_source_at_the_lengths_that_it_claims(tmp_path, name, problem):
    call_in("torch", export_with_torch, name, tmp_path / "theirs.onnx")
    report = harness.port(f"{MODELS}:{name}", check="theirs.onnx", out="out")
    (file,) = report["files"]
    assert file["free_axes"] == ["time"] and report["passed"] == (problem is None), file["problem"]
    assert problem is None or file["problem"].startswith(problem)
    assert {path.name for path in Path("out").iterdir()} == {"workers.log", *([] if problem else ["port.json"])}


def pool_parameters():
    import torch

    from tests.porting import hard_models

    torch.manual_seed(0)
    return [each.detach().numpy() for each in hard_models.filled_pools()[0].parameters()]


def convert_without_signature(weight, bias, path):
    """It takes channels last, and pools as if no value were ever missing."""
    import tensorflow as tf

    def run(x):
        pooled = tf.nn.avg_pool1d(x, 2, 2, "VALID") + tf.nn.max_pool1d(x, 2, 2, "VALID") + tf.exp(x)[:, :4]
        return tf.transpose(pooled, [0, 2, 1]) @ weight.T + bias

    function = tf.function(run).get_concrete_function(tf.TensorSpec([1, 8, 3]))
    path.write_bytes(tf.lite.TFLiteConverter.from_concrete_functions([function]).convert())


def test_a_tflite_file_in_another_layout_fails_on_a_hard_input(twinbench, tmp_path):
    call_in("tf", convert_without_signature, *call_in("torch", pool_parameters), tmp_path / "theirs.tflite")
    ran = twinbench(f"port {MODELS}:filled_pools --check theirs.tflite")
    assert ran.status == 1 and "axes in another order" in ran.out and "NaN or infinite" in ran.err, ran.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--check model.pt", "takes a .tflite or an .onnx"),
        ("--check nowhere.onnx", "No such file"),
        ("--check damaged.tflite", "does not open"),
        ("--check damaged.tflite --to keras", "--to does not go with --check"),
        ("--ops nowhere.py", "No such Python file"),
        ("--ops empty.py", "has no Keras form"),
    ],
)
def test_bad_files_are_explained(twinbench, arguments, words):
    Path("damaged.tflite").write_bytes(np.random.default_rng(0).bytes(100))
    Path("empty.py").touch()
    ran = twinbench(f"port {MODELS}:entropy {arguments}")
    assert ran.status == 2 and words in ran.err, ran.err


def test_a_users_forms_are_used_and_verified():
    report = harness.port(GATED, ops=EXAMPLES / "keras_forms.py", dynamic="batch,time")
    assert report["passed"] and not any("leaves them out" in note for note in report["notes"]), report["files"]
    Path("wrong.py").write_text((EXAMPLES / "keras_forms.py").read_text().replace(" * self.gain", ""))
    (file,) = harness.port(GATED, ops="wrong.py", to="keras")["files"]
    assert not file["passed"] and file["first_wrong_layer"] == "gate"
