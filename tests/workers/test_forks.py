"""Workers that are forked from a server, and those that start cold."""

import os
import signal
import sys
from dataclasses import dataclass

import pytest

from harness.workers.launcher import Launcher
from harness.workers.messages import Cause, WorkerFailure
from harness.workers.task import Task


@dataclass(frozen=True)
class Look(Task):
    """Describe the worker, and leave a mark in it."""

    def run(self, context):
        was_marked = hasattr(sys, "mark")
        sys.mark = True
        loaded = {name for name in ("torch", "tensorflow") if sys.modules.get(name)}
        return {"parent": os.getppid(), "was_marked": was_marked, "loaded": loaded, "folder": os.getcwd()}


class CountCores(Task):
    def run(self, context):
        return len(os.sched_getaffinity(0))


class Crash(Task):
    def run(self, context):
        os.kill(os.getpid(), signal.SIGSEGV)


class ReturnTensor(Task):
    def run(self, context):
        return sys.modules["torch"].ones(1)


@pytest.mark.parametrize(("framework", "loaded"), [("torch", {"torch"}), ("tf", {"tensorflow"}), (None, set())])
def test_forks_share_a_server_and_its_one_framework_but_no_state(tmp_path, framework, loaded):
    first, second = (Launcher(threads=1).call(framework, Look()) for _ in range(2))
    assert first == second and first["parent"] != os.getpid()
    assert (first["loaded"], first["was_marked"], first["folder"]) == (loaded, False, str(tmp_path))


@pytest.mark.parametrize(("launcher", "cold"), [(Launcher(), True), (Launcher(device="cuda"), False)])
def test_a_cold_worker_and_one_for_a_gpu_are_never_forked(launcher, cold):
    with launcher.start(None, cold=cold) as worker:
        assert worker.call(Look())["parent"] == os.getpid() and not worker.is_forked


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="This system cannot bind a process to cores")
@pytest.mark.parametrize("cold", [False, True])
def test_a_worker_keeps_to_its_cores(cold):
    with Launcher(threads=1).start(None, cold=cold) as worker:
        assert worker.call(CountCores()) == 1


def test_a_changed_environment_gets_a_server_of_its_own(monkeypatch):
    before = Launcher().call(None, Look())["parent"]
    monkeypatch.setenv("TF_ENABLE_ONEDNN_OPTS", "0")  # a framework reads such a switch as it is imported
    assert Launcher().call(None, Look())["parent"] != before


def test_a_crash_is_named_and_the_server_goes_on():
    server = Launcher().call(None, Look())["parent"]
    with pytest.raises(WorkerFailure, match="Segmentation fault") as raised:
        Launcher().call(None, Crash())
    assert raised.value.cause is Cause.FAILED and Launcher().call(None, Look())["parent"] == server


def test_a_server_that_has_died_is_replaced():
    server = Launcher().call(None, Look())["parent"]
    os.kill(server, signal.SIGKILL)
    os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
    assert Launcher().call(None, Look())["parent"] != server


def test_a_reply_cannot_bring_a_framework_into_the_parent():
    with pytest.raises(TypeError, match="would import a framework"):
        Launcher(threads=1).call("torch", ReturnTensor())
    assert "torch" not in sys.modules
