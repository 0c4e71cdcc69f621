"""Factories for the training scripts of github.com/pytorch/examples, whose code is imported unedited.

The scripts download their data, so scikit-learn's digits and photos, and the text in the clone, stand in for it.
"""

import importlib
import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from sklearn.datasets import load_digits, load_sample_images
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


def _imported(example: str, module: str) -> Any:
    sys.path.insert(0, str(Path(os.environ["PUBLIC_MODELS"], "pytorch-examples", example)))
    sys.modules["torchvision"] = mock.MagicMock()  # it only downloads
    return importlib.import_module(module)


def _digit_classifier(example: str) -> dict[str, Any]:
    model, digits = _imported(example, "main").Net(), load_digits()
    images = F.interpolate(torch.tensor(digits.images).float()[:, None] / 16, 28, mode="bilinear")
    optimizer = torch.optim.Adadelta(model.parameters(), lr=1.0)
    data = DataLoader(TensorDataset(images, torch.tensor(digits.target)), 64, shuffle=True)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, len(data), gamma=0.7)
    return {"model": model, "data": data, "loss": F.nll_loss, "optimizer": optimizer, "scheduler": scheduler}


def mnist() -> dict[str, Any]:
    return _digit_classifier("mnist")


def mnist_rnn() -> dict[str, Any]:
    return _digit_classifier("mnist_rnn")


def word_language_model() -> dict[str, Any]:
    script, reader = _imported("word_language_model", "model"), _imported("word_language_model", "data")
    words = Path(script.__file__).with_name("data").joinpath("wikitext-2/test.txt").read_text().split()[:20_000]
    dictionary = reader.Dictionary()
    columns = torch.tensor([dictionary.add_word(word) for word in words]).view(20, -1).t()
    model = script.RNNModel("LSTM", len(dictionary), 200, 200, 2, 0.2)
    pieces = [columns[start : start + 36] for start in range(0, len(columns) - 1, 35)]
    return {
        "model": model,
        "data": [((piece[:-1], model.init_hidden(20)), piece[1:].flatten()) for piece in pieces],
        "loss": lambda result, targets: F.nll_loss(result[0], targets),
        "optimizer": torch.optim.SGD(model.parameters(), lr=20),
        "clip_norm": 0.25,
    }


def super_resolution() -> dict[str, Any]:
    model = _imported("super_resolution", "model").Net(upscale_factor=3)
    photos = torch.stack([torch.tensor(photo) for photo in load_sample_images().images]).float().mean(-1) / 255
    crops = photos.unfold(1, 96, 48).unfold(2, 96, 48).reshape(-1, 1, 96, 96)
    data = DataLoader(TensorDataset(F.avg_pool2d(crops, 3), crops), 4, shuffle=True)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    return {"model": model, "data": data, "loss": torch.nn.MSELoss(), "optimizer": optimizer}
