"""Which of an arm's processes its start-up figures come from."""

import dataclasses

import pytest

import harness
from harness.measure.observation import Observe, StartUp
from harness.workers.launcher import Launcher
from harness.workers.worker import Worker
from tests.gate import TINY

COLD = StartUp(setup_s=111.0, first_step_s=222.0, peak_host_bytes=10**10)


@pytest.fixture
def marked_cold_starts(monkeypatch):
    """Give whatever a worker that is not forked reports about its start the figures `COLD`."""
    receive = Worker.receive

    def marking(worker, *arguments):
        event = receive(worker, *arguments)
        if worker.is_forked or not hasattr(event, "reply"):
            return event
        worker.started = dataclasses.replace(worker.started, import_s=333.0)
        if isinstance(event.reply, tuple):
            return dataclasses.replace(event, reply=(event.reply[0], COLD))
        return dataclasses.replace(event, reply=dataclasses.replace(event.reply, start_up=COLD))

    monkeypatch.setattr(Worker, "receive", marking)


@pytest.mark.parametrize(("name", "forked"), [("frae", [True, True]), ("siamese", [False, True])])
def test_start_up_and_memory_come_from_the_one_cold_process(marked_cold_starts, name, forked):
    """Parity runs the siamese model without its dropout, so there the first round is the cold start."""
    settings = TINY[name] | ({"dropout": 0.1} if name == "siamese" else {})
    (arm,) = harness.compare(name, settings=settings, arms="torch:eager", rounds=2).arms
    assert (arm.import_s, arm.setup_s, arm.first_step_s, arm.peak_host_bytes) == (333, 111, 222, 10**10)
    assert arm.startup_s == 666 and arm.warm_first_step_s not in (None, 222)
    assert [sample.forked for sample in arm.samples] == forked
    assert {(sample.import_s, sample.setup_s) for sample in arm.samples} == {(333, 111)}


def test_xla_starts_with_an_empty_cache_and_later_processes_find_it_filled(monkeypatch):
    start, submit, cached, tasks = Launcher.start, Worker.submit, [], []

    def looking(launcher, framework, cache=None, cold=False):
        cached.append(len(list(cache.glob("xla/*"))))
        return start(launcher, framework, cache, cold)

    monkeypatch.setattr(Launcher, "start", looking)
    monkeypatch.setattr(Worker, "submit", lambda worker, task: tasks.append(task) or submit(worker, task))
    assert harness.compare("frae", settings=TINY["frae"], arms="tf:xla", rounds=2).succeeded
    cold, first, second = cached
    assert isinstance(tasks[0], Observe) and cold == 0 < first == second
