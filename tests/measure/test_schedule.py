"""Which processes of a round start side by side."""

import contextlib
import random
from types import SimpleNamespace
from unittest import mock

import pytest

from harness.measure.round import Round
from harness.progress import silent


def arm_run(name, warm_first_step_s):
    run = mock.MagicMock(may_share_start=False, warm_first_steps=[warm_first_step_s] if warm_first_step_s else [])
    run.arm.id = name
    run.row.samples = [SimpleNamespace(step_s=0.1)]
    return run


def test_only_arms_whose_start_is_known_to_be_compiling_share_the_cores(monkeypatch):
    started = []

    def start(this_round, runs, stack):
        started.append([run.arm.id for run in runs])
        return {}

    monkeypatch.setattr(Round, "_start", start)
    group = [arm_run("graph", 3.0), arm_run("eager", 0.12), arm_run("untimed", None), arm_run("compile", 5.0)]
    Round(1, 5, 1.0, 0.0, random.Random(0), silent).sample(group)
    assert started == [["graph", "compile"], ["eager"], ["untimed"]]


@pytest.mark.parametrize(
    ("slow", "threads", "expected"),
    [
        ("", 2, "+b +c +a -b -c -a"),
        ("c", 2, "+c +b -b +a -a -c"),
        ("c", 1, "+c +b -b +a -a -c"),
        ("c", 8, "+c +b +a -b -a -c"),
        ("abc", 2, "+a +b +c -a -b -c"),
    ],
)
def test_an_arm_that_compiles_anew_keeps_a_core_and_one_that_imports_starts_last(slow, threads, expected):
    events = []

    def logged_run(name):
        def start():
            events.append(f"+{name}")
            return contextlib.nullcontext(mock.Mock(receive=lambda _: events.append(f"-{name}")))

        setting = SimpleNamespace(variables={"OMP_WAIT_POLICY": "active"}) if name == "a" else None
        launcher = SimpleNamespace(thread_count=threads, setting=setting)
        return mock.Mock(
            compiles_anew=name in slow, launcher=launcher, start_timing=start, failure_as_row=contextlib.nullcontext
        )

    runs = [logged_run(name) for name in "abc"]
    workers = Round(0, 1, 1.0, 0.0, random.Random(0), silent)._start(runs, contextlib.ExitStack())
    assert " ".join(events) == expected and set(workers) == set(runs)
