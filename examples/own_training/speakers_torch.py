"""Tell the speaker of utterances that differ in length: python speakers_torch.py JapaneseVowels_TRAIN.ts"""

import sys

import numpy as np
import torch
from torch import Tensor, nn

import twinbench
from models_torch import as_loader


class Classifier(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        self.recurrent = nn.GRU(channels, 32, batch_first=True)
        self.head = nn.Linear(32, classes)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        frames, _ = self.recurrent(x)
        weights = mask[..., None]  # the padding comes last, so it does not reach the frames that count
        scores: Tensor = self.head((frames * weights).sum(1) / weights.sum(1))
        return scores


def main(path: str, epochs: int = 15) -> tuple[float, float]:
    """Return the accuracy on held-out series, and that of always naming the commonest speaker."""
    torch.manual_seed(0)
    train, validation = twinbench.make_examples(path, labels=True)
    loader = as_loader(train, batch_size=16, bucket=True)

    model = Classifier(len(train.columns), len(train.classes))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(epochs):
        for (values, mask), targets in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(values, mask), targets).backward()
            optimizer.step()

    with torch.no_grad():
        predicted = validation.invert(torch.cat([model(*inputs) for inputs, _ in as_loader(validation)]))
    truth = validation.invert(validation.labels)
    commonest = train.classes[np.bincount(train.labels).argmax()]
    return float(np.mean(predicted == truth)), float(np.mean(truth == commonest))


if __name__ == "__main__":
    print("Accuracy: {:.1%}. Always the commonest speaker: {:.1%}.".format(*main(sys.argv[1])))
