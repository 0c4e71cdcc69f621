"""Which processes of a round start side by side."""

import random
from types import SimpleNamespace
from unittest import mock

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
    assert started == [["eager"], ["untimed"], ["graph", "compile"]]
