"""Forecast six hours of benzene from the last two days: python forecaster_torch.py AirQualityUCI.csv"""

import sys

import numpy as np
import torch
from torch import nn

import twinbench
from models_torch import as_loader

COLUMNS = ["C6H6(GT)", "PT08.S1(CO)", "T", "RH"]


def main(path: str, epochs: int = 10) -> tuple[float, float]:
    """Return the mean absolute error on held-out rows, and that of repeating the last value."""
    torch.manual_seed(0)
    reading = twinbench.Source(path, columns=",".join(COLUMNS), na=["-200"], missing="split")
    train, validation = twinbench.make_examples(reading, window=48, targets="C6H6(GT)", horizon=6)
    loader = as_loader(train, batch_size=64)

    model = nn.Sequential(nn.Flatten(), nn.Linear(48 * len(COLUMNS), 64), nn.ReLU(), nn.Linear(64, 6))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.l1_loss(model(inputs), targets).backward()
            optimizer.step()

    with torch.no_grad():
        predicted = validation.invert(torch.cat([model(inputs) for inputs, _ in as_loader(validation, 256)]))
    past, future = validation.take()
    truth, last_value = validation.invert(future), validation.invert(past[:, -1:, 0])
    return float(np.abs(predicted - truth).mean()), float(np.abs(last_value - truth).mean())


if __name__ == "__main__":
    print("Mean absolute error: {:.2f}. Repeating the last value: {:.2f}.".format(*main(sys.argv[1])))
