"""Models whose example hides a trap, each with the inputs that spring it."""

import dataclasses

import torch
from torch import nn
from torch.nn import functional as F


class Model(nn.Module):
    def __init__(self, function, layer):
        super().__init__()
        self.function = function
        self.layer = layer

    def forward(self, x):
        return self.function(x, self.layer)


def series(*lengths):
    return [torch.randn(2, length, 4) for length in lengths]


def resetting_loop():
    def run(x, cell):
        first = state = x.new_zeros(x.shape[0], 3)
        for time in range(x.shape[1]):
            state = cell(x[:, time], first if time == 700 else state)  # no call differs, and the state soon forgets
        return state

    return Model(run, nn.GRUCell(4, 3)), series(30)


def padding_branch():
    def run(x, dense):
        if x.shape[1] % 16:
            x = F.pad(x, (0, 0, 0, 16 - x.shape[1] % 16))
        return dense(x).mean(1)

    return Model(run, nn.Linear(4, 3)), series(50)


def long_branch():
    return Model(lambda x, dense: dense(x) * (1 if x.shape[1] <= 500 else 2), nn.Linear(4, 3)), series(6)


def slices():
    return Model(
        lambda x, dense: dense(x[:, -50:].mean(1) + x[:, :100].mean(1) + x[:, :8].sum(1)), nn.Linear(4, 3)
    ), series(16)


def entropy():
    return Model(lambda p, dense: dense(p * p.log().nan_to_num()), nn.Linear(4, 1)), [torch.rand(1, 4)]


def filled_pools():
    def run(x, dense):
        return dense(F.avg_pool1d(x, 2).nan_to_num() + F.max_pool1d(x, 2).nan_to_num() + x.exp().nan_to_num()[..., :4])

    return Model(run, nn.Linear(4, 2)), [torch.randn(1, 3, 8)]


def unfilled_pool():
    return Model(lambda x, dense: dense(F.max_pool1d(x, 2)), nn.Linear(4, 2)), [torch.randn(1, 3, 8)]


def hours():
    model = Model(lambda x, table: table(x.div(3600, rounding_mode="trunc") % 24), nn.Embedding(24, 4))
    return model, [1_700_000_000 + 1000 * torch.arange(4)[None]]


def hashed_pairs():
    model = Model(lambda x, table: table((x[:, :-1] * 50021 + x[:, 1:]) % 1000), nn.Embedding(1000, 4))
    return model, [torch.randint(0, 100, (1, 4))]


def epsilons():
    model = Model(lambda x, dense: dense(torch.log(x * x + 1e-10) / 20 + F.normalize(x, dim=-1)), nn.Linear(4, 64))
    return model, series(20)


def counts():
    return Model(lambda x, _: torch.zeros_like(x).scatter_add(1, x % 4, x), None), [torch.randint(0, 100, (1, 4))]


def checked_lengths():
    def run(x, dense):
        assert not x.isnan().any()
        longest = int((x[..., 0] != 0).sum(1).max())
        return dense(x * torch.arange(longest)[:, None])

    return Model(run, nn.Linear(4, 3)), series(6)


def filled_spectrum():
    def run(x, _):
        return torch.fft.irfft(torch.fft.rfft(x.unflatten(-1, (2, 4))) * (0.5 + 1j)).nan_to_num(0, 3, -3)

    return Model(run, None), [torch.randn(1, 3, 8)]


def padded_attention():
    """Keras gives a masked key the score -1e9. With large inputs, that of a visible key may be lower."""
    attention = nn.MultiheadAttention(4, 1, batch_first=True)
    model = Model(lambda x, layer: layer(x, x, x, (x == 0).all(-1), need_weights=False)[0], attention)
    return model, [torch.randn(8, 6, 4).clamp(-2, 2)]


def bags():
    layer = nn.EmbeddingBag(4, 2, mode="sum", include_last_offset=True)
    return Model(lambda x, layer: layer(torch.arange(4), x), layer), [torch.tensor([0, 2, 4])]


def classes():
    return Model(lambda x, _: torch.stack([x.argmax(-1), x.argmin(-1)]), None), [torch.randn(1, 3, 8)]


def with_missing_value(value=torch.nan, place=0):
    x = torch.randn(1, 3, 8)
    x[0, 0, place] = value
    return x


TRAPS = {
    "resetting_loop": lambda: series(700, 701, 702),
    "padding_branch": lambda: series(33, 16, 4096),
    "long_branch": lambda: series(500, 501),
    "slices": lambda: series(1, 7, 49, 51, 150),
    "entropy": lambda: [torch.tensor([[0.5, 0.5, 0, 0]])],
    "filled_pools": lambda: [with_missing_value()],
    "unfilled_pool": lambda: [torch.randn(1, 3, 8), with_missing_value()],
    "hours": lambda: [hour * 3600 + torch.tensor([[-10, -1, 0, 3599]]) for hour in (472_223, -472_223, 10**12)],
    "hashed_pairs": lambda: [torch.tensor([[49_000, 17, 50_256, 45_000]])],
    "epsilons": lambda: [F.pad(*series(15), (0, 0, 0, 5))],
    "checked_lengths": lambda: [*series(11), F.pad(*series(1), (0, 0, 0, 5))],
    "filled_spectrum": lambda: [with_missing_value(), with_missing_value(torch.inf)],
    "padded_attention": lambda: [F.pad(torch.randn(8, 1, 4), (0, 0, 0, 5)) * factor for factor in (1, 1e6)],
    "bags": lambda: [torch.tensor([0, 3, 4]), torch.tensor([0, 2, 3])],
    "classes": lambda: [with_missing_value(place=5)],
    "counts": lambda: [torch.tensor([[1, 5, 2, 3]]), torch.tensor([[1, 5, 2, 2**40]])],
}


def traps_of(name):
    """Return each input with torch's output for it."""
    torch.manual_seed(0)  # as a port does
    model = globals()[name]()[0].eval()
    return [(x.numpy(), model(x).detach().numpy()) for x in TRAPS[name]()]


class Cache:
    """torch does not know how to look into it."""

    def __init__(self, keys):
        self.layers = [{"keys": keys}]
        self.limit = 100


@dataclasses.dataclass
class Result:
    logits: torch.Tensor
    cache: Cache


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.where = nn.Linear(4, 4)

    def forward(self, x, cache):
        layer = cache.layers[0]
        layer["keys"] = torch.cat([layer["keys"], torch.where(x > 0, self.where(x), x)], 1)
        return {"class": Result(layer["keys"].mean(1), cache), "length": layer["keys"].shape[1], "none": None}


def decoder():
    return Decoder(), (torch.randn(1, 1, 4), Cache(torch.randn(1, 5, 4)))


def array_output():
    return Model(lambda x, dense: (dense(x), x.numpy()), nn.Linear(4, 3)), series(3)
