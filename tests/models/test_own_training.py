"""The pipelines as users' own loops meet them: batches, passes, the examples, and the manual's code."""

import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

from harness import Augmentation, Plan, make_examples
from harness.workloads.batch_layout import leaves
from tests.data import samples
from tests.frameworks import BOTH, inside, twins
from tests.models.test_pipelines import labelled_windows

ROOT = Path(__file__).parents[2]
X = np.random.default_rng(0).normal(size=(90, 3))
SERIES = np.split(X, np.cumsum(np.arange(12) % 8 + 3))
KINDS = {
    "forecast": (X, {"window": 5, "targets": 1, "horizon": 2}),
    "forecast of two": (X, {"window": 5, "targets": [2, 0]}),
    "rows": (X, {"window": 5, "labels": np.arange(90) // 9 % 2}),
    "autoencode": (X, {"window": 5}),
    "series": (SERIES, {"labels": np.arange(13) % 2}),
    "padded windows": (SERIES, {"window": 6, "pad": True}),
}


def pipeline_of(framework, examples, *arguments, **options):
    build = twins(framework).as_dataset if framework == "tf" else twins(framework).as_loader
    return build(examples, *arguments, **options)


def one_pass(pipeline):
    return [[np.asarray(leaf) for leaf in leaves(batch)] for batch in pipeline]


def assert_is_epoch(batches, examples, plan, epoch):
    for batch, numbers in zip(batches, plan.batches(epoch), strict=True):
        for found, expected in zip(batch, leaves(examples.take(numbers)), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("kind", KINDS)
@inside(*BOTH)
def test_each_pass_is_the_next_epoch_of_the_plan_that_both_frameworks_follow(framework, kind):
    train, validation = make_examples(KINDS[kind][0], **KINDS[kind][1])
    options = {"workers": 2} if (framework, kind) == ("torch", "series") else {}
    pipeline, plan = pipeline_of(framework, train, 4, bucket=True, **options), train.plan(4, bucket=True)
    assert len(pipeline) == plan.steps
    for epoch in (0, 1, 7, 8):
        if epoch == 7:
            pipeline.set_epoch(7)
        assert_is_epoch(one_pass(pipeline), train, plan, epoch)
    in_order = Plan(len(validation), 4, shuffle="never")
    assert_is_epoch(one_pass(pipeline_of(framework, validation, 4, bucket=True)), validation, in_order, 0)


def test_buckets_hold_every_example_once_with_less_padding():
    lengths = np.random.default_rng(0).integers(1, 100, 1003)
    train, _ = make_examples([np.ones(length) for length in lengths], validation=0)
    plain, bucketed = (list(train.plan(8, bucket=bucket).batches(0)) for bucket in (False, True))
    assert sorted(np.concatenate(bucketed)) == list(range(1003))
    longest = [np.array([lengths[batch].max() for batch in batches]) for batches in (plain, bucketed)]
    assert longest[1].sum() < 0.65 * longest[0].sum()
    assert abs(np.corrcoef(longest[1], np.arange(len(bucketed)))[0, 1]) < 0.3


@pytest.mark.parametrize(("mode", "shuffle"), [("gather", "every-epoch"), ("per-item", "never"), ("tfrecord", "never")])
@inside(*BOTH)
def test_a_further_pass_over_windows_goes_on_with_the_next_epochs(framework, mode, shuffle):
    build = twins(framework).window_dataset if framework == "tf" else twins(framework).window_loader
    options = {"mode": mode, "augmenter": twins(framework).Augmenter(Augmentation(["noise"], "abc"))}
    if (framework, mode) == ("torch", "tfrecord"):
        options |= {"mode": "gather", "workers": 2}
    arguments = labelled_windows(), Plan(26, 8, shuffle=shuffle)
    expected = one_pass(build(*arguments, first_epoch=1, epochs=4, **options))
    pipeline = build(*arguments, first_epoch=1, epochs=2, **options)
    np.testing.assert_equal(one_pass(pipeline) + one_pass(pipeline), expected)
    pipeline.set_epoch(2)
    np.testing.assert_equal(one_pass(pipeline), expected[4:12])


@inside("tf")
def test_fit_goes_through_the_epochs_one_by_one(framework):
    import keras

    train, _ = make_examples(X, 5, targets=0)
    seen = []

    class Recording(keras.Model):
        def train_step(self, batch):
            seen.append([leaf.numpy() for leaf in batch])
            return {"loss": 0.0}

    model = Recording()
    model.compile(run_eagerly=True)
    model.fit(pipeline_of(framework, train, 32), epochs=3, shuffle=False, verbose=0)
    for epoch in range(3):
        assert_is_epoch(seen[3 * epoch : 3 * epoch + 3], train, train.plan(32), epoch)


@inside(*BOTH)
def test_augmentation_spares_targets_padding_and_validation(framework, tmp_path):
    train, validation = make_examples(X, 5, targets=0, augment="all")
    pipeline = pipeline_of(framework, train, 100, shuffle=False)
    ((first, targets),), ((second, _),) = one_pass(pipeline), one_pass(pipeline)
    np.testing.assert_array_equal(targets, train.take()[1])
    assert (first != second).mean() > 0.8
    np.testing.assert_array_equal(one_pass(pipeline_of(framework, validation))[0][0], validation.take()[0])

    # If padding were played, an example's last frames would fall towards 0.
    train, _ = make_examples([np.ones_like(x) for x in SERIES], augment="resample=0.9", scale=False)
    ((x, mask, _),) = one_pass(pipeline_of(framework, train))
    np.testing.assert_array_equal(x[..., 0], mask)

    train, _ = make_examples(samples.write_clips(tmp_path), augment="swap=1")
    ((x, mask, _),) = one_pass(pipeline_of(framework, train, shuffle=False))
    assert not x[:, 2, 9:].any() and not x[~mask].any() and x[:, 2, :9].all()


@pytest.mark.parametrize("name", ["forecaster", "gestures", "speakers"])
@inside(*BOTH)
def test_an_example_beats_its_naive_baseline(framework, name, tmp_path):
    script = ROOT / "examples/own_training" / f"{name}_{'keras' if framework == 'tf' else 'torch'}.py"
    write, file = {
        "forecaster": (samples.write_air, "air.csv"),
        "gestures": (samples.write_recordings, "myo"),
        "speakers": (samples.write_vowels, "vowels.ts"),
    }[name]
    score, naive = runpy.run_path(str(script))["main"](str(write(tmp_path / file)), 12 if name == "gestures" else 4)
    assert score < naive / 2 if name == "forecaster" else score > naive + 0.15


def manuals_code(language):
    text = "".join((ROOT / "docs" / page).read_text() for page in ("data.md", "pipelines.md"))
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def write_manuals_files(folder):
    samples.write_air(folder / "air.csv", 600)
    samples.write_recordings(folder / "recordings", 300)
    samples.write_vowels(folder / "vowels.ts")
    samples.write_vowels(folder / "more_vowels.ts", 6, seed=1)
    samples.write_clips(folder)


@inside(*BOTH)
def test_the_manuals_python_runs(framework, tmp_path):
    import contextlib

    write_manuals_files(tmp_path)
    names = {}
    with contextlib.chdir(tmp_path):
        for code in manuals_code("python"):
            if ("models_torch" if framework == "tf" else "from models_tf") not in code:
                exec(code, names)
    assert names["degrees"].shape[1] == 6 and 0 < names["degrees"].mean() < 20
    assert names["epoch"] == 1 and abs(names["validation"].values.std() - 1) < 0.2


def test_the_manuals_commands_run(tmp_path, twinbench):
    write_manuals_files(tmp_path)
    commands = [shlex.split(line) for code in manuals_code("sh") for line in code.splitlines()]
    assert len(commands) == len(manuals_code("sh")) > 1
    for program, *words in commands:
        ran = twinbench(shlex.join([*words, "--epochs", "1"] if words[0] == "train" else words))
        assert program == "twinbench" and ran.status == 0, ran
