"""Small torch models for quantising, and for taking images with their channels last."""

import torch
from torch import nn
from torch.nn import functional as F


def classifier_job():
    """The class is the largest of the first three channels' means. Its data is sorted by class."""
    x = torch.randn(600, 4, 12)
    labels = x[:, :3].mean(2).argmax(1)
    x, labels = x[labels.argsort()], labels.sort().values
    layers = [nn.Conv1d(4, 8, 3), nn.BatchNorm1d(8), nn.LeakyReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(8, 3))
    optimiser = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(40):
        optimiser.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimiser.step()
    return {"model": model, "example": (x[:1],), "data": (x, labels), "loss": F.cross_entropy}


class Detector(nn.Module):
    """Its output has boxes in pixels beside scores between 0 and 1."""

    def __init__(self):
        super().__init__()
        self.stem, self.boxes, self.scores = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 4, 1), nn.Conv2d(8, 1, 1)

    def forward(self, image):
        h = F.relu(self.stem(image))
        boxes, scores = self.boxes(h).sigmoid(), self.scores(h).sigmoid()
        return torch.cat([boxes * 640, scores], 1)


def detector():
    return Detector(), (torch.randn(1, 3, 8, 12),)
