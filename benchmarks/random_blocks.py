"""Small random torch models, put together from the pieces in which ports go wrong, and hard inputs for them."""

import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDTH = 4
_WORDS = 50_000


class Block(nn.Module):
    """A function of (batch, time, WIDTH) and of its own layers."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Any:
        return self.function(x, *self.layers)


class RandomModel(NamedTuple):
    model: nn.Module
    example: Tensor
    dynamic: tuple[str, ...]
    names: list[str]


def _over_time(layer: nn.Module) -> Block:
    return Block(lambda x, layer: layer(x.mT).mT, layer)


def _loop(x: Tensor, cell: nn.Module, reset: int | None) -> Tensor:
    state, states = x.new_zeros(x.shape[0], WIDTH), []
    for time in range(x.shape[1]):
        state = cell(x[:, time], state * 0.5 if time == reset else state)
        states.append(state)
    return torch.stack(states, 1)


def _padded_to(x: Tensor, multiple: int) -> Tensor:
    if x.shape[1] % multiple:
        x = F.pad(x, (0, 0, 0, multiple - x.shape[1] % multiple))
    return x


def _masked_rows(x: Tensor, layer: nn.Module) -> Tensor:
    x, keep = x.clone(), x[..., 0] > 0
    x[keep] = layer(x[keep])
    return x


def _batch_norm() -> nn.Module:
    norm = nn.BatchNorm1d(WIDTH)
    for statistic in (norm.running_mean, norm.running_var):
        assert statistic is not None
        statistic.uniform_(0.5, 1.5)
    return norm


def _attention() -> nn.Module:
    layer = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
    nn.init.normal_(layer.in_proj_bias)  # its zeros would hide what becomes of a row of padding
    return layer


def _blocks(draw: random.Random) -> dict[str, Callable[[], nn.Module]]:
    bound, small = draw.choice([5, 20, 70, 300]), draw.choice([2, 3, 4])
    activations = [nn.ReLU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.ELU, nn.Softplus, nn.Mish, nn.Hardswish]
    recurrent = draw.choice([nn.LSTM, nn.GRU])

    def dense() -> nn.Module:
        return nn.Linear(WIDTH, WIDTH, bias=draw.random() < 0.7)

    def places(x: Tensor) -> Tensor:
        return torch.arange(x.shape[1])[:, None]

    return {
        "dense": lambda: nn.Sequential(dense(), draw.choice(activations)()),
        "convolution": lambda: _over_time(
            nn.Conv1d(WIDTH, WIDTH, 3, draw.choice([1, 2]), 1, groups=draw.choice([1, 4]))
        ),
        "circular": lambda: _over_time(nn.Conv1d(WIDTH, WIDTH, 3, padding=1, padding_mode="circular")),
        "max pool": lambda: _over_time(nn.MaxPool1d(3, draw.choice([1, 2]), 1, ceil_mode=draw.random() < 0.5)),
        "average pool": lambda: _over_time(nn.AvgPool1d(3, 1, 1, count_include_pad=draw.random() < 0.5)),
        "upsample": lambda: _over_time(nn.Upsample(scale_factor=2, mode=draw.choice(["nearest", "linear"]))),
        "batch norm": lambda: _over_time(_batch_norm()),
        "layer norm": lambda: nn.LayerNorm(WIDTH),
        "group norm": lambda: _over_time(nn.GroupNorm(2, WIDTH)),
        "normalise": lambda: Block(lambda x: F.normalize(x, dim=-1)),
        "standardise": lambda: Block(lambda x: (x - x.mean(1, True)) / (x.std(1, False, True) + 1e-3)),
        "recurrent": lambda: Block(lambda x, layer: layer(x)[0], recurrent(WIDTH, WIDTH, batch_first=True)),
        "loop": lambda: Block(lambda x, cell: _loop(x, cell, None), nn.GRUCell(WIDTH, WIDTH)),
        "loop with a reset": lambda: Block(lambda x, cell: _loop(x, cell, bound + 30), nn.RNNCell(WIDTH, WIDTH)),
        "attention": lambda: Block(
            lambda x, layer: layer(x, x, x, (x == 0).all(-1), need_weights=False)[0],
            _attention(),
        ),
        "causal attention": lambda: Block(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True)),
        "softmax": lambda: Block(lambda x: x.masked_fill(x == 0, -torch.inf).softmax(-1).nan_to_num()),
        "nan to number": lambda: Block(lambda x: x.nan_to_num(0.5, 3, -3)),
        "fill missing": lambda: Block(lambda x: torch.where(x.isnan(), x.nanmean(1, True).nan_to_num(), x)),
        "logarithm": lambda: Block(lambda x: torch.log(x * x + 1e-10) / 10),
        "log1p": lambda: Block(lambda x: x.sign() * x.abs().log1p()),
        "clamp": lambda: Block(lambda x: torch.maximum(x, x.flip(2)).clamp(-2, 2)),
        "angle": lambda: Block(lambda x: torch.atan2(x, x.flip(2) + 1)),
        "first frames": lambda: Block(lambda x: x[:, :bound]),
        "last frames": lambda: Block(lambda x: x[:, -bound:]),
        "every other frame": lambda: Block(lambda x: x[:, ::2]),
        "pad by branch": lambda: Block(lambda x: _padded_to(x, 4 * small)),
        "pad by size": lambda: Block(lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % small))),
        "branch on length": lambda: Block(lambda x: x * 0.5 if x.shape[1] > bound else x),
        "position": lambda: Block(lambda x: x * (places(x) < bound) + places(x) % small),
        "hashed position": lambda: Block(lambda x: x + (places(x) * 2_654_435_761 % 1000) / 1000),
        "running sum": lambda: Block(lambda x: x.cumsum(1) / (places(x) + 1)),
        "running maximum": lambda: Block(lambda x: x.cummax(1).values),
        "sort": lambda: Block(lambda x: x.sort(-1).values),
        "median": lambda: Block(lambda x: x - x.median(1, True).values),
        "masked rows": lambda: Block(_masked_rows, dense()),
        "spectrum": lambda: Block(lambda x: torch.fft.irfft(torch.fft.rfft(x) * (0.5 + 1j), WIDTH)),
        "roll": lambda: Block(lambda x: x + x.roll(small, 1)),
    }


def _fronts() -> dict[str, Block]:
    """Return the ways from whole numbers to (batch, time, WIDTH)."""
    return {
        "tokens": Block(lambda x, table: table(x) * (x != 0)[..., None], nn.Embedding(_WORDS, WIDTH, padding_idx=0)),
        "hashed tokens": Block(lambda x, table: table((x * 50021 + x.roll(1, 1)) % 97), nn.Embedding(97, WIDTH)),
        "mixed bits": Block(lambda x, table: table(((x >> 3) ^ x) & 63), nn.Embedding(64, WIDTH)),
        "hours": Block(lambda x, table: table(x.div(3600, rounding_mode="trunc") % 24), nn.Embedding(24, WIDTH)),
    }


_HEADS: dict[str, Callable[[Tensor], Any]] = {
    "all frames": lambda x: x,
    "mean": lambda x: x.mean(1),
    "last frame": lambda x: x[:, -1],
    "maximum": lambda x: x.amax(1),
    "log sum": lambda x: x.logsumexp(1),
    "scores and class": lambda x: (x.mean(1), x[:, 0].argmax(-1)),
}


def random_model(seed: int) -> RandomModel:
    draw = random.Random(seed)
    torch.manual_seed(seed)
    shape = (draw.choice([1, 2, 3]), draw.choice([9, 16, 30]))
    parts: dict[str, nn.Module] = {}
    example = torch.randn(*shape, WIDTH)
    if draw.random() < 0.25:
        parts |= [draw.choice(list(_fronts().items()))]
        example = torch.randint(1, 100, shape)
    for name in draw.sample(list(_blocks(draw)), draw.choice([2, 3, 4])):
        parts[name] = _blocks(draw)[name]()
    head = draw.choice(list(_HEADS))
    parts[head] = Block(_HEADS[head])
    dynamic = draw.choice([(), ("time",), ("batch", "time")])
    return RandomModel(nn.Sequential(*parts.values()).eval(), example, dynamic, list(parts))


def hard_inputs(made: RandomModel, seed: int, count: int) -> Iterator[np.ndarray]:
    """Yield inputs that mix sizes and kinds of value freely. They share no code with the port's own."""
    generator = np.random.default_rng(seed)
    for _ in range(count):
        shape = list(made.example.shape)
        if "batch" in made.dynamic:
            shape[0] = int(generator.integers(1, 6))
        if "time" in made.dynamic:
            shape[1] = int(generator.choice([*generator.integers(1, [40, 400]), 48, 96]))
        x = _floats(shape, generator) if made.example.is_floating_point() else _whole_numbers(shape, generator)
        if generator.random() < 0.3:
            x[generator.integers(shape[0]), generator.integers(shape[1]) :] = 0
        yield x


def _floats(shape: list[int], generator: np.random.Generator) -> np.ndarray:
    x = generator.standard_normal(shape)
    if generator.random() < 0.2:
        x = x.round()
    if generator.random() < 0.4:
        x *= 10.0 ** generator.choice([-30, -15, -7, -3, 1, 2, 3, 6, 12, 20, 30])
    if generator.random() < 0.3:
        chosen = generator.choice(x.size, generator.choice([1, 1 + x.size // 5]))
        x.flat[chosen] = generator.choice([np.nan, np.nan, np.inf, -np.inf])
    return x.astype(np.float32)


def _whole_numbers(shape: list[int], generator: np.random.Generator) -> np.ndarray:
    largest = generator.choice([2, _WORDS, _WORDS, 2**31, 2**44])
    x = generator.integers(-largest if generator.random() < 0.15 else 0, largest, shape)
    x.flat[0] = largest - 1
    return x
