"""A whole training job in torch: a GRU reads scikit-learn's digits row by row. digits_keras.py is its twin."""

from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

TRAINING_EXAMPLES = 1472


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rnn = nn.GRU(8, 64, batch_first=True)
        self.drop = nn.Dropout(0.1)
        self.head = nn.Linear(64, 10)

    def forward(self, rows: Tensor) -> Tensor:
        states, _ = self.rnn(rows)
        logits: Tensor = self.head(self.drop(states[:, -1]))
        return logits


def _examples(part: slice) -> TensorDataset:
    digits = load_digits()
    return TensorDataset(torch.tensor(digits.images[part] / 16).float(), torch.tensor(digits.target[part]))


def pipeline() -> DataLoader[Any]:
    return DataLoader(_examples(slice(TRAINING_EXAMPLES)), 64, shuffle=True)


def job() -> dict[str, Any]:
    model = Reader()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0.01)
    return {
        "model": model,
        "data": pipeline(),
        "validation": DataLoader(_examples(slice(TRAINING_EXAMPLES, None)), 64),
        "loss": nn.CrossEntropyLoss(),
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.999),
        "clip_norm": 1.0,
    }
