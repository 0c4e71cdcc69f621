"""The `tf.data` pipeline of a job whose examples are plain arrays, such as a user's model's inputs."""

import tensorflow as tf

from harness.data.passes import Passes
from harness.workloads.job import ArrayJob
from models_tf.runtime.planned_dataset import PREFETCHED, Element, fetched_in_groups, group_size, planned_blocks


def array_dataset(job: ArrayJob, first_epoch: int) -> tf.data.Dataset:
    """Return an endless dataset of the job's batches, each with its `epoch` and `step`."""
    one_by_one = job.fetches_single_examples()
    size = group_size(job.plan, job.training_set.example_bytes)
    with tf.device("CPU"):
        columns = {name: tf.Variable(array, trainable=False) for name, array in job.training_set.arrays.items()}
        take = _take_one_by_one if one_by_one else tf.gather

        def fetch(planned: Element) -> Element:
            batch = {name: take(column.read_value(), planned["indices"]) for name, column in columns.items()}
            return {**batch, "epoch": planned["epoch"], "step": planned["step"]}

        blocks = planned_blocks(Passes(job.plan, first_epoch, None))
        if size > 1 and not one_by_one:
            return fetched_in_groups(blocks, size, fetch)
        return blocks.flat_map(tf.data.Dataset.from_tensor_slices).map(fetch).prefetch(PREFETCHED)


def _take_one_by_one(column: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
    return tf.map_fn(lambda index: column[index], indices, fn_output_signature=column.dtype)
