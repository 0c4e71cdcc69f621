"""torch models with a problem that `twinbench doctor` finds, each beside its mended version.

twinbench doctor examples/torch_models.py:graph_break
twinbench port examples/torch_models.py:recurrence --dynamic batch,time
"""

from typing import Any

import torch
from torch import Tensor, nn

Returned = tuple[Any, tuple[Tensor]]


class Recurrence(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.read, self.remember = nn.Linear(8, width), nn.Linear(width, width)

    def step(self, frame: Tensor, state: Tensor) -> Tensor:
        return torch.tanh(frame + self.remember(state))

    def forward(self, x: Tensor) -> Tensor:
        states = [x.new_zeros(x.shape[0], self.read.out_features)]
        for frame in self.read(x).unbind(1):
            states.append(self.step(frame, states[-1]))
        return torch.stack(states[1:], 1)


def recurrence() -> Returned:
    return Recurrence(), (torch.randn(64, 1000, 8),)


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(nn.Conv1d(8, 32, 5, padding=2), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1))
        self.memory, self.head = nn.GRU(32, 32, batch_first=True), nn.Linear(32, 5)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.memory(self.features(x.transpose(1, 2)).transpose(1, 2))[0])


def tagger() -> Returned:
    """A healthy model, to port and to compare."""
    return Tagger(), (torch.randn(1, 50, 8),)


class Indexing(Recurrence):
    def forward(self, x: Tensor) -> Tensor:
        frames, states = self.read(x), [x.new_zeros(x.shape[0], self.read.out_features)]
        for time in range(x.shape[1]):
            states.append(self.step(frames[:, time], states[-1]))
        return torch.stack(states[1:], 1)


def superlinear_step() -> Returned:
    """The gradient of each `frames[:, time]` is as large as the whole sequence."""
    return Indexing(), (torch.randn(64, 1000, 8),)


superlinear_step_mended = recurrence


def unrolled_loop() -> Returned:
    """torch.compile writes out every frame."""
    return torch.compile(Recurrence()), (torch.randn(64, 1000, 8),)


def unrolled_loop_mended() -> Returned:
    model = Recurrence()
    model.step = torch.compile(model.step)  # type: ignore[method-assign]
    return model, (torch.randn(64, 1000, 8),)


class Rounding(nn.Module):
    def __init__(self, straight_through: bool) -> None:
        super().__init__()
        self.straight_through, self.encoder, self.decoder = straight_through, nn.Linear(8, 4), nn.Linear(4, 8)

    def forward(self, x: Tensor) -> Tensor:
        latent = self.encoder(x)
        code = latent.round()
        return self.decoder(latent + (code - latent).detach() if self.straight_through else code)


def no_gradient() -> Returned:
    """The encoder never learns."""
    return Rounding(straight_through=False), (torch.randn(4, 8),)


def no_gradient_mended() -> Returned:
    return Rounding(straight_through=True), (torch.randn(4, 8),)


class Limiter(nn.Module):
    def __init__(self, branching: bool) -> None:
        super().__init__()
        self.branching, self.dense = branching, nn.Linear(8, 8)

    def forward(self, x: Tensor) -> Tensor:
        y = self.dense(x)
        peak = y.abs().max()
        if self.branching:
            return y / peak if peak > 1 else y
        return torch.where(peak > 1, y / peak, y)


def graph_break() -> Returned:
    """An `if` on a tensor's value cuts the compiled graph in two."""
    return torch.compile(Limiter(branching=True)), (torch.randn(4, 100, 8),)


def graph_break_mended() -> Returned:
    return torch.compile(Limiter(branching=False)), (torch.randn(4, 100, 8),)


def retracing() -> Returned:
    """Each new length compiles again."""
    return torch.compile(Limiter(branching=False), dynamic=False), (torch.randn(4, 100, 8),)


retracing_mended = graph_break_mended
