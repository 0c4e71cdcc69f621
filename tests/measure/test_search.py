"""The search for better switches, on made-up step times."""

import math
from collections import Counter
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from harness.measure.search import search
from harness.results.records import Tuning
from harness.variables import timing_variables
from harness.workers.launcher import Launcher
from harness.workloads.arms import choose_arms
from harness.workloads.switches import offered_choices


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in timing_variables():
        monkeypatch.delenv(name)


@dataclass(eq=False)
class Run:
    arm: object
    launcher: Launcher
    framework_info: object
    job = SimpleNamespace(trains=True)


def runs(threads=2):
    arms = choose_arms("training", None)
    return [Run(arm, Launcher(threads=threads), SimpleNamespace(onednn=arm.framework == "torch")) for arm in arms]


@dataclass
class MadeUpTrials:
    """`factors` multiply an arm's time: by `switch=value`, by `ARM switch=value`, or for `ARM as it is`."""

    factors: dict
    heats_in_time: int = 3
    heats: list = field(default_factory=list)
    record: Tuning = field(default_factory=Tuning)
    steps = {"tf:graph": 118, "tf:xla": 104, "torch:eager": 56, "torch:compile": 55}  # noqa: RUF012

    def time(self, entrants, seconds):
        if len(self.heats) == self.heats_in_time:
            raise TimeoutError
        self.heats.append(entrants)
        drift = 3 ** len(self.heats)  # the machine's speed differs from heat to heat
        times = {entrant: drift * self.step(entrant) for entrant in entrants}
        return {entrant: time for entrant, time in times.items() if time < math.inf}

    def step(self, entrant):
        arm = entrant.run.arm.id
        keys = [f"{name}={value}" for name, value in entrant.values.items()] if entrant.setting else ["as it is"]
        return self.steps[arm] * math.prod(self.factors.get(key, self.factors.get(f"{arm} {key}", 1)) for key in keys)


def winners(trials, **options):
    return {entrant.run.arm.id: entrant.values for entrant in search(runs(**options), trials)}


def test_a_switch_can_make_another_arm_the_best_and_gains_are_combined():
    factors = {"onednn=on": 0.4, "inter_op_threads=1": 0.9, "allocator=keep-memory": 0.8, "intra_op_threads=1": 1.5}
    found = winners(MadeUpTrials(factors))
    assert found["tf:graph"] == {"onednn": "on", "inter_op_threads": "1", "allocator": "keep-memory"}
    assert found["torch:compile"] == {"allocator": "keep-memory"} and len(found) == 2


def test_a_gain_within_the_noise_makes_no_row():
    assert winners(MadeUpTrials({"allocator=keep-memory": 0.99})) == {}


@pytest.mark.parametrize("threads", [2, 4, 16])
@pytest.mark.parametrize("inherited", [{}, {"TF_ENABLE_ONEDNN_OPTS": "0"}])
def test_both_frameworks_get_as_many_trials_and_every_switch_is_tried(monkeypatch, threads, inherited):
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    trials = MadeUpTrials({})
    winners(trials, threads=threads)
    entrants = [entrant for heat in trials.heats for entrant in heat]
    counts = Counter(entrant.run.arm.framework for entrant in entrants)
    assert counts["tf"] == counts["torch"]
    for framework in counts:
        tried = {choice.switch for each in entrants if each.run.arm.framework == framework for choice in each.choices}
        assert tried == {choice.switch for choice in offered_choices(framework, "cpu", threads)}
    assert all(int(each.values.get("intra_op_threads", 1)) < threads for each in entrants)


def test_a_harmful_variable_is_overcome_even_if_no_switch_helps(monkeypatch):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "65536")
    slower = {f"{choice.switch}={choice.value}": 1.2 for choice in offered_choices("torch", "cpu", 2)}
    found = winners(MadeUpTrials({"torch:eager as it is": 2, "torch:compile as it is": 2, **slower}))
    assert found == {"torch:compile": {}}


def test_a_setting_that_crashes_is_passed_over():
    found = winners(MadeUpTrials({"xla=one-thread": math.inf, "xla=wide-vectors": 0.5}))
    assert found["tf:xla"]["xla"] == "wide-vectors"


@pytest.mark.parametrize(("heats", "found"), [(0, {}), (1, {"tf:graph": {"onednn": "on"}})])
def test_when_time_runs_out_the_finished_heats_decide(heats, found):
    trials = MadeUpTrials({"onednn=on": 0.4, "allocator=keep-memory": 0.8}, heats_in_time=heats)
    assert winners(trials) == found and trials.record.out_of_time
