"""Factories for the training scripts in Keras's repository. Each runs unedited, up to its call of `fit`."""

import contextlib
import os
import runpy
from pathlib import Path
from typing import Any
from unittest import mock

import keras
import numpy as np
from sklearn.datasets import load_digits


def _job_of(script: str) -> dict[str, Any]:
    path = Path(os.environ["PUBLIC_MODELS"], "keras/examples", script)
    stop = mock.patch.object(keras.Model, "fit", autospec=True, side_effect=InterruptedError)
    with stop as fit, contextlib.suppress(InterruptedError):
        runpy.run_path(str(path))
    (model, x, y), options = fit.call_args
    example = x[: options["batch_size"]]
    return {"model": model, "example": example, "data": (x, y), "validation": options.get("validation_data")}


def addition_rnn() -> dict[str, Any]:
    return _job_of("keras_io/nlp/addition_rnn.py")


def subclass() -> dict[str, Any]:
    return _job_of("demo_subclass.py")


def functional() -> dict[str, Any]:
    return _job_of("demo_functional.py")


def mnist_convnet() -> dict[str, Any]:
    """scikit-learn's digits stand in for the download."""
    digits = load_digits()
    images = np.asarray(keras.ops.image.resize(16 * digits.images[..., None], (28, 28)))[..., 0]
    with mock.patch.object(keras.datasets.mnist, "load_data", return_value=[(images, digits.target)] * 2):
        return _job_of("demo_mnist_convnet.py")
