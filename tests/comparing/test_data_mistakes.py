"""`train` and `compare` avoid or name the mistakes in data that `make_examples` does."""

import dataclasses

import numpy as np
import pytest

from harness import InputError, Source
from harness.model.array_batches import ExampleArrays
from harness.model.data_mistakes import data_mistakes
from harness.model.user_data import read_arrays
from harness.workloads.batch_layout import BatchLayout
from harness.workloads.recorded_job import Recording
from harness.workloads.registry import find_workload
from tests.data import samples

LAYOUT = BatchLayout.of((0, 0), "torch")


def test_labelled_clips_keep_their_classes_on_both_sides_unless_their_run_began_otherwise(tmp_path):
    workload = find_workload("landmarks")
    source = Source(samples.write_clips(tmp_path, "aaabbbcccd"), labels="train.csv")
    examples = workload.examples(workload.defaults, source)
    assert examples.validation.labels.tolist() == [0, 1, 2] and set(examples.train.labels) == {0, 1, 2, 3}
    assert any("the validation part lacks d" in note for note in examples.description["notes"])
    assert workload.examples(workload.defaults, source, examples.preprocessing).fingerprint() == examples.fingerprint()

    of_format_1 = dataclasses.replace(examples.preprocessing, split_by_class=False)
    held_out = workload.examples(workload.defaults, source, of_format_1).validation
    assert (held_out.starts // 64).tolist() == sorted(np.random.default_rng(0).permutation(10)[:2])


def test_arrays_that_come_sorted_by_class_give_each_class_to_validation():
    arrays = {"input": np.arange(30.0), "target": np.arange(30) // 10}
    train, held_out = ExampleArrays(LAYOUT, arrays, dict.fromkeys(arrays, 0)).split()
    assert held_out.arrays["input"].tolist() == [8, 9, 18, 19, 28, 29] and len(train) == 24


def test_a_jobs_equal_epochs_and_one_sided_classes_are_named(tmp_path):
    def recorded(name, *targets, steps=2):
        batches = [{"input": np.zeros(4, np.float32), "target": np.array(each)} for each in targets]
        return Recording.save(tmp_path / name, LAYOUT, batches, steps)

    first, second = [0, 0, 1, 1], [1, 0, 1, 0]
    assert not data_mistakes(recorded("a", first, second, second, first), recorded("b", first, steps=1))
    equal, untrained, unvalidated = data_mistakes(
        recorded("c", first, second, first, second), recorded("d", [1, 1, 2, 2], steps=1)
    )
    assert "same batches" in equal and "training data lacks the classes 2" in untrained
    assert "validation data lacks the classes 0" in unvalidated


def test_a_table_of_labels_is_never_passed_over(tmp_path):
    np.save("x.npy", np.ones((9, 2)))
    with pytest.raises(InputError, match="Leave out --labels"):
        read_arrays(Source("x.npy", labels="train.csv"))
