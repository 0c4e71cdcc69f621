"""Augmentation as a layer: its steps, its modes, its compilers and its files."""

import numpy as np
import pytest

import harness
from harness import Augmentation, InputError
from harness.data import landmarks
from tests.data.samples import POINTS
from tests.frameworks import BOTH, inside, tensor, twins

SERIES = Augmentation(["all"], "abc")


def batch(frames, channels=3):
    return np.random.default_rng(frames).uniform(0.1, 0.9, (4, frames, channels)).astype(np.float32)


def in_training(framework, layer, x, mask=None):
    mask = None if mask is None else tensor(framework, mask)
    named = {"training": True} if framework == "tf" else {}
    return np.asarray(layer(tensor(framework, x), mask=mask, **named))


@inside("torch")
def test_a_compiled_module_counts_its_steps_at_any_length_and_goes_on_after_loading(framework):
    import torch

    layer, augmenter = twins(framework).AugmentationLayer(SERIES, 3), twins(framework).Augmenter(SERIES, 3)
    compiled = torch.compile(layer, fullgraph=True, dynamic=True)
    with torch.compiler.set_stance("default"):
        compiled(torch.tensor(batch(7)))
    for step, frames in enumerate((7, 12), 1):
        x = torch.tensor(batch(frames))
        with torch.compiler.set_stance("fail_on_recompile"):
            torch.testing.assert_close(compiled(x), augmenter(x, step))
    loaded = twins(framework).AugmentationLayer(SERIES, 3)
    loaded.load_state_dict(layer.state_dict())
    assert loaded.eval()(x) is x
    torch.testing.assert_close(loaded.train()(x), augmenter(x, 3))
    assert loaded(x.bfloat16()).dtype == torch.bfloat16


@inside("tf")
def test_a_layer_under_xla_counts_its_steps_at_any_length_and_goes_on_after_loading(framework, tmp_path):
    import keras
    import tensorflow as tf

    model = keras.Sequential([keras.Input((None, 3)), twins(framework).AugmentationLayer(SERIES, 3)])
    augmenter = twins(framework).Augmenter(SERIES, 3)
    free = [tf.TensorSpec((None, None, 3))]
    compiled = tf.function(lambda x: model(x, training=True), input_signature=free, jit_compile=True)
    expected = tf.function(augmenter, jit_compile=True)
    for step, frames in enumerate((7, 7, 12)):
        x = tf.constant(batch(frames))
        np.testing.assert_allclose(compiled(x), expected(x, tf.constant(step)), atol=1e-6)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(x), x)
    np.testing.assert_allclose(loaded(x, training=True), augmenter(x, 3), atol=1e-6)


@inside(*BOTH)
def test_undetected_points_keep_their_mark_and_padding_stays(framework):
    layer = twins(framework).AugmentationLayer(Augmentation(["swap=1", "noise"], landmarks.column_names(POINTS)))
    x, mask = batch(6, 12), np.tile(np.arange(6) < 5, (4, 1))
    for mark in (0, np.nan):
        x[:, 2, 6:9] = mark
        found = in_training(framework, layer, x, mask)
        np.testing.assert_array_equal(found[:, 2, 9:], x[:, 2, 6:9])
        np.testing.assert_array_equal(found[:, 5], x[:, 5])
        np.testing.assert_allclose(found[:, :5, 0], 1 - x[:, :5, 3], atol=0.03)
    with pytest.raises(InputError, match=r"batches of \(batch, time, 3\)"):
        in_training(framework, twins(framework).AugmentationLayer(SERIES), x)


def job(framework):
    train, validation = harness.make_examples(batch(60), 8, targets=0)
    layer = twins(framework).AugmentationLayer(Augmentation(["noise=1"], "abc"))
    if framework == "tf":
        import keras

        model = keras.Sequential([layer, keras.layers.Flatten(), keras.layers.Dense(1)])
    else:
        from torch import nn

        model = nn.Sequential(layer, nn.Flatten(), nn.Linear(24, 1))
    return {"model": model, "data": train, "validation": validation}


@pytest.mark.parametrize("framework", BOTH)
def test_a_port_leaves_the_layer_out_and_a_comparison_asks_to_turn_it_off(framework, tmp_path):
    from tests.comparing.checks import assert_passed, checked

    (tmp_path / "own.py").write_text(
        f"from {__name__} import job as make\ndef job():\n    return make('{framework}')\n"
    )
    report = harness.port("own.py:job", framework=framework, out="ported")
    assert report["passed"] and any("NOT ported: the augmentation in" in note for note in report["notes"])
    with pytest.raises(InputError, match=r"the augmentation in .* --set dropout=false"):
        checked("own.py:job", framework=framework)
    assert_passed(*checked("own.py:job", framework=framework, settings={"dropout": False})[1:])
