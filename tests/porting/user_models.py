"""torch models as users write them: loops in several styles, and what cannot be ported."""

import torch
from torch import nn
from torch.nn import functional as F


class Looping(nn.Module):
    def __init__(self, loop):
        super().__init__()
        self.loop, self.dense, self.convolution = loop, nn.Linear(8, 4), nn.Conv1d(4, 4, 3, padding=1)
        self.cells, self.layer = nn.ModuleList([nn.GRUCell(4, 4), nn.LSTMCell(4, 4)]), nn.GRU(4, 4, 2, batch_first=True)

    def step(self, frame, state):
        return torch.tanh(self.dense(torch.cat([frame, state], -1)))

    def forward(self, x):
        return self.loop(self, x)


def by_index(model, x):
    state, states = x.new_zeros(x.shape[0], 4), []
    for time in range(x.shape[1]):
        states.append(state := model.step(x[:, time], state))
    return torch.stack(states, 1)


def by_assignment(model, x):
    x = model.convolution(x.transpose(1, 2))
    state, states = x.mean(2), torch.zeros(x.shape[0], x.shape[2], 4)
    for time in reversed(range(x.shape[2])):
        states[:, time] = state = model.step(x[:, :, time] + x.mean(2), state)
    return states, state


def stacked_cells(model, x):
    frames, total = x.unbind(1), 0
    for cell in model.cells:
        state, outputs = None, []
        for frame in frames:
            state = cell(frame, state)
            outputs.append(state[0] if isinstance(state, tuple) else state)
            total = total + outputs[-1]
        frames = outputs
    return torch.cat([frame[:, None] for frame in frames], 1), total / x.shape[1]


def with_history(model, x):
    """The last step's new state is never read."""
    state, outputs = x.new_zeros(x.shape[0], 8), []
    for frame in x.unbind(1):
        outputs.append(model.step(frame, state[:, :4] + state[:, 4:]))
        state = torch.cat([outputs[-1], state[:, :4]], 1)
    return torch.stack(outputs, 1)


def forecasting(model, x):
    states = [x[:, -1]]
    for _ in range(15):
        states.append(model.step(x.mean(1), states[-1]))
    return torch.stack(states, 1)


def counting(model, x):
    state = x[:, 0]
    for time in range(x.shape[1]):
        state = model.step(x[:, time] * (time + 1), state)
    return state


def changing_late(model, x):
    """At the short lengths at which the step is looked for, it is a plain loop."""
    state = x[:, 0]
    for time in range(x.shape[1]):
        state = model.step(x[:, time], -state if time == 27 else state)
    return state


def frame_by_frame(model, x):
    """The first step differs, and one line before the loop repeats an op."""
    x, state, outputs = torch.einsum("bti,btj->bti", x, x) + torch.einsum("bti,bsi->bti", x, x), None, []
    for time in range(x.shape[1]):
        output, state = model.layer(x[:, time : time + 1], state)
        outputs.append(output)
    return torch.cat(outputs, 1)


def looping(loop, frames):
    return lambda: (Looping(loop), (torch.randn(1, frames, 4),))


long_loop = looping(by_index, 1000)
assigning_loop = looping(by_assignment, 30)
cell_loops = looping(stacked_cells, 30)
remembering_loop = looping(with_history, 30)
fixed_count_loop = looping(forecasting, 6)
counting_loop = looping(counting, 8)
deceptive_loop = looping(changing_late, 30)
layer_in_a_loop = looping(frame_by_frame, 30)


def projected_lstm():
    return nn.LSTM(4, 5, proj_size=2, batch_first=True), (torch.randn(1, 30, 4),)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv1d(4, 6, 3, 2, 1), nn.BatchNorm1d(6, momentum=0.3), nn.ReLU(), nn.Dropout(0.25)
        )
        self.features.extend([nn.Conv1d(6, 6, 3), nn.MaxPool1d(2), nn.Conv1d(6, 6, 1)])
        self.memory, self.head = nn.LSTM(6, 5, batch_first=True), nn.Linear(5, 3)
        self.attention = nn.MultiheadAttention(6, 2, dropout=0.125, batch_first=True)
        self.offset = nn.Parameter(torch.randn(3))

    def forward(self, signal, state):
        h = self.features(signal).transpose(1, 2)
        h, (last, _) = self.memory(self.attention(h, h, h)[0], state)
        return {"logits": self.head(h) + self.offset, "state": last}


def tagger():
    return Tagger(), (torch.randn(1, 4, 20), (torch.randn(1, 1, 5), torch.randn(1, 1, 5)))


def unsupported():
    def special(model, x):
        bessel = torch.i0(model.dense(x))
        return bessel + torch.lgamma(x).sum()

    return Looping(special), (torch.randn(1, 8),)


def branching():
    return Looping(lambda model, x: model.dense(x) if x.sum() > 0 else x), (torch.arange(8.0)[None] - 3.5,)


def fixing_the_length():
    return Looping(lambda model, x: model.dense(x) / int(x.shape[1])), (torch.randn(1, 6, 8),)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def own_gradient():
    return Looping(lambda model, x: Reversal.apply(model.dense(x))), (torch.randn(2, 8),)


def always_dropping():
    return Looping(lambda model, x: F.dropout(model.dense(x))), (torch.ones(9, 8),)


def only_a_model():
    return Tagger()


def selective_scan(model, x):
    """A state-space layer: its decay and its input depend on each frame."""
    steps = F.softplus(model.convolution(x.mT).mT)
    decay = torch.exp(torch.einsum("btd,dn->btdn", steps, -model.dense.weight.exp()))
    pushed = torch.einsum("btd,btn,btd->btdn", steps, x.repeat(1, 1, 2), x)
    state, outputs = x.new_zeros(x.shape[0], 4, 8), []
    for time in range(x.shape[1]):
        state = decay[:, time] * state + pushed[:, time]
        outputs.append(torch.einsum("bdn,bd->bn", state, x[:, time]))
    return torch.stack(outputs, 1)


scanning_loop = looping(selective_scan, 30)
