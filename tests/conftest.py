import importlib
import json
import multiprocessing
import os
import sys
from dataclasses import dataclass

import hypothesis
import pytest

from harness import cli
from harness.measure import load
from harness.workers import launcher
from harness.workers.fork_server import fork_servers
from tests.frameworks import POOLS

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def session_folders(tmp_path_factory):
    os.environ["TWINBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    with pytest.MonkeyPatch.context() as patch, fork_servers():  # all tests fork their workers from the same servers
        patch.setattr(launcher, "OWN_PACKAGES", (*launcher.OWN_PACKAGES, "tests"))  # for the faults that they plant
        # The other tests would make the machine busy.
        patch.setattr(load, "busy_seconds", dict)
        yield
    for process in multiprocessing.active_children():  # TensorFlow can take a minute to close its iterators
        process.kill()
    for pool in POOLS.values():
        pool.shutdown()
    assert not {"tensorflow", "torch"} & sys.modules.keys()


@pytest.fixture(autouse=True)
def own_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def forked_cold_starts(request, monkeypatch):
    """Spare each arm its own import of the framework, except in the tests of measuring and of `compare` itself."""
    if request.path.parent.name in ("measure", "workers") or request.path.name in ("test_compare.py", "test_tune.py"):
        return
    start = launcher.Launcher.start

    def forked(self, framework, cache=None, cold=False):
        worker = start(self, framework, cache)
        worker.is_forked &= not cold  # a row needs one start that counts as its own
        return worker

    monkeypatch.setattr(launcher.Launcher, "start", forked)


@pytest.fixture(scope="module", autouse=True)
def profiles_only_where_tested(request):
    """Spare each port the two workers that find out how its file suits a device."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.name not in ("test_devices.py", "test_released.py"):
            patch.setattr(importlib.import_module("harness.porting.port"), "add_device_fit", lambda *arguments: None)
        yield


def pytest_collection_modifyitems(items):
    """Start with the ports, whose files take longest, so that neither process is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "porting")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    """Forget the test's name. Only workers with one and the same environment can share a fork server."""
    os.environ["PYTEST_CURRENT_TEST"] = "a test"


@pytest.hookimpl(tryfirst=True)
def pytest_fixture_setup():
    pytest_pyfunc_call()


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
