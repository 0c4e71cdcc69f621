"""What a new run chooses for itself, and what it says when it ends too soon."""

import shlex

import numpy as np
import pytest

import harness
from harness.data.file_source import Source
from harness.model.checkpoint import load_checkpoint
from harness.training.start_state import start_new, with_schedule_to_the_end
from harness.workloads.registry import find_workload

CODEC = {"codebook_size": 16}


def started(tmp_path, shape, changes, workload="frae"):
    np.save("data.npy", np.random.default_rng(0).normal(size=shape).cumsum(-2))
    return start_new(find_workload(workload), changes, Source("data.npy"), "torch:eager", tmp_path)


@pytest.mark.parametrize(
    ("shape", "changes", "chosen"),
    [
        ((7_000, 2), {}, {"stride": 1, "steps_per_epoch": 100}),
        ((80_000, 2), {}, {"stride": 9}),
        ((900_000, 1), {}, {}),
        ((7_000, 2), {"stride": 100}, {"steps_per_epoch": 10}),
        ((7_000, 2), {"stride": 100, "steps_per_epoch": None}, {}),
    ],
)
def test_small_data_gets_a_stride_and_steps_unless_they_are_set(tmp_path, shape, changes, chosen):
    start = started(tmp_path, shape, changes)
    assert start.chosen == chosen
    assert all(getattr(start.checkpoint.settings, name) == value for name, value in (changes | chosen).items())
    assert start.job.training_set.stride == (start.job.settings.stride or 100)


@pytest.mark.parametrize(
    ("shape", "changes", "expected"),
    [
        ((3000, 2), {}, {"history": 4, "window": 24, "cold_starts": 1, "steps_per_epoch": 40, "adaptive_gain": True}),
        ((100, 9, 2), {}, {"history": 3, "window": 9, "cold_starts": None}),
        ((500, 40), {}, {"history": 1, "window": 21}),
        ((30, 2), {}, {"history": 1, "window": 6}),
        ((3000, 2), {"window": 4, "learning_rate": 0.1}, {"history": 1, "window": 4, "learning_rate": 0.1}),
        ((3000, 2), {"latent": 3}, {"encoder": "network", "codebook_size": 0, "schedule": "constant"}),
    ],
)
def test_a_codec_suits_short_wide_and_tiny_data(tmp_path, shape, changes, expected):
    start = started(tmp_path, shape, CODEC | changes)
    assert {name: getattr(start.job.settings, name) for name in expected} == expected
    assert not start.chosen.keys() & changes.keys()


def test_a_schedule_spans_the_run_and_grows_with_it_unless_its_steps_were_set(tmp_path):
    new = started(tmp_path, (7_000, 2), {"schedule": "linear"})

    def steps_after(*calls):
        start = new
        for changes, epochs in calls:
            start = with_schedule_to_the_end(start, changes, epochs)
        return start.job.settings.schedule_steps

    assert [steps_after(({}, 3)), steps_after(({}, 3), ({}, 5)), steps_after(({}, 5), ({}, 3))] == [300, 500, 500]
    assert steps_after(({"schedule_steps": 1000}, 3), ({}, 50)) == 1000


def test_a_run_that_ends_too_soon_gives_the_command_that_goes_on(twinbench):
    np.save("data.npy", np.sin(np.arange(400)[:, None] * [0.3, 0.7]))
    ran = twinbench("train frae --data data.npy --window 4 --arm torch:eager --epochs 2 --out", "my run")
    assert "stride=1, steps_per_epoch=50" in ran.out and "still falling fast" in ran.out
    (command,) = (shlex.split(line) for line in ran.out.splitlines() if "--resume" in line)
    assert twinbench(*command[1:]).status == 0 and load_checkpoint("my run").epochs == 4
    settled = harness.train(resume="my run", epochs=6, settings={"learning_rate": 1e-9})
    assert settled["continue_with"] is None
