"""Models that try each op over its arguments, which are drawn from a seed. A model has one output for each draw."""

import os
import random

import einops
import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

SEED = int(os.environ.get("OPS_SEED", "0"))


class Bundle(nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.branches = branches
        self.layers = nn.ModuleList(branch for branch in branches if isinstance(branch, nn.Module))
        for name, tensor in self.state_dict().items():  # defaults would hide a wrong mapping
            if tensor.is_floating_point() and tensor.dim() == 1:
                tensor.uniform_(0.5, 1.5) if name.endswith(("weight", "var")) else tensor.normal_(0, 0.3)

    def forward(self, x):
        return {f"y{at}": branch(x) for at, branch in enumerate(self.branches)}


class Calling(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function = function
        self.own = nn.ModuleList(each for each in layers if isinstance(each, nn.Module))
        self.free = nn.ParameterList(each for each in layers if not isinstance(each, nn.Module))

    def forward(self, x):
        return self.function(x, *self.own, *self.free)


def drawn(make, count, x):
    """Those of the draws that torch accepts."""
    draw, branches = random.Random(SEED), []
    while len(branches) < count:
        try:
            branch = make(draw)
            torch.utils._pytree.tree_map_only(torch.Tensor, torch.sum, branch(x))
        except (RuntimeError, ValueError, AssertionError):
            continue
        branches.append(branch)
    return Bundle(branches), (x,)


def sizes(draw, axes, *choices):
    return tuple(draw.choice(choices) for _ in range(axes))


def convolutions(axes, count):
    def make(draw):
        options = {
            "kernel_size": sizes(draw, axes, 1, 2, 3, 4),
            "stride": sizes(draw, axes, 1, 1, 2, 3),
            "dilation": sizes(draw, axes, 1, 1, 1, 2),
            "groups": draw.choice([1, 1, 2, 4]),
            "bias": draw.random() < 0.7,
            "padding": sizes(draw, axes, 0, 1, 2),
        }
        if draw.random() < 0.4:
            return getattr(nn, f"ConvTranspose{axes}d")(4, 8, output_padding=sizes(draw, axes, 0, 1), **options)
        options["padding"] = draw.choice([options["padding"], "same", "valid"])
        mode = draw.choice(["zeros", "zeros", "reflect", "replicate", "circular"])
        return getattr(nn, f"Conv{axes}d")(4, draw.choice([4, 8]), padding_mode=mode, **options)

    return drawn(make, count, torch.randn(2, 4, *(14, 9, 7)[:axes]))


def convolutions_1d():
    return convolutions(1, 12)


def convolutions_2d():
    return convolutions(2, 12)


def convolutions_3d():
    return convolutions(3, 4)


def poolings(axes, count):
    def make(draw):
        options = (
            sizes(draw, axes, 1, 2, 3, 4),
            draw.choice([None, sizes(draw, axes, 1, 2, 3)]),
            sizes(draw, axes, 0, 1),
        )
        kind, ceil_mode = draw.choice(["Max", "Max", "Avg", "Avg", "AdaptiveAvg", "AdaptiveMax"]), draw.random() < 0.5
        pool = getattr(nn, f"{kind}Pool{axes}d")
        indices = {"return_indices": axes < 3 and draw.random() < 0.4} if "Max" in kind else {}
        if kind == "Max":
            return pool(*options, sizes(draw, axes, 1, 1, 2), ceil_mode=ceil_mode, **indices)
        if kind == "Avg":
            return pool(*options, ceil_mode, draw.random() < 0.5, *[draw.choice([None, None, 3])] * (axes > 1))
        first = 1 if indices else draw.choice([1, 3, 4])  # torch itself fixes a free axis under the maximum
        return pool((first, *sizes(draw, axes - 1, 1, 3, 4, None)), **indices)

    return drawn(make, count, torch.randn(2, 3, *(13, 8, 6)[:axes]))


def poolings_1d():
    return poolings(1, 14)


def poolings_2d():
    return poolings(2, 18)


def poolings_3d():
    return poolings(3, 4)


def norms():
    def make(draw):
        eps, affine, tracked = draw.choice([1e-5, 1e-2]), draw.random() < 0.7, draw.random() < 0.7
        layer = draw.choice(
            [
                nn.BatchNorm2d(6, eps, 0.2, affine, tracked),
                nn.InstanceNorm2d(6, eps, affine=affine, track_running_stats=tracked),
                nn.GroupNorm(draw.choice([1, 2, 3, 6]), 6, eps, affine),
                nn.LayerNorm(5, eps, affine, bias=tracked),
                nn.RMSNorm(5, draw.choice([None, eps]), affine),
                Calling(lambda x, norm: norm(x.transpose(1, 2)), nn.LayerNorm((6, 5), eps, affine)),
                Calling(lambda x, norm: norm(x[..., 0]), nn.BatchNorm1d(6, eps, affine=affine)),
                Calling(lambda x, norm: norm(x.mean((2, 3))), nn.BatchNorm1d(6, eps)),
            ]
        )
        return layer.eval()

    return drawn(make, 20, torch.randn(3, 6, 7, 5))


def recurrent():
    def make(draw):
        kind, layers, both, first = (
            draw.choice([nn.LSTM, nn.GRU, nn.RNN]),
            draw.choice([1, 2]),
            *sizes(draw, 2, True, False),
        )
        extra = {"nonlinearity": draw.choice(["tanh", "relu"])} if kind is nn.RNN else {}
        layer = kind(
            4,
            3,
            layers,
            bias=draw.random() < 0.8,
            batch_first=first,
            dropout=0.2 * (layers - 1),
            bidirectional=both,
            **extra,
        )
        given = draw.random() < 0.5

        def run(x, layer, start):
            state = (start * x[:, 0, :3]).contiguous()
            state = ((state, -state) if kind is nn.LSTM else state) if given else None
            return layer(x if first else x.transpose(0, 1), state), start

        return Calling(run, layer, torch.randn(layers * (1 + both), 1, 3))

    model, example = drawn(make, 6, torch.randn(2, 5, 4))
    cells = [nn.LSTMCell(4, 3), nn.GRUCell(4, 3), nn.GRUCell(4, 3, False), nn.RNNCell(4, 3, nonlinearity="relu")]
    return Bundle(
        [*model.branches, *(Calling(lambda x, cell: cell(x[:, 1], cell(x[:, 0])), cell) for cell in cells)]
    ), example


def attention():
    def later(x):
        return torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)

    def padding(x):
        return (x[..., 0] > 0.5) & (torch.arange(x.shape[1]) > 0)

    def heads(x):
        return x.unflatten(2, (2, 4)).transpose(1, 2)

    def multi_head(**options):
        return nn.MultiheadAttention(8, 2, batch_first=True, **options)

    encoder = nn.TransformerEncoderLayer(8, 2, 12, activation="gelu", batch_first=True, norm_first=True)
    branches = [
        Calling(lambda x, layer: layer(x, x, x), multi_head(dropout=0.3)),
        Calling(lambda x, layer: layer(x, x, x, padding(x), True, later(x), False), multi_head(bias=False)),
        Calling(
            lambda x, layer: layer(x, x[:, :3, :5], x[:, :3, 2:], need_weights=False)[0], multi_head(kdim=5, vdim=6)
        ),
        Calling(lambda x, layer: layer(x, x, x, attn_mask=later(x) * -2.0)[0], multi_head(add_bias_kv=True)),
        Calling(lambda x, layer: layer(*[x.transpose(0, 1)] * 3)[0], nn.MultiheadAttention(8, 4)),
        Calling(
            lambda x, layer: layer(x, later(x), padding(x)),
            nn.TransformerEncoder(encoder, 2, enable_nested_tensor=False),
        ),
        Calling(
            lambda x, layer: layer(x, x[:, :4].flip(2), later(x)),
            nn.TransformerDecoderLayer(8, 2, 12, batch_first=True),
        ),
        lambda x: F.scaled_dot_product_attention(*[heads(x)] * 3, is_causal=True, scale=0.3).transpose(1, 2).flatten(2),
        lambda x: F.scaled_dot_product_attention(x, x, x, attn_mask=~padding(x)[:, None] & ~padding(x)[..., None]),
        lambda x: F.scaled_dot_product_attention(heads(x), heads(x)[:, :1], heads(x)[:, 1:], enable_gqa=True),
    ]
    return Bundle(branches), (torch.randn(3, 6, 8),)


def elementwise():
    modules = [
        nn.ReLU(),
        nn.ReLU6(),
        nn.LeakyReLU(0.2),
        nn.PReLU(5),
        nn.PReLU(),
        nn.ELU(),
        nn.ELU(0.5),
        nn.SELU(),
        nn.CELU(2),
    ]
    modules += [
        nn.GELU(),
        nn.Sequential(nn.Tanh(), nn.GELU("tanh")),
        nn.SiLU(),
        nn.Mish(),
        nn.Softplus(2, 3),
        nn.Softsign(),
        nn.Hardtanh(-1, 2),
    ]
    modules += [
        nn.Hardswish(),
        nn.Hardsigmoid(),
        nn.LogSigmoid(),
        nn.Tanhshrink(),
        nn.Softshrink(),
        nn.Hardshrink(),
        nn.RReLU(),
    ]
    modules += [
        nn.Threshold(0.1, 7),
        nn.GLU(),
        nn.Softmax(1),
        nn.LogSoftmax(-1),
        nn.Softmin(2),
        nn.Dropout1d(0.2),
        nn.AlphaDropout(),
    ]
    functions = [
        torch.erf,
        torch.exp,
        torch.expm1,
        torch.sin,
        torch.cos,
        torch.atan,
        torch.sinh,
        torch.sign,
        torch.floor,
    ]
    functions += [torch.erfc, torch.asinh, lambda x: [f(x.tanh() * 0.9) for f in (torch.asin, torch.acos, torch.atanh)]]
    functions += [lambda x: ((x * x + 1.5).acosh(), x.hypot(x[0]), x.logaddexp(x[0]), x.copysign(x[0]))]
    functions += [torch.trunc, torch.round, torch.isnan, torch.square, torch.neg, torch.nan_to_num]
    functions += [
        lambda x: (
            (x.abs() + 1).log2(),
            x.abs().log1p(),
            (x * x + 1).rsqrt(),
            1 / (x.abs() + 1),
            2**x,
            x**3,
            x.abs() ** 0.5,
        ),
        lambda x: (
            1 - x,
            torch.add(x, x[0], alpha=2),
            x - x[..., :1],
            x / (x[:, 0, None].abs() + 1),
            x * torch.arange(4),
        ),
        lambda x: (
            x // 0.7,
            x % 0.7,
            x.fmod(0.7),
            torch.div(x, 0.3, rounding_mode="trunc"),
            (x * 5).long() // 2,
            (x * 5).int() % 3,
        ),
        lambda x: (
            x.clamp(-1, 0.5),
            x.clamp(min=x.flip(2)),
            torch.maximum(x, x[:1]),
            torch.min(x, -x),
            torch.atan2(x, x.flip(2)),
        ),
        lambda x: (
            x > 0,
            (x <= 0) | (x >= 1),
            ~(x < 0) & (x != 1),
            x.bool(),
            (x > 0).float() * x,
            (x > 0).sum(2),
            x.double(),
        ),
        lambda x: (
            torch.where(x > 0, x, 0.5),
            torch.where(x[0] > 0, 1, 2),
            x.masked_fill(x[:, :1] > 0, -torch.inf).exp(),
        ),
        lambda x: (
            torch.lerp(x, x.flip(2), 0.3),
            torch.addcmul(x, x, x, value=2),
            x.detach() + x,
            F.normalize(x, dim=2),
        ),
    ]
    return Bundle([*(module.eval() for module in modules), *functions]), (torch.randn(3, 5, 4),)


def reductions():
    def make(draw):
        dim, keep, correction = draw.choice([0, 1, -1, 2]), draw.random() < 0.5, draw.choice([0, 1])
        dims, order = draw.choice([dim, (1, 2), (0, -1), None]), draw.choice([1, 2, 3, torch.inf])
        function = draw.choice(
            [
                lambda x: (x.sum(dims, keep), x.mean(dims, keep), x.mean()),
                lambda x: (x.amax(dims or (), keep), x.prod(dim, keep), x.min()),
                lambda x: (x.var(dims, correction=correction, keepdim=keep), x.std(dim, bool(correction), keep)),
                lambda x: (tuple(x.max(dim, keep)), x.argmin(dim, keep), x.argmax()),
                lambda x: (torch.linalg.vector_norm(x, order, dims, keep), x.norm(dim=dim), x.logsumexp(dim, keep)),
                lambda x: ((x > 1).any(dim, keep), (x > -1).all(dim), x.cumsum(dim)),
                lambda x: (tuple(x.topk(2, -1, keep)), tuple(x.sort(dim, keep))),
                lambda x: (tuple(x.median(dim, keep)), tuple(x.kthvalue(1, dim, keep)), torch.std_mean(x, dims)),
                lambda x: (torch.bucketize(x.round(), torch.arange(-1.0, 2), right=keep), torch.cdist(x, x, order)),
            ]
        )
        return function if draw.random() < 0.5 else lambda x: function(x.permute(0, 3, 2, 1))

    model, example = drawn(make, 18, torch.randn(3, 4, 5, 6))
    scans = [lambda x: (x.cumprod(2), x.logcumsumexp(1), tuple(x.round().cummax(-1)), x.cummin(0).values)]
    return Bundle([*model.branches, *scans, lambda x: torch.searchsorted(x.sort().values, x[..., :2])]), example


def assigned(x):
    y = x.clone()
    y[:, 0] = x[:, -1]
    y[..., 1:3] *= 2
    y[:, :, ::2] += 1
    y[y > 1] = 0
    return y


def shapes_and_indexing():
    def tokens(x):
        return (x.abs() * 2).long().clamp(max=3)

    def tied(x, embedding):
        return F.linear(embedding(tokens(x[..., 0])), embedding.weight)

    branches = [
        lambda x: (
            x.flatten(1),
            x.view(-1, 4),
            x.view(-1, 4).tanh().view(x.shape[0], x.shape[1], 2, 2),
            x.view(x.shape[0], -1, 2),
        ),
        lambda x: (
            x.mT,
            x.permute(2, 0, 1).flatten(0, 1),
            x[None, :, None].squeeze(0),
            x.movedim(0, -1),
            x[0].T,
            x[:, 0].t(),
        ),
        lambda x: (
            x[:, -1],
            x[:, 1:],
            x[:, :-1:2, 1],
            x[..., -2:],
            x[:, -2:],
            x[..., [2, 0, -1]],
            x.narrow(2, 1, 2),
            x[:, : x.shape[1] // 2],
        ),
        lambda x: (
            x.chunk(2, -1),
            x.split([1, 3], 2),
            x.unbind(2),
            torch.stack([x, -x], 2),
            torch.cat([x, x.mT.mT[:, :2]], 1),
        ),
        lambda x: (
            x[:, :1].expand(-1, x.shape[1], -1),
            x.repeat(1, 2, 2),
            x[:, -1:].repeat(1, x.shape[1], 1),
            x.repeat_interleave(2, 1),
        ),
        lambda x: (
            x.flip(1, 2),
            x.roll(2, 1),
            x.unfold(1, 3, 2),
            x.tril(),
            x.triu(1),
            torch.zeros_like(x) + x.new_ones(x.shape[0], 1, 1),
        ),
        lambda x: (
            x.gather(2, tokens(x)[..., :2]),
            x[torch.arange(x.shape[0]), tokens(x)[:, 0, 0] % 2],
            x.index_select(2, tokens(x)[0, 0]),
        ),
        lambda x: (
            F.pad(x, (1, -1, 2, 0), value=2),
            F.one_hot(tokens(x), 4),
            x * torch.arange(1, x.shape[1] + 1)[:, None] / x.shape[1],
        ),
        lambda x: (
            x @ x.mT,
            x @ x[0, 0],
            torch.einsum("btc,bsc->bts", x, x),
            torch.bmm(x.mT, x),
            F.cosine_similarity(x, x.flip(2), 2),
        ),
        lambda x: [F.interpolate(x.mT, scale_factor=2, mode=mode) for mode in ("nearest", "linear")],
        assigned,
        Calling(
            lambda x, positions, token: torch.cat(
                [token.expand(x.shape[0], -1, -1), x + positions[:, : x.shape[1]]], 1
            ),
            torch.randn(1, 40, 4),
            torch.randn(1, 1, 4),
        ),
        Calling(
            lambda x, kernel, scale: (x @ kernel.T * scale, torch.addmm(kernel[0], x[:, 0], kernel)),
            torch.randn(4, 4),
            torch.tensor(2.0),
        ),
        Calling(tied, nn.Embedding(4, 3, padding_idx=0)),
        Calling(lambda x, dense: dense(dense(x)) + dense(x[0, 0]), nn.Linear(4, 4, bias=False)),
        Calling(lambda x, layer: layer(x.mT), nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 2, 2))),
        Calling(lambda x, layer: layer(x, x), nn.Bilinear(4, 4, 2)),
    ]
    return Bundle(branches), (torch.randn(3, 6, 4),)


def scattering():
    def make(draw):
        dim, include = draw.choice([0, -1, 2]), draw.random() < 0.5
        how, size = draw.choice(["sum", "mean", "amax", "amin"]), 4 if dim else 1

        def places(x):
            return (x.abs() * 3).long() % size

        def put(x):
            y = x * 2
            y[torch.arange(x.shape[0]), :, places(x)[:, 0, 0]] = x[..., 0]
            y[..., [3, 1]] += x[..., :2]
            return y

        return draw.choice(
            [
                lambda x: (x.scatter(dim, places(x)[..., :2], x.flip(2)), x.scatter(dim, places(x)[..., :1], 7)),
                lambda x: x.scatter_reduce(dim, places(x), x.flip(2), how, include_self=include),
                lambda x: (x.scatter_add(dim, places(x), x), x.index_add(2, places(x)[0, 0], x, alpha=2)),
                put,
            ]
        )

    return drawn(make, 10, torch.randn(3, 6, 4))


def paddings():
    def make(draw):
        before, after = sizes(draw, 2, -1, 0, 1, 3)
        mode, follows_length = draw.choice(["constant", "reflect", "replicate", "circular"]), draw.random() < 0.5
        return lambda x: F.pad(x, (before, -x.shape[2] % 4 if follows_length else after), mode)

    model, example = drawn(make, 10, torch.randn(2, 3, 10))
    patches = Calling(lambda x, dense: dense(F.pad(x, (0, -x.shape[2] % 4)).unflatten(2, (-1, 4))), nn.Linear(4, 2))
    return Bundle([*model.branches, patches]), example


def bags_and_packed_sequences():
    def bags(x, layer):
        tokens = (x[..., 0].abs() * 3).long() % 5
        weights = x[..., 1] if layer.mode == "sum" else None
        return layer(tokens, None, weights), layer(tokens[0], torch.tensor([0, 1, 1]))

    def packed(x, layer):
        lengths = 1 + (x[:, 1:, 0] > 0).sum(1)
        frames = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        outputs, last = layer(frames)
        return nn.utils.rnn.pad_packed_sequence(outputs, True, -1.0, x.shape[1]), last

    branches = [Calling(bags, nn.EmbeddingBag(5, 3, mode=mode, padding_idx=1)) for mode in ("sum", "mean", "max")]
    layers = [nn.LSTM(4, 3, bidirectional=True, batch_first=True), nn.GRU(4, 3, 2)]
    return Bundle([*branches, *(Calling(packed, layer) for layer in layers)]), (torch.randn(3, 6, 4),)


def resizing():
    modes = [{"mode": "nearest"}, {"mode": "bilinear"}, {"mode": "bilinear", "align_corners": True}]
    branches = [nn.Upsample(scale_factor=2, **mode) for mode in modes] + [nn.Upsample((7, 3)), nn.PixelShuffle(2)]
    branches += [lambda x: (F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), align_corners=False), x.diagonal(1, 2, 3))]
    branches += [lambda x: F.grid_sample(x, x[:, :2].permute(0, 2, 3, 1), "nearest", align_corners=True)]
    branches += [nn.AdaptiveAvgPool2d((3, 2)), Calling(lambda x, layer: layer(x[0]), nn.Conv2d(4, 2, 2))]
    return Bundle(branches), (torch.randn(2, 4, 5, 6),)


def spectra():
    def filtered(x, gains):
        window = torch.hann_window(12)
        spectrum = torch.stft(x[:, 0], 16, 4, 12, window, return_complex=True)
        masked = spectrum * torch.view_as_complex(gains) / (1 + 0.5j)
        return (
            torch.istft(masked, 16, 4, 12, window),
            spectrum.abs(),
            torch.polar(spectrum.abs().sqrt(), spectrum.angle()),
        )

    def mixed(x, weights):
        spectrum = torch.fft.rfft(x, 24, norm="ortho")
        kept = torch.zeros_like(spectrum)
        kept[..., :5] = torch.einsum("bif,iof->bof", spectrum[..., :5].conj(), weights)
        return torch.fft.irfft(kept, 23)

    branches = [
        Calling(filtered, torch.randn(9, 1, 2)),
        Calling(mixed, torch.randn(3, 3, 5, dtype=torch.complex64)),
        lambda x: (torch.fft.fft2(x).real, torch.fft.irfft(torch.fft.rfft(x) ** 2)),
        lambda x: torch.fft.irfft(torch.fft.rfft(x[:, :1, :20], 2100).conj() * 1j, 2100),
        lambda x: torch.complex(x.tanh(), x.flip(1)).exp().sum(1).imag,
    ]
    return Bundle(branches), (torch.randn(2, 3, 40),)


def selections():
    def unpadded(x, norm):
        rows, keep = (x * 2).view(-1, 4), x[..., 0].reshape(-1) > 0
        rows[keep] = norm(rows[keep][None].mT).mT[0]
        return rows.view(x.shape)

    def packed(x, layer):
        lengths = 1 + (x[:, 1:, 0] > 0).sum(1)
        frames = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(layer(frames)[0], True)[0]

    def unpooled(x):
        return F.max_unpool1d(*F.max_pool1d(x, 2, return_indices=True), 2)

    stored = nn.Module()
    stored.register_buffer("mask", torch.tensor([True, False, True, True]))
    branches = [
        Calling(unpadded, nn.BatchNorm1d(4).eval()),
        Calling(packed, nn.GRU(4, 3, batch_first=True)),
        Calling(lambda x, own, dense: dense(x[..., own.mask] + x[..., np.arange(4) > 0]), stored, nn.Linear(3, 2)),
        Calling(lambda x, layer: layer(x[:, :2], x, x), nn.MultiheadAttention(4, 2, batch_first=True)),
        lambda x: (x[x > 0].sum(), (x[..., 0] > 0).nonzero(), x.masked_scatter(x > 0, x.flip(1))),
        lambda x: x[0].repeat_interleave((x[0, :, 0] > 0) + 1, 0),
        lambda x: torch.einsum("bld,bln,bld->bldn", x, x, x),
        lambda x: (einops.rearrange(x, "b t (h c) -> b h t c", h=2), x.clone().as_strided((2, 2), (1, 2), 1)),
        unpooled,
    ]
    return Bundle(branches), (torch.randn(3, 6, 4),)


def whole_numbers():
    branches = [
        lambda x: (x // 7, x // -7, x % 7, x % -7, x.fmod(7), x.div(7, rounding_mode="trunc"), x // (x.flip(1) | 1)),
        lambda x: (x >> 3, x << 2, x & 0xF0F, x ^ x.flip(1), ~x, x >> (x & 7)),
        lambda x: (x * 1_000_003 + 2**40, x.abs(), x.sign(), x**3, x.clamp(-5, 2**35), x.sum(1), x.cumsum(1)),
        lambda x: (x.argmax(1), x.sort().values, x.to(torch.uint8) - 200, x.to(torch.int8) * 3, x.int() // 3),
    ]
    return Bundle(branches), (torch.randint(-100, 100, (3, 5)),)
