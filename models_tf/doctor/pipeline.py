"""The doctor's checks of a user's `tf.data` pipeline."""

import itertools

import numpy as np
import tensorflow as tf

from harness.doctor.findings import Examination
from harness.errors import InputError
from harness.results.phrases import duration
from models_tf import compat
from models_tf.compat import DatasetKind
from models_tf.doctor.pipeline_stages import MOST_EXAMPLES, Stage
from models_tf.doctor.repeated_epochs import check_repeated_epochs
from models_tf.doctor.trace_recorder import TraceRecorder, map_fn_places

_TIMED_EXAMPLES = 500
_SLOW_BATCH_S = 0.005
_LARGEST_SIMULATED_EPOCH = 100_000


def examine_pipeline(examination: Examination, dataset: tf.data.Dataset, recorder: TraceRecorder) -> None:
    """Run every check of a pipeline, and add the findings to the examination."""
    last = Stage.of(dataset, recorder)
    with examination.stage("Reading the pipeline"):
        reading = last.read(_TIMED_EXAMPLES)
    if not reading.digests:
        raise InputError(
            f"The pipeline of {examination.factory} gives no element. Check its source, filters and batch size."
        )
    with examination.checking("frozen-random"):
        recorder.report_frozen(examination, "example of every epoch")
    with examination.checking("repeated-epochs"):
        check_repeated_epochs(examination, last)
    with examination.checking("per-example-map"):
        _check_maps(examination, last, reading.element_s)
    with examination.checking("epochs-blend"):
        _check_blend(examination, last)


def _check_maps(examination: Examination, last: Stage, element_s: float) -> None:
    """Report work that is done one example at a time, on one thread, or while the model waits."""
    speed = f"The pipeline takes {duration(element_s)} for each {'batch' if last.is_batched else 'element'}."

    def find(evidence: str, place: str | None, cure: str) -> None:
        place = place or examination.factory.definition()
        examination.find("per-example-map", f"{evidence} {speed}", place, cure, element_s=element_s)

    stages = list(last.walk())
    for place in map_fn_places([op for stage in stages for op in stage.ops()], examination.factory):
        find(
            "A tf.map_fn runs its function once for each example of a batch, one after another.",
            place,
            "Write it for the whole batch: gather windows with one tf.gather from a flat array, "
            "and choose with tf.where.",
        )
    for stage in _serial_maps(stages):
        if not stage.is_batched:
            find(
                "This map runs on one example at a time, on one thread.",
                stage.place,
                "Move it after batch(), written for the whole batch, and pass num_parallel_calls=tf.data.AUTOTUNE.",
            )
        elif element_s > _SLOW_BATCH_S:
            find("This map runs on one thread.", stage.place, "Pass num_parallel_calls=tf.data.AUTOTUNE.")
    does_work = any(stage.place and _does_work(stage) for stage in stages)
    if does_work and not any(stage.kind is DatasetKind.PREFETCH for stage in stages):
        find(
            "Nothing is prefetched, so a step may wait while its batch is made.",
            last.place,
            "End the pipeline with .prefetch(tf.data.AUTOTUNE).",
        )


def _serial_maps(stages: list[Stage]) -> list[Stage]:
    """Return the user's own maps that run on one thread."""
    # from_generator makes a flat_map and maps of its own, all at the user's line.
    generator_places = {stage.place for stage in stages if stage.kind is DatasetKind.FLAT_MAP}
    maps = [stage for stage in stages if stage.kind is DatasetKind.SERIAL_MAP]
    return [stage for stage in maps if stage.place and stage.place not in generator_places]


def _does_work(stage: Stage) -> bool:
    return stage.kind is DatasetKind.RECORD_READER or bool(compat.dataset_graphs(stage.dataset))


def _check_blend(examination: Examination, last: Stage) -> None:
    """Report each shuffle after a repeat, with how much of the data its first epoch misses."""
    for stage in last.walk():
        if stage.kind is not DatasetKind.SHUFFLE:
            continue
        buffer_size = compat.shuffle_buffer_size(stage.dataset)
        repeat = next(filter(_repeats, stage.chain()), None)
        if repeat is None or buffer_size == 1:
            continue
        size = _epoch_size(repeat.upstream[0].dataset)
        numbers = tf.data.Dataset.range(size).repeat(compat.repeat_count(repeat.dataset)).shuffle(buffer_size, seed=0)
        first_epoch = next(iter(numbers.batch(size)))
        missed = size - len(np.unique(first_epoch))
        examination.find(
            "epochs-blend",
            f"shuffle() comes after repeat(), so its buffer mixes epochs. With these two stages on {size:,} numbers, "
            f"the first epoch missed {missed:,} of them and held others twice.",
            stage.place or examination.factory.definition(),
            "Shuffle first and repeat after it; or leave out repeat() and iterate once for each epoch.",
            missed_share=missed / size,
        )


def _repeats(stage: Stage) -> bool:
    return stage.kind is DatasetKind.REPEAT and compat.repeat_count(stage.dataset) not in (0, 1)


def _epoch_size(dataset: tf.data.Dataset) -> int:
    """Return the number of elements. If that is unknown or huge, count them, up to a limit."""
    size = int(dataset.cardinality())
    if 0 < size <= _LARGEST_SIMULATED_EPOCH:
        return size
    return sum(1 for _ in itertools.islice(dataset, MOST_EXAMPLES))
