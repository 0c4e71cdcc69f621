import json
import os
import sys
from dataclasses import dataclass

import hypothesis
import pytest

from harness import cli
from tests.frameworks import POOLS
from tests.pooled import use_pools

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def session_folders(tmp_path_factory):
    os.environ["TWINBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    yield
    for pool in POOLS.values():
        pool.shutdown()
    assert not {"tensorflow", "torch"} & sys.modules.keys()


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pooled(monkeypatch):
    use_pools(monkeypatch)


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def twinbench(capsys):
    """Run a command line, split at spaces; further arguments are passed whole."""

    def run(line, *more):
        status = cli.run([*line.split(), *map(str, more)])
        return Ran(status, *capsys.readouterr())

    return run
