"""Timing on a machine that is busy or suspended, and of pipelines that deliver in bursts."""

import itertools
import os
import random
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import harness
from harness import machine
from harness.measure import bursts, load
from harness.measure.arm_run import ArmRun
from harness.measure.round import Round
from harness.measure.stopwatch import Stopwatch
from harness.measure.timing import AwaitingTurn, Turn
from harness.progress import silent
from harness.results.recommendation import recommendation
from harness.workers import awake
from harness.workers.launcher import Launcher
from harness.workers.worker import Worker

ARMS = {"arms": "torch:gather,torch:per-item", "settings": {"sequences": 2}}


@pytest.fixture
def short_rounds(monkeypatch):
    """Let every round end after its fewest turns."""
    run = Round.run
    monkeypatch.setattr(Round, "run", lambda self, runs: setattr(self, "seconds", 0) or run(self, runs))


def test_the_time_of_another_program_counts_and_a_workers_does_not(monkeypatch):
    monkeypatch.setattr(load, "busy_seconds", machine.busy_seconds)
    cores = os.sched_getaffinity(0)
    code = "import time; input(); start = time.process_time()\nwhile time.process_time() < start + 1: pass\n"
    code += "print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as spinner:
        clock = SimpleNamespace(monotonic=lambda: 0, thread_time=time.thread_time)
        monkeypatch.setattr(load, "time", clock)
        as_stranger, as_worker = load.LoadMeter(cores, []), load.LoadMeter(cores, [spinner.pid])
        spinner.stdin.write(b"\n")
        spinner.stdin.flush()
        spinner.stdout.readline()
        # Both meters get one reading, and a second for the spinner's second of work, however long that really took.
        monkeypatch.setattr(load, "busy_seconds", machine.busy_seconds().copy)
        clock.monotonic = lambda: 1
        as_stranger.count()
        as_worker.count()
        spinner.kill()
    assert as_stranger.other_cores() > 0.5 and as_stranger.other_cores() - as_worker.other_cores() > 0.5


def test_what_a_hypervisor_takes_is_not_another_programs(monkeypatch):
    monkeypatch.setattr(machine, "_read", lambda path: "cpu  9 9 9 9 9 9 9 9\ncpu3 100 0 100 5000 70 0 0 9000 0 0")
    assert machine.busy_seconds() == {3: 200 / os.sysconf("SC_CLK_TCK")}


@pytest.mark.parametrize(
    ("used", "cores", "busy"), [(0.1, 2, False), (0.6, 2, True), (0.95, 16, True), (0.6, 64, False), (None, 2, False)]
)
def test_how_much_is_too_much(used, cores, busy):
    assert load.is_busy(used, cores, "cpu") is busy


def test_a_busy_machine_gets_no_verdict_and_no_ratio_in_a_diff(monkeypatch, short_rounds):
    monkeypatch.setattr(load.LoadMeter, "other_cores", lambda meter: 99.0)
    result = harness.compare("windows", **ARMS, out="out")
    verdict = result.verdicts["tuned"]
    assert (verdict.status, verdict.samples, verdict.confidence) == ("inconclusive", 5, None)
    assert "other programs used 99.0 core(s)" in verdict.summary and "times as fast" not in verdict.summary
    assert "No recommendation" in recommendation(result, 100)
    document = harness.diff("out", "out")
    assert (document["status"], document["comparisons"][0]["busy"]) == ("not_comparable", ["old", "new"])


def test_a_sweep_runs_a_case_again_that_lost_its_verdict_to_a_busy_machine(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # for a machine lock of its own
    Path("suite.toml").write_text(f"workload = 'windows'\narms = '{ARMS['arms']}'\nquick = true\nset.sequences = 2")
    loads = itertools.chain([99.0], itertools.repeat(0.0))
    monkeypatch.setattr(load.LoadMeter, "other_cores", lambda meter: next(loads))
    assert [harness.sweep("suite.toml", out="out")["cases"][0]["kept"] for _ in range(3)] == [False, False, True]


def test_all_arms_start_a_pass_on_the_same_core(monkeypatch, short_rounds):
    send, cores = Worker.send, []

    def noting(worker, message):
        if isinstance(message, Turn) and message.seconds:
            cores.append(message.core)
        send(worker, message)

    monkeypatch.setattr(Worker, "send", noting)
    harness.compare("windows", **ARMS, quick=True)
    in_turn = itertools.islice(itertools.cycle(Launcher().cores), max(3, len(cores) // 2))
    assert cores[::2] == cores[1::2] == list(in_turn)


def test_a_round_that_was_disturbed_is_run_again(monkeypatch, short_rounds):
    loads = itertools.chain([0.0, 99.0], itertools.repeat(0.0))
    monkeypatch.setattr(load.LoadMeter, "other_cores", lambda meter: next(loads))
    result = harness.compare("windows", **ARMS)
    assert result.verdicts["tuned"].confidence == 0.95 and not result.was_busy
    assert [sample.round for sample in result.arms[0].samples] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("has_cold_start", [True, False])
def test_the_start_of_a_disturbed_round_is_not_the_rows(monkeypatch, short_rounds, has_cold_start):
    loads = itertools.chain([99.0], itertools.repeat(0.0))
    monkeypatch.setattr(load.LoadMeter, "other_cores", lambda meter: next(loads))
    start_timing, add_sample, caches = ArmRun.start_timing, ArmRun.add_sample, []

    def start(run):
        if not caches and not has_cold_start:  # as when parity has run on another job
            run.own_starts.clear()
        caches.append((run.cache / "compiled").exists())
        return start_timing(run)

    def add(run, figures, timing, worker):
        (run.cache / "compiled").touch()
        if figures.busy:
            timing = replace(timing, start_up=replace(timing.start_up, first_step_s=1e6))
        add_sample(run, figures, timing, worker)

    monkeypatch.setattr(ArmRun, "start_timing", start)
    monkeypatch.setattr(ArmRun, "add_sample", add)
    (arm,) = harness.compare("windows", arms="torch:gather", settings=ARMS["settings"]).arms
    assert arm.first_step_s < 1e3 and arm.warm_first_step_s < 1e3 and len(arm.samples) == 5
    assert caches == [False, has_cold_start, True, True, True, True]
    assert arm.samples[0].forked is has_cold_start


def test_a_wait_that_overslept_does_not_count_as_time(monkeypatch):
    wall = SimpleNamespace(now=100.0)
    monkeypatch.setattr(awake, "time", SimpleNamespace(clock_gettime=lambda clock: wall.now))
    monkeypatch.setattr(awake, "_suspended_s", 0.0)

    def wait(seconds):
        awake.wait_briefly(SimpleNamespace(poll=lambda _: setattr(wall, "now", wall.now + seconds)), 1e9)

    wait(0.3)
    assert (awake.now(), awake.suspended_s()) == (100.3, 0)
    wait(3600)
    assert awake.now() == pytest.approx(100.3 + awake.LONGEST_WAIT_S)


def test_the_turns_of_a_pass_that_was_suspended_are_dropped(monkeypatch, short_rounds):
    send, turns = Worker.send, []
    monkeypatch.setattr(
        Worker, "send", lambda self, sent: turns.extend([sent] * isinstance(sent, Turn)) or send(self, sent)
    )
    monkeypatch.setattr(awake, "suspended_s", lambda: 3600.0 if len(turns) >= 3 else 0.0)
    timings = []
    monkeypatch.setattr("harness.measure.arm_run.ArmRun.add_sample", lambda run, *added: timings.append(added))
    harness.compare("windows", **ARMS, quick=True)
    for figures, timing, _ in timings:
        assert figures.turn_step_s == [timing.turn_step_s[0], *timing.turn_step_s[2:]] and len(timing.turn_step_s) > 3
    assert len(timings) == 2


def timed_with_bursts(period, wait_s, step_s, sees_its_waits):
    """Return the median turn of an arm that waits once in each period, and goes on as long as it asks to."""
    arm = SimpleNamespace(now=0.0, input_wait_s=0.0 if sees_its_waits else None, compilations=lambda: 0)

    def next_turn(_):
        return 0.05 if arm.now < 1.5 or (stopwatch.is_inside_a_burst() and arm.now < 12) else 0

    stopwatch = Stopwatch(arm, lambda: None, next_turn, clock=lambda: arm.now)
    for step in itertools.count():
        waited_s = wait_s if step % period == 0 else 0
        arm.now += waited_s + step_s
        if sees_its_waits:
            arm.input_wait_s += waited_s
        if not stopwatch(None):
            return np.median(stopwatch.figures["turn_step_s"])


@pytest.mark.parametrize("sees_its_waits", [True, False])
@pytest.mark.parametrize(
    ("period", "wait_s", "step_s"),
    [(2000, 0.2, 1e-4), (100, 0.9, 0.005), (8, 0.3, 0.06), (2, 0.4, 0.001), (1, 0.2, 0.01)],
)
def test_a_pipeline_that_delivers_in_bursts_is_timed_over_whole_ones(period, wait_s, step_s, sees_its_waits):
    assert timed_with_bursts(period, wait_s, step_s, sees_its_waits) == pytest.approx(
        step_s + wait_s / period, rel=0.03
    )


@pytest.mark.parametrize("slow_steps", [(0, 1), (500, 503, 504), (700,)])
def test_a_few_long_waits_close_together_are_not_bursts(slow_steps):
    waits = [0.3 if step in slow_steps else 0.001 for step in range(1000)]
    turns = [bursts.TimedTurn(first, 100, sum(waits[first : first + 100])) for first in range(0, 1000, 100)]
    assert np.median(bursts.step_times(turns, waits)) == pytest.approx(0.001)


def test_a_round_goes_on_while_an_arm_is_inside_a_burst(monkeypatch):
    run = mock.MagicMock()
    run.launcher.cores = (0, 1)
    asks = iter([True] * 20 + [False])
    monkeypatch.setattr(Round, "_give_each", lambda *_: {run: AwaitingTurn(0.001, next(asks))})
    monkeypatch.setattr(awake, "now", itertools.count(0, 0.1).__next__)
    monkeypatch.setattr("harness.measure.round.LoadMeter", mock.MagicMock())
    turns = Round(0, 1, 1.0, 0, random.Random(0), silent)._take_turns({run: run}, {run: AwaitingTurn(0.001, False)})
    assert len(turns.kept) == 21
