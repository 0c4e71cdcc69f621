"""Recurrent loops as torch users write them. Each takes (batch, time, 4)."""

import random

import torch
from torch import nn
from torch.nn import functional as F

import models_torch


class Cell(nn.Module):
    """Calls its `step` for each frame, and stacks the states."""

    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(10, 6)

    def step(self, frame, h):
        return torch.tanh(self.dense(torch.cat([frame, h], 1)))

    def forward(self, x):
        h, outputs = x.new_zeros(x.shape[0], 6), []
        for frame in x.unbind(1):
            h = self.step(frame, h)
            outputs.append(h)
        return torch.stack(outputs, 1)


class StackedCells(nn.Module):
    """Writes into its output, starts from a trained state, and runs backwards."""

    def __init__(self):
        super().__init__()
        self.lower, self.upper = nn.LSTMCell(4, 5), nn.RNNCell(5, 3, nonlinearity="relu")
        self.start = nn.Parameter(torch.randn(1, 5))

    def forward(self, x):
        batch, length, _ = x.shape
        h = c = self.start.expand(batch, -1)
        top = torch.zeros(batch, 3)
        y = torch.zeros(batch, length, 3)
        for t in reversed(range(length)):
            h, c = self.lower(x[:, t, :], (h, c))
            top = self.upper(h, top)
            y[:, t] = top
        return {"y": y, "state": (h, c), "nothing": None}


class Decoder(nn.Module):
    """An encoder, and a stock layer that feeds on its own output for a fixed number of steps."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = (nn.GRU(4, 5, 2, batch_first=True) for _ in range(2))
        self.head = nn.Linear(5, 4)

    def forward(self, x, horizon=14):
        h, frame, outputs = self.encoder(x)[1], x[:, -1:], []
        for _ in range(horizon):
            y, h = self.decoder(frame, h)
            frame = self.head(y)
            outputs.append(frame)
        return torch.cat(outputs, 1)


class Liquid(nn.Module):
    """Bare weights, a time constant, a mask, work in place, and tokens looked up inside the loop."""

    def __init__(self):
        super().__init__()
        self.w, self.u, self.tau = (nn.Parameter(0.3 * torch.randn(size)) for size in ((4, 6), (6, 6), 6))
        self.tokens = nn.Embedding(3, 6)

    def forward(self, x):
        h = torch.zeros(x.size(0), 6)
        tokens, present = (x[..., 0] > 0).long(), x[..., 1] > -1
        for t in range(x.size(1)):
            drive = x[:, t] @ self.w + h.mm(self.u.t())
            drive += self.tokens(tokens[:, t])
            moved = h + 0.3 * (F.relu(drive, inplace=True).clamp(max=2.0) - h) / (1 + F.softplus(self.tau))
            h = torch.where(present[:, t, None], moved, h)
        return h


class Normed(Cell):
    """Batch norm before the loop, in the same forward."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(4)

    def forward(self, x):
        return super().forward(self.norm(x.transpose(1, 2)).transpose(1, 2))


class BothWays(nn.Module):
    """Its loops lie in its modules, beside code that no capture takes."""

    def __init__(self):
        super().__init__()
        self.ahead, self.back = Cell(), Cell()

    def forward(self, x):
        y = self.ahead(x) + self.back(x.flip(1)).flip(1)
        return y if y.sum() > 0 else -y


class Dropping(Cell):
    def step(self, frame, h):
        return F.dropout(super().step(frame, h), 0.5, self.training)


class Noisy(Dropping):
    def step(self, frame, h):
        return super().step(frame, h) + 0.01 * self.training * torch.randn_like(h)


class Cumulative(Cell):
    def step(self, frame, h):
        return super().step(frame, h.cumsum(1))


class Centred(Cell):
    def step(self, frame, h):
        return super().step(frame, h - h.mean(0))


class _Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class OwnGradient(Cell):
    def step(self, frame, h):
        return super().step(frame, _Reversed.apply(h))


class Forced(Cell):
    def step(self, frame, h):
        return super().step(frame, h if random.random() < 0.999 else 0 * h)


class Remembering(Cell):
    def forward(self, x):
        y = super().forward(x)
        self.last = y[:, -1].detach()
        return y


class Resetting(Cell):
    def forward(self, x):
        h = x.new_zeros(len(x), 6)
        for t in range(x.shape[1]):
            h = self.step(x[:, t], 0 * h if t == 38 else h)
        return h


class Scanned(Cell):
    def forward(self, x):
        return models_torch.scan(lambda h, frame: (self.step(frame, h),) * 2, x.new_zeros(len(x), 6), x, axis=1)[1]


def cell():
    return Cell(), (torch.randn(5, 14, 4),)


def cumulative():
    return Cumulative(), (torch.randn(5, 14, 4),)


def scanned():
    return Scanned(), (torch.randn(5, 14, 4),)


def job():
    x = torch.randn(40, 14, 4)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.randn(40, 14, 6)), 16)
    return {"model": Dropping(), "data": loader, "loss": nn.MSELoss()}
