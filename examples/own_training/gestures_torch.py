"""Tell gestures from Myo armband recordings, whose last column labels each row: python gestures_torch.py FOLDER"""

import sys

import numpy as np
import torch
from torch import Tensor, nn

import twinbench
from models_torch import AugmentationLayer, as_loader


class Classifier(nn.Module):
    def __init__(self, columns: list[str], classes: int) -> None:
        super().__init__()
        self.augment = AugmentationLayer(twinbench.Augmentation(["scale", "noise"], columns))
        self.features = nn.Sequential(nn.Conv1d(len(columns), 32, 3), nn.ReLU(), nn.Conv1d(32, 32, 3), nn.ReLU())
        self.head = nn.Linear(32, classes)

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.head(self.features(self.augment(x).transpose(1, 2)).mean(-1))
        return scores


def main(path: str, epochs: int = 6) -> tuple[float, float]:
    """Return the accuracy on held-out rows, and that of always naming the commonest gesture."""
    torch.manual_seed(0)
    train, validation = twinbench.make_examples(path, window=40, stride=5, labels="8")
    loader = as_loader(train, batch_size=64)

    model = Classifier(train.columns, len(train.classes))
    optimizer = torch.optim.Adam(model.parameters(), 0.005)
    for _ in range(epochs):
        for inputs, targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs), targets).backward()
            optimizer.step()

    model.eval()
    with torch.no_grad():
        predicted = validation.invert(torch.cat([model(inputs) for inputs, _ in as_loader(validation, 256)]))
    truth = validation.invert(validation.labels)
    commonest = train.classes[np.bincount(train.labels).argmax()]
    return float(np.mean(predicted == truth)), float(np.mean(truth == commonest))


if __name__ == "__main__":
    print("Accuracy: {:.1%}. Always the commonest gesture: {:.1%}.".format(*main(sys.argv[1])))
