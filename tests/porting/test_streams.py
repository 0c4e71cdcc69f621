"""`--stream`. The port's own verification holds each stream to the whole sequence, at many lengths."""

from pathlib import Path

import pytest

import harness
from tests.porting.checkpoints import checkpoint

MODELS = Path(__file__).with_name("stream_models.py")
KERAS = """
import keras
import numpy as np
from keras import layers


def model():
    stack = [
        layers.Conv1D(6, 3, padding="causal", dilation_rate=2),
        layers.Conv1D(6, 2, activation="relu"),
        layers.MaxPooling1D(2),
        layers.LSTM(5, return_sequences=True),
        layers.UpSampling1D(2),
        layers.TimeDistributed(layers.Dense(3)),
    ]
    return keras.Sequential([keras.Input((12, 4)), *stack]), (np.random.randn(2, 12, 4).astype("f4"),)
"""


def stream_of(source, **options):
    report = harness.port(source, **{"to": "tflite", "stream": True, **options})
    assert report["passed"], [file["problem"] for file in report["files"]]
    stream = report["files"][-1]
    assert stream["part"] == "stream" and stream["error"] < 1e-5 and stream["other_lengths"] == "refused"
    outputs = stream["stream"]["outputs"]
    return stream["stream"]["chunk"], {name: (each["axis"], each["warm_up"]) for name, each in outputs.items()}


@pytest.mark.parametrize(
    ("name", "options", "chunk", "outputs"),
    [
        (
            "convolutions",
            {},
            1,
            {"residual": (1, 2), "difference": (1, 1), "shifted": (1, 0), "windows": (1, 2), "last": (None, 0)},
        ),
        ("recurrences", {"chunk": 3}, 3, {"looped": (1, 0), "logits": (None, 0), "memory": (None, 0)}),
        ("predicting", {"chunk": 2, "to": "onnx"}, 2, {"output": (1, 1)}),
        ("from_the_first_frame", {}, 1, {"output_0": (1, 0), "output_1": (1, 0), "output_2": (2, 0)}),
        ("strided", {}, 4, {"output_0": (2, 1), "output_1": (1, 0)}),
    ],
)
def test_a_causal_model_streams(name, options, chunk, outputs):
    assert stream_of(f"{MODELS}:{name}", **options) == (chunk, outputs)


def test_a_keras_model_of_a_fixed_length_streams():
    Path("in_keras.py").write_text(KERAS)
    assert stream_of("in_keras.py:model") == (2, {"output": (1, 2)})


@pytest.mark.parametrize(
    ("name", "chunk", "message"),
    [
        ("centred", None, r"its layer conv looks at later frames, at .*stream_models.py:\d+: return m.rnn"),
        ("two_way", None, "its layer rnn runs backwards in time"),
        ("attending", None, "its layer attention attends to other frames"),
        ("standardised", None, "its op mean takes all frames at once"),
        ("relative_to_last", None, "its op slice gives its result for the last frame to earlier frames"),
        ("strided", 6, "Pass --chunk 12"),
    ],
)
def test_a_model_that_looks_ahead_is_refused_with_its_layer(name, chunk, message):
    with pytest.raises(harness.InputError, match=message):
        harness.port(f"{MODELS}:{name}", stream=True, chunk=chunk, out="out")
    assert not list(Path("out").glob("*.tflite"))


def test_a_model_that_depends_on_its_length_fails_the_verification():
    report = harness.port(f"{MODELS}:divided_by_length", to="tflite", stream=True)
    assert [file["passed"] for file in report["files"]] == [True, False]
    assert "the number of its frames" in report["files"][1]["problem"]


def test_one_of_our_models_that_looks_ahead_is_refused(tmp_path):
    checkpoint(tmp_path, "lstm-ae")
    with pytest.raises(harness.InputError, match="lstm-ae cannot stream: its decoder"):
        harness.port(tmp_path, stream=True)
