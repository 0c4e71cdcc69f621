import numpy as np
import pytest

from harness import Augmentation, Plan, Windows
from harness.data.plan import SHUFFLES
from harness.data.store import SeriesStore, map_rows, write_rows
from harness.errors import Unavailable
from harness.workloads.arms import offered_arms
from tests.frameworks import BOTH, backend, call_in, inside, twins
from tests.gate import assert_parity, check, tiny_job


def labelled_windows():
    values = np.random.default_rng(0).standard_normal((60, 3), np.float32)
    windows = Windows.over(SeriesStore(values, np.array([0, 25, 28, 60]), list("abc"), list("xyz")), 4, 2)
    return Windows(values, windows.starts, windows.lengths, 4, 2, np.arange(len(windows)))


def batches(framework, windows, plan, **options):
    build = twins(framework).window_dataset if framework == "tf" else twins(framework).window_loader
    pipeline = build(windows, plan, **options)
    found = [{name: np.asarray(value) for name, value in batch.items()} for batch in pipeline]
    assert len(found) == len(pipeline)
    return found


def assert_follows_plan(framework, plan, **options):
    windows = labelled_windows()
    found = batches(framework, windows, plan, first_epoch=1, epochs=2, **options)
    planned = [(epoch, indices) for epoch in (1, 2) for indices in plan.batches(epoch)]
    for step, (batch, (epoch, indices)) in enumerate(zip(found, planned, strict=True), plan.steps):
        assert (batch["epoch"], batch["step"], batch["y"].tolist()) == (epoch, step, indices.tolist())
        assert batch["x"].tobytes() == windows.take(indices)["x"].tobytes()


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("ending", [{}, {"last_batch": "drop"}, {"steps_per_epoch": 3}])
@inside(*BOTH)
def test_batches_are_the_plans_bit_for_bit(framework, shuffle, ending):
    assert_follows_plan(framework, Plan(26, 8, 5, shuffle, **ending))


@pytest.mark.parametrize("ending", [{}, {"last_batch": "drop"}, {"steps_per_epoch": 3}])
@inside(*BOTH)
def test_every_mode_gives_the_same_batches(framework, ending):
    tf_only = ["ragged", "timeseries", "tfrecord", "tfrecord-autotune"] * (framework == "tf")
    for mode in ["materialised", "per-item", *tf_only]:
        assert_follows_plan(framework, Plan(26, 8, shuffle="never", **ending), mode=mode)


@pytest.mark.parametrize("mode", ["gather", "per-item"])
@inside("torch")
def test_loader_workers_change_neither_batches_nor_draws(framework, mode):
    assert_follows_plan(framework, Plan(26, 4), mode=mode, workers=2)
    augmenter = twins(framework).Augmenter(Augmentation(["all"], "abc"))
    alone, shared = (
        batches(framework, labelled_windows(), Plan(26, 4), mode=mode, augmenter=augmenter, epochs=2, workers=n)
        for n in (0, 2)
    )
    assert [batch["x"].tobytes() for batch in alone] == [batch["x"].tobytes() for batch in shared]


@pytest.mark.parametrize(
    ("framework", "mode"),
    [("tf", "gather"), ("tf", "per-item"), ("tf", "tfrecord-autotune"), ("torch", "gather"), ("torch", "per-item")],
)
def test_draws_are_fresh_for_each_example_and_epoch_and_repeat_from_the_seed(framework, mode):
    first, again, other = (call_in(framework, noise_added, framework, mode, seed) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(np.concatenate([first, other]), axis=0)) == 2 * len(first) == 2 * 3 * 26
    assert abs(first.mean()) < 0.1 and first.std() == pytest.approx(1, abs=0.1)


def noise_added(framework, mode, seed):
    if framework == "tf":
        import tensorflow as tf

        tf.random.set_seed(0)  # which makes stateful ops repeat in every epoch
    windows = labelled_windows()
    windows.values[:] = 0
    augmenter = twins(framework).Augmenter(Augmentation(["noise=1"], "abc"), seed)
    found = batches(framework, windows, Plan(26, 8, shuffle="never"), mode=mode, augmenter=augmenter, epochs=3)
    return np.concatenate([batch["x"] for batch in found])


@inside(*BOTH)
def test_a_mapped_file_is_not_copied(framework, tmp_path):
    write_rows(tmp_path / "values", [np.zeros((64, 2))])
    windows = Windows(map_rows(tmp_path / "values", 2), np.array([0]), np.array([64]), 4, 4)
    build = twins(framework).window_dataset if framework == "tf" else twins(framework).window_loader
    batches = iter(build(windows, Plan(16, 16), epochs=None))
    next(batches)
    map_rows(tmp_path / "values", 2, writable=True)[:] = 7
    prefetched_before = 50
    assert (backend(framework).to_numpy([next(batches) for _ in range(prefetched_before)][-1]["x"]) == 7).all()


@inside("tf")
def test_a_sequential_source_refuses_a_shuffled_plan(framework):
    with pytest.raises(Unavailable, match="shuffle=never"):
        batches(framework, labelled_windows(), Plan(26, 8), mode="tfrecord")


@pytest.mark.parametrize("name", ["windows", "augment"])
def test_every_pipeline_arm_passes_the_gate(tmp_path, name):
    assert_parity(tiny_job(tmp_path, name, shuffle="never"), *offered_arms(name))


def one_row_early(patch):
    honest = Windows.first_rows
    patch.setattr(Windows, "first_rows", lambda self, indices: np.maximum(honest(self, indices), 1) - 1)


def test_the_gate_catches_a_wrong_window(tmp_path):
    (outcome,) = check(tiny_job(tmp_path, "windows"), "torch:gather", fault=one_row_early)
    assert not outcome.passed and "batch 0" in outcome.message


@inside("tf")
def test_no_pipeline_is_made_from_a_generator(framework):
    """TensorFlow lowers malloc's thresholds for the whole process when one runs, which slows every large op."""
    from harness.data.passes import Passes
    from models_tf import compat
    from models_tf.runtime.planned_dataset import planned_blocks

    stage = planned_blocks(Passes(Plan(10, 3), 0, None))
    while compat.dataset_inputs(stage):
        assert not [
            op for graph in compat.dataset_graphs(stage) for op in graph.get_operations() if "Generator" in op.type
        ]
        (stage,) = compat.dataset_inputs(stage)
