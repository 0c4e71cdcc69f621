"""A user's script, whose classes exist only in `__main__`. It saves what its calls return for the test to judge."""

import json
import linecache
import threading
from pathlib import Path

import numpy as np
import torch
from numpy.random import rand
from torch import nn
from torch.utils.data import DataLoader, Dataset

import twinbench
from harness.workers.fork_server import fork_servers

GAIN = 3.0


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.utils.parametrizations.weight_norm(nn.Linear(4, 6))
        self.dropout = nn.Dropout(0.5)
        self.last = nn.Linear(6, 2)

    def forward(self, x):
        return GAIN * self.last(self.dropout(self.first(x).tanh()))


class Noisy(Dataset):
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __len__(self):
        return 32

    def __getitem__(self, index):
        return torch.tensor(self.generator.random(2))


class NoisyByName(Noisy):
    def __getitem__(self, index):
        return torch.tensor(rand(2))


def run_as_cell(source):
    """Run code as a notebook does: from no file, but with its source in `linecache`."""
    linecache.cache["<cell 7>"] = (len(source), None, source.splitlines(keepends=True), "<cell 7>")
    exec(compile(source, "<cell 7>", "exec"), globals())


def refusal(source):
    try:
        twinbench.port(source, to="keras")
    except twinbench.InputError as error:
        return str(error)


model, x = Net(), torch.randn(5, 4)
model(x).square().mean().backward()
torch.optim.SGD(model.parameters(), 0.1).step()

returned = {}
with fork_servers():  # only to save the test the imports of each call
    report = twinbench.port((model, (x,)), to="tflite", out="from_pair")
    returned |= {"report": report, "html": report._repr_html_(), "still_training": model.training}
    twinbench.port(lambda: (model, x), to="tflite", out="from_function")
    returned["result"] = twinbench.compare((model, x), arms="torch:eager", quick=True, out="compared").to_dict()
    returned["loader"] = twinbench.diagnose(DataLoader(Noisy(), 4, num_workers=2), timeout=None)
    returned["right_loader"] = twinbench.diagnose(DataLoader(NoisyByName(), 4, num_workers=2), timeout=None)
    run_as_cell("class Odd(nn.Linear):\n    def forward(self, x):\n        return super().forward(x).lgamma()\n")
    returned["from_cell"] = refusal((globals()["Odd"](4, 2), x))
    returned["model_alone"] = refusal(model)
    model.lock = threading.Lock()
    returned["with_lock"] = refusal((model, x))

np.savez("expected.npz", x=x, output=model.eval()(x).detach())
Path("returned.json").write_text(json.dumps(returned))
