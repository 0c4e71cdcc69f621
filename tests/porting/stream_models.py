"""Torch models that are causal in time, and some that only nearly are."""

import torch
from torch import nn
from torch.nn import functional as F


class Model(nn.Module):
    """`compute` gets the model and the input, which is (batch, time, 4)."""

    def __init__(self, compute, **layers):
        super().__init__()
        self.compute = compute
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.compute(self, x)


def made(compute, frames=16, **layers):
    return Model(compute, **layers), (torch.randn(2, frames, 4),)


def convolutions():
    def compute(m, x):
        h = x.transpose(1, 2)
        padded = F.relu(m.norm(m.padded(F.pad(h, (4, 0)))))
        chomped = m.chomped(padded)[..., :-4]
        valid = m.valid(chomped + padded)
        after_valid = m.late(F.pad(valid, (1, 0), value=0.5))
        shifted = torch.cat([torch.zeros_like(x[:, :1]), x[:, :-1]], 1)
        return {
            "residual": (after_valid + h[..., 2:]).transpose(1, 2),
            "difference": x[:, 1:] - x[:, :-1],
            "shifted": shifted * x.cumsum(1),
            "windows": x.unfold(1, 3, 1).amax(-1),
            "last": x[:, -3:].flatten(1),
        }

    return made(
        compute,
        padded=nn.Conv1d(4, 4, 3, dilation=2),
        norm=nn.BatchNorm1d(4),
        chomped=nn.Conv1d(4, 4, 3, dilation=2, padding=4, groups=4),
        valid=nn.Conv1d(4, 4, 3),
        late=nn.Conv1d(4, 4, 2),
    )


def recurrences():
    def compute(m, x):
        first = m.first.weight[:, None].expand(-1, x.shape[0], -1).contiguous()
        sequence, (_, memory) = m.lstm(x, (first, first.tanh()))
        late, _ = m.gru(m.valid(sequence.transpose(1, 2)).permute(2, 0, 1))
        state, frames = x.new_ones(x.shape[0], 3), []
        for frame in m.norm(x).unbind(1):
            state = m.cell(frame - m.guess(state), state)
            frames.append(state)
        return {"looped": torch.stack(frames, 1), "logits": m.head(late[-1]), "memory": memory[-1]}

    return made(
        compute,
        first=nn.Embedding(2, 5),
        lstm=nn.LSTM(4, 5, 2, batch_first=True),
        valid=nn.Conv1d(5, 4, 3),
        gru=nn.GRU(4, 6),
        head=nn.Linear(6, 3),
        norm=nn.LayerNorm(4),
        cell=nn.GRUCell(4, 3),
        guess=nn.Linear(3, 4),
    )


def predicting():
    """Its last step's update is never read, so the rolled loop is one step short."""

    def compute(m, x):
        state, guesses = x.new_zeros(x.shape[0], 3), []
        for frame in m.valid(x.transpose(1, 2)).unbind(2):
            guesses.append(m.guess(state))
            state = m.cell(frame - guesses[-1], state)
        return torch.stack(guesses, 1)

    return made(compute, valid=nn.Conv1d(4, 4, 2), cell=nn.GRUCell(4, 3), guess=nn.Linear(3, 4))


def from_the_first_frame():
    def compute(m, x):
        averages = [x[:, 0]]
        for time in range(1, x.shape[1]):
            averages.append(torch.tanh(0.9 * averages[-1] + 0.1 * x[:, time]))
        return torch.stack(averages, 1), x - x[:, :1], m.conv(F.pad(x.transpose(1, 2), (2, 0), "replicate"))

    return made(compute, conv=nn.Conv1d(4, 2, 3))


def strided():
    def compute(m, x):
        image = m.image(F.pad(x[:, None], (0, 0, 2, 0)))
        h = F.max_pool1d(m.strided(image.transpose(1, 2).flatten(2).transpose(1, 2)), 2)
        return h, x[:, ::2].reshape(x.shape[0], -1, 8)

    return made(compute, 24, image=nn.Conv2d(1, 2, 3, padding=(0, 1)), strided=nn.Conv1d(8, 3, 3, stride=2))


def tagger():
    def compute(m, x):
        h = F.relu(m.conv(F.pad(x.transpose(1, 2), (2, 0)))).transpose(1, 2)
        return m.head(m.rnn(h)[0])

    return made(compute, conv=nn.Conv1d(4, 8, 3), rnn=nn.GRU(8, 8, batch_first=True), head=nn.Linear(8, 3))


def centred():
    def compute(m, x):
        return m.rnn(m.conv(x.transpose(1, 2)).transpose(1, 2))[0][:, -1]

    return made(compute, conv=nn.Conv1d(4, 4, 5, padding=2), rnn=nn.GRU(4, 4, batch_first=True))


def two_way():
    return made(lambda m, x: m.rnn(x)[0], rnn=nn.GRU(4, 4, batch_first=True, bidirectional=True))


def attending():
    return made(lambda m, x: m.attention(x, x, x)[0], attention=nn.MultiheadAttention(4, 2, batch_first=True))


def standardised():
    return made(lambda m, x: x - x.mean(1, keepdim=True))


def relative_to_last():
    return made(lambda m, x: x - x[:, -1:])


def divided_by_length():
    return made(lambda m, x: x.cumsum(1) / x.shape[1])
