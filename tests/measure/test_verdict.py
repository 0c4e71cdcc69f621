import itertools

import numpy as np
import pytest
import scipy.stats

from harness.measure.stopwatch import Stopwatch
from harness.measure.verdict import decide, verdicts
from harness.results.records import ArmResult, Sample
from harness.results.statistics import interval, steadied_medians, t_quantile


def arm(name, times, role="stock", start=1.0, **fields):
    samples = [Sample(round, 0, 0, 0, 1, [time], time, None, 0, 1, None) for round, time in enumerate(times)]
    timed = {"step_s": interval(times), "import_s": 0, "setup_s": 0, "first_step_s": start} if len(times) else {}
    return ArmResult(name, name, role, **{"status": "ok", "samples": samples, **timed, **fields})


def noisy(generator, centre=1.0):
    return centre * np.exp(generator.normal(0, 0.04, 5))


@pytest.mark.parametrize(
    "names", [["tf:a", "torch:a"], ["tf:a", "tf:b", "tf:c", "torch:a", "torch:b"], ["tf:a", "tf:b", "tf:c"]]
)
def test_equal_arms_rarely_get_a_winner_however_many_there_are(names):
    generator = np.random.default_rng(0)
    winners = sum(decide([arm(name, noisy(generator)) for name in names]).status == "faster" for _ in range(1000))
    assert winners <= 65


def test_a_fifth_slower_is_found_even_while_the_machine_drifts():
    generator, found = np.random.default_rng(0), 0
    for _ in range(200):
        drift = generator.uniform(1, 2, 5)
        verdict = decide([arm("tf:a", drift * noisy(generator, 1.2)), arm("torch:a", drift * noisy(generator))])
        found += (verdict.status, verdict.faster) == ("faster", "torch:a")
    assert found >= 190


@pytest.mark.parametrize("freedom", [1, 2, 4, 9, 60, 999])
def test_the_t_quantile_is_scipys(freedom):
    for coverage in (0.95, 0.9975):
        assert t_quantile(coverage, freedom) == pytest.approx(scipy.stats.t.interval(coverage, freedom)[1], rel=1e-5)


def test_the_interval_is_students():
    assert interval(np.exp([1, 2, 3, 4, 5])).high == pytest.approx(np.exp(3 + 2.7764451 * 0.5**0.5))


def test_a_machine_that_flips_between_two_speeds_makes_no_difference():
    turns = [[1] * 6 + [2] * 5, [1] * 5 + [2] * 6]
    assert np.median(turns, 1).tolist() == [1, 2]
    assert steadied_medians(turns)[0] == pytest.approx(steadied_medians(turns)[1])
    assert steadied_medians([[1, 2, 9]]) == pytest.approx([2])


def test_roles_decide_who_takes_part_and_a_slow_starter_breaks_even():
    arms = [
        arm("tf:graph", [2] * 5),
        arm("torch:eager", [3] * 5),
        arm("torch:compile", [1] * 5, "tuned", start=31),
        arm("torch:fused", [0.1] * 5, "ceiling"),
        arm("tf:graph@batch_size=1", [0.01] * 5, same_work=False),
    ]
    stock, tuned = verdicts(arms).values()
    assert (stock.faster, stock.slower, stock.break_even_steps) == ("tf:graph", "torch:eager", 0)
    assert (tuned.faster, tuned.slower, tuned.ratio.median) == ("torch:compile", "tf:graph", pytest.approx(2))
    assert tuned.break_even_steps == 31 and "from about 31 steps" in tuned.summary


def test_verdicts_that_cannot_be_given():
    slow, fast = arm("tf:a", [2] * 5), arm("tf:b", [1] * 5)
    assert decide([arm("tf:a", [2] * 4), arm("torch:a", [1] * 4)]).status == "inconclusive"
    assert decide([slow, fast, arm("torch:a", [], status="mismatch")]).status == "parity_failed"
    assert decide([slow, arm("torch:a", [], status="failed")]).status == "not_measured"
    assert "Only one framework" in verdicts([slow, fast, arm("torch:a", [], status="unavailable")])["stock"].summary


class FakeArm:
    """Its work is only finished, on its clock, once it has been synchronised."""

    def __init__(self, durations, recompiles_at=None):
        self.durations, self.recompiles_at = durations, recompiles_at
        self.now = self.queued = self.input_wait_s = self.compiled = 0

    def compilations(self):
        return self.compiled

    def synchronise(self):
        self.now, self.queued = self.now + self.queued, 0

    def timed(self):
        turns = iter([0.05] * 5 + [0])
        stopwatch = Stopwatch(self, self.synchronise, lambda step_s: next(turns), clock=lambda: self.now)
        for step, duration in enumerate(self.durations):
            self.queued += duration
            self.input_wait_s += duration / 4
            self.compiled += step in (0, self.recompiles_at)
            if not stopwatch(step):
                return stopwatch.figures


@pytest.mark.parametrize("steady", [1e-4, 0.02, 1.5])
def test_the_first_step_and_warm_up_stay_out_of_the_steady_figure(steady):
    figures = FakeArm(itertools.chain([30, 4 * steady, 2 * steady], itertools.repeat(steady))).timed()
    assert figures["first_step_s"] == 30 and figures["warm_up_steps"] > 3
    assert figures["turn_step_s"] == pytest.approx([steady] * 5)
    assert (figures["input_wait_share"], figures["recompilations"]) == (pytest.approx(0.25), 0)


def test_a_recompile_inside_the_timed_region_is_counted():
    assert FakeArm(itertools.repeat(1.0), recompiles_at=5).timed()["recompilations"] == 1
