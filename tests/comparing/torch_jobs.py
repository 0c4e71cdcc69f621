"""Whole jobs and bare pipelines as torch users write them. keras_jobs.py has the twins of several."""

import torch
from job_data import labelled, tokens_of_many_lengths
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset


class Classifier(nn.Module):
    """It takes its channels first, and meets the frameworks' traps: a stride, batch norm, two biases and a flatten."""

    def __init__(self, activation=F.relu, dropout=0.2):
        super().__init__()
        self.conv, self.norm = nn.Conv1d(3, 4, 3, stride=2, padding=1), nn.BatchNorm1d(4)
        self.rnn, self.drop, self.head = nn.LSTM(4, 5, batch_first=True), nn.Dropout(dropout), nn.Linear(20, 3)
        self.activation = activation

    def forward(self, x):
        h, _ = self.rnn(self.activation(self.norm(self.conv(x))).transpose(1, 2))
        return self.head(self.drop(h.transpose(1, 2).flatten(1)))


def loader(batch_size=8, scale=1.0, seed=0):
    x, y = map(torch.from_numpy, labelled(seed=seed))
    return DataLoader(TensorDataset(scale * x.transpose(1, 2), y), batch_size, shuffle=True)


def classifier(model=None, weight_decay=0.05, **changes):
    model = model or Classifier()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2, weight_decay=weight_decay)
    job = {
        "model": model,
        "data": loader(),
        "validation": loader(seed=1),
        "loss": nn.CrossEntropyLoss(label_smoothing=0.1),
        "optimizer": optimizer,
        "scheduler": torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 200),
        "clip_norm": 0.5,
    }
    return job | changes


def with_slips():
    loss = nn.CrossEntropyLoss(label_smoothing=0.1, reduction="sum")
    return classifier(Classifier(dropout=0.4), weight_decay=0.5, loss=loss, data=loader(batch_size=16))


def with_another_activation():
    return classifier(Classifier(torch.tanh))


def with_another_gradient():
    """Only the gate can tell: the loss has the same value."""

    def loss(logits, labels):
        return F.cross_entropy(logits, labels, label_smoothing=0.1) + logits.mean() - logits.mean().detach()

    return classifier(loss=loss)


class Tagger(nn.Module):
    """Time comes first, and there is dropout between its stacked layers."""

    def __init__(self):
        super().__init__()
        self.embed, self.rnn, self.head = nn.Embedding(12, 4), nn.GRU(4, 5, 2, dropout=0.2), nn.Linear(5, 4)

    def forward(self, tokens):
        return {"logits": self.head(self.rnn(self.embed(tokens))[0])}


def tagger():
    model, weights = Tagger(), torch.tensor([0.5, 1.0, 2.0, 1.0])
    data = [(torch.tensor(x.T), torch.tensor(y.T)) for x, y in tokens_of_many_lengths()]
    groups = [{"params": model.rnn.parameters()}, {"params": model.head.parameters(), "lr": 0.5}]
    return {
        "model": model,
        "data": data,
        "loss": lambda result, tags: F.cross_entropy(result["logits"].flatten(0, 1), tags.flatten(), weights),
        "optimizer": torch.optim.SGD(groups, 0.1, momentum=0.9),
    }


def transcriber():
    """Its targets are end to end, one of them cannot fit, and its loss has a term from `torch.distributions`."""
    symbols, frames, lengths = torch.tensor([1, 2, 2, 1, 1, 1, 2]), torch.tensor([8, 6, 3]), torch.tensor([3, 1, 3])

    def loss(logits, targets):
        prior = torch.distributions.Normal(logits, 1.0).log_prob(torch.zeros(())).mean()
        spread = F.gaussian_nll_loss(logits[..., 0], logits[..., 1], logits[..., 2].exp())
        return F.ctc_loss(logits.log_softmax(-1).transpose(0, 1), *targets, zero_infinity=True) - prior + spread

    return {"model": nn.Linear(3, 3), "data": [(torch.randn(3, 8, 3), (symbols, frames, lengths))], "loss": loss}


def autoencoder():
    return nn.Sequential(nn.Linear(3, 2), nn.Tanh(), nn.Linear(2, 3)), (torch.randn(4, 8, 3),)


class _FromZero(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(3, 4)

    def forward(self, x):
        return self.cell(x, torch.zeros(x.shape[0], 4, dtype=torch.double))


def in_float64():
    model, (x, y) = _FromZero().double(), labelled()
    return {"model": model, "data": (torch.tensor(x[:, 0]).double(), torch.tensor(y))}


def without_data():
    return {"model": Classifier(), "example": torch.randn(1, 3, 8), "loss": nn.CrossEntropyLoss()}


def pipeline():
    return loader()


def scaled_pipeline():
    return loader(scale=2.0)


def misspelt():
    return {"model": Classifier(), "data": loader(), "optimiser": None}


def loss_of_each_example():
    return classifier(loss=nn.CrossEntropyLoss(reduction="none"))


def with_text():
    return classifier(data=[(torch.zeros(2, 3, 8), ["left", "right"])])


def with_no_batch():
    return classifier(data=DataLoader(loader().dataset, 100, drop_last=True))
