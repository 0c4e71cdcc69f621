"""torch models and jobs that look like a fault and are none, and faults in their rarer forms."""

import os
import time

import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


class Applying(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def time_first():
    return Applying(lambda x, lstm: lstm(x)[0][-1], nn.LSTM(4, 5)), (torch.randn(20, 6, 4),)


def flattened_frames():
    return Applying(lambda x, gru: gru(x)[0].flatten(0, 1), nn.GRU(4, 5, batch_first=True)), (torch.randn(6, 20, 4),)


def viewed_as_time_first():
    return Applying(lambda x, gru: gru(x.view(-1, len(x), 4))[0][-1], nn.GRU(4, 5)), (torch.randn(6, 20, 4),)


def attention_over_the_batch():
    layer = nn.TransformerEncoderLayer(4, 2, 8)
    return Applying(lambda x, layer: layer(x).mean(1), layer), (torch.randn(6, 6, 4),)


def time_first_on_a_loader():
    """By itself, this model is a true time-first one."""
    data = DataLoader(TensorDataset(torch.randn(8, 20, 4), torch.randn(8, 20, 5)), 4, shuffle=True)
    return {"model": Applying(lambda x, gru: gru(x)[0], nn.GRU(4, 5)), "data": data}


def with_gradient(function, gradient):
    class Own(torch.autograd.Function):
        @staticmethod
        def forward(x):
            return function(x)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, upstream):
            return gradient(*ctx.saved_tensors, upstream)

    return Applying(lambda x, dense: Own.apply(3 * dense(x)), nn.Linear(4, 32)), (torch.randn(6, 4),)


def reversed_gradient():
    return with_gradient(torch.clone, lambda x, upstream: -upstream)


def spike():
    return with_gradient(lambda x: (x > 0).float(), lambda x, upstream: upstream / (1 + x.abs()) ** 2)


def clamped_straight_through():
    return with_gradient(lambda x: x.clamp(-1, 1), lambda x, upstream: upstream)


def scaled_signs():
    return with_gradient(lambda x: x.sign() * x.abs().mean(), lambda x, upstream: upstream)


def constant_gradient():
    return with_gradient(torch.round, lambda x, upstream: torch.ones_like(x))


def slope_left_out():
    return with_gradient(torch.sin, lambda x, upstream: upstream)


def job(loss, targets, *layers):
    return {"model": nn.Sequential(*layers), "data": (torch.randn(32, 4), targets), "loss": loss}


def squeezed_outputs():
    return job(lambda y, targets: F.mse_loss(y[:, 0], targets), 1e5 * torch.rand(32), nn.Linear(4, 1))


def squeezed_against_a_column():
    return job(lambda y, targets: (y[:, 0] - targets).square().mean(), torch.rand(32, 1), nn.Linear(4, 1))


def quantiles():
    def pinball(y, targets):
        levels = torch.tensor([0.1, 0.5, 0.9])
        return torch.maximum(levels * (targets - y), (levels - 1) * (targets - y)).mean()

    return job(pinball, torch.rand(32, 1), nn.Linear(4, 3))


def two_sigmoids():
    return job(nn.BCEWithLogitsLoss(), torch.rand(32, 1).round(), nn.Linear(4, 1), nn.Sigmoid())


def one_sigmoid():
    return job(nn.BCELoss(), torch.rand(32, 1).round(), nn.Linear(4, 1), nn.Sigmoid())


def sigmoid_and_distance():
    return job(nn.L1Loss(), torch.rand(32, 1).round(), nn.Linear(4, 1), nn.Sigmoid())


def log_softmax_twice():
    return job(nn.CrossEntropyLoss(), torch.arange(32) % 3, nn.Linear(4, 3), nn.LogSoftmax(1))


def sorted_job(shuffle=False, validated=slice(160, None)):
    x, labels = torch.randn(200, 4), torch.arange(200) // 50
    model = nn.Linear(4, 4)
    return {
        "model": model,
        "data": DataLoader(TensorDataset(x[:160], labels[:160]), 16, shuffle),
        "validation": (x[validated], labels[validated]),
        "optimizer": torch.optim.NAdam(model.parameters()),
    }


def shuffled_job():
    return sorted_job(True)


def validated_on_training_rows():
    return sorted_job(True, slice(140, None))


class Stepped(nn.Module):
    def __init__(self, style):
        super().__init__()
        self.style, self.gru = style, nn.GRU(4, 4, batch_first=True)

    def forward(self, x):
        state, output, outputs = None, 0, []
        for frame in x.split(1, dim=1):
            output, state = self.gru(frame + output if self.style == "feedback" else frame, state)
            state = state.detach() if self.style == "truncated" else state
            outputs.append(output)
        return torch.cat(outputs, 1)


def feeding_back():
    return Stepped("feedback"), (torch.randn(4, 100, 4),)


def truncated():
    return Stepped("truncated"), (torch.randn(4, 100, 4),)


class Stalling(nn.Module):
    """It rounds its code, if asked, and stalls on long sequences."""

    def __init__(self, stall, rounds):
        super().__init__()
        self.dense, self.stall, self.rounds = nn.Linear(4, 4), stall, rounds

    def forward(self, x):
        if x.shape[1] > 100:
            self.stall()
        return self.dense(x).round() if self.rounds else self.dense(x)


def hanging_and_wrong():
    return Stalling(lambda: time.sleep(600), rounds=True), (torch.randn(4, 10, 4),)


def crashing():
    return Stalling(os.abort, rounds=False), (torch.randn(4, 10, 4),)


def logits(rate=0.01, *last_layers, loss=F.cross_entropy):
    torch.manual_seed(0)
    made = job(loss, torch.arange(32) % 3, nn.Linear(4, 3), *last_layers)
    return made | {"optimizer": torch.optim.SGD(made["model"].parameters(), rate)}


def faster_logits():
    return logits(0.1)


def log_probabilities():
    return logits(0.01, nn.LogSoftmax(1), loss=F.nll_loss)


def bare():
    return nn.Linear(4, 3), (torch.randn(4, 4),)


def bare_with_a_sigmoid():
    return nn.Sequential(nn.Linear(4, 3), nn.Sigmoid()), (torch.randn(4, 4),)


def batches_of_four():
    return DataLoader(torch.ones(16, 2), 4)


def batches_of_eight():
    return DataLoader(torch.ones(16, 2), 8)


def layer_in_a_list():
    hidden = [nn.Linear(4, 4)]
    return Applying(lambda x, head: head(hidden[0](x)), nn.Linear(4, 2)), (torch.randn(6, 4),)


def layer_made_in_forward():
    return Applying(lambda x, dense: nn.Linear(4, 2)(dense(x)), nn.Linear(4, 4)), (torch.randn(6, 4),)


def teacher_in_a_list():
    teacher = [nn.Linear(4, 4)]
    return Applying(lambda x, dense: dense(x) - teacher[0](x).detach(), nn.Linear(4, 4)), (torch.randn(6, 4),)


def functional_dropout():
    return Applying(lambda x, dense: F.dropout(dense(x)), nn.Linear(4, 4)), (torch.randn(6, 4),)


def dropout_in_attention():
    attend = Applying(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5))
    return nn.Sequential(nn.Linear(4, 4), attend), (torch.randn(6, 9, 4),)


def sampling_beside_dropout():
    return Applying(lambda x, drop: drop(x) + torch.randn_like(x), nn.Dropout()), (torch.randn(6, 4),)


def likelihood_of_probabilities():
    return job(nn.NLLLoss(), torch.arange(32) % 3, nn.Linear(4, 3), nn.Softmax(1))


def likelihood_of_logits():
    return job(nn.NLLLoss(), torch.arange(32) % 3, nn.Linear(4, 3))


def recurrent_after_a_layer():
    """Dynamo's own record of this break does not name the GRU."""
    return Applying(lambda x, dense, gru: gru(dense(x))[0], nn.Linear(4, 4), nn.GRU(4, 4)), (torch.randn(6, 20, 4),)


def both_directions_in_one_view():
    gru = nn.GRU(4, 5, batch_first=True, bidirectional=True)
    return Applying(lambda x, gru: gru(x)[1].view(len(x), -1), gru), (torch.randn(6, 20, 4),)


def optimiser_of_another_model():
    return logits() | {"optimizer": logits()["optimizer"]}


def sorted_list_of_batches():
    return {"model": nn.Linear(4, 4), "data": [(torch.randn(8, 4), torch.full([8], at // 2)) for at in range(8)]}


def scanning():
    from models_torch import scan

    def run(x, cell):
        return scan(
            lambda state, frame: (cell(frame, state), state), torch.zeros_like(x[:, 0]), x, axis=1, mode="eager"
        )[1]

    return Applying(run, nn.RNNCell(4, 4)), (torch.randn(6, 20, 4),)


def reseeded_sampler():
    class Reseeded(torch.utils.data.Sampler):
        def __iter__(self):
            return iter(torch.randperm(64, generator=torch.Generator().manual_seed(0)).tolist())

    return torch.utils.data.DataLoader(torch.arange(64.0), 8, sampler=Reseeded())


def noise_seeded_by_place():
    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, at):
            return at + torch.randn(2, generator=torch.Generator().manual_seed(at))

    return torch.utils.data.DataLoader(Noisy(), 8)


def in_order():
    return torch.utils.data.DataLoader(torch.arange(64.0), 8)
