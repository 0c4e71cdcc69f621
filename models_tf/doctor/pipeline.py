"""The doctor's checks of a user's `tf.data` pipeline."""

import functools

import numpy as np
import tensorflow as tf

from harness.doctor.findings import Examination
from harness.doctor.step_time import Training
from harness.errors import InputError
from models_tf import compat
from models_tf.compat import DatasetKind
from models_tf.doctor.pipeline_stages import Stage
from models_tf.doctor.racing_draws import check_racing_draws
from models_tf.doctor.repeated_epochs import check_repeated_epochs
from models_tf.doctor.row_order import check_shuffling, check_split, check_zips
from models_tf.doctor.slow_stages import check_speed
from models_tf.doctor.trace_recorder import TraceRecorder

_TIMED_EXAMPLES = 500


def examine_pipeline(
    examination: Examination, dataset: tf.data.Dataset, recorder: TraceRecorder, training: Training | None = None
) -> None:
    """Run every check of a pipeline. With `training`, it is the one that a job is trained on."""
    last = Stage.of(dataset, recorder)
    with examination.stage("Reading the pipeline"):
        reading = last.read(_TIMED_EXAMPLES)
    if not reading.digests:
        raise InputError(
            f"The pipeline of {examination.factory} gives no element. Check its source, filters and batch size."
        )
    check = functools.partial(examination.check, of="pipeline")
    if training is None:  # otherwise the model's check has reported the draws of both
        check("frozen-random", lambda: recorder.report_frozen(examination, "example of every epoch"))
    check("repeated-epochs", lambda: check_repeated_epochs(examination, last, is_trained_on=training is not None))
    check("unrepeatable", lambda: check_racing_draws(examination, last))
    check("epochs-blend", lambda: _check_blend(examination, last))
    check("leaking-split", lambda: check_split(examination, last))
    check("unpaired-zip", lambda: check_zips(examination, last))
    check("weak-shuffle", lambda: check_shuffling(examination, last, is_trained_on=training is not None))
    check("per-example-map", lambda: check_speed(examination, last, reading.element_s, training))


def _check_blend(examination: Examination, last: Stage) -> None:
    """Report each shuffle after a repeat, with how much of the data its first epoch misses."""
    for stage in last.walk():
        if stage.kind is not DatasetKind.SHUFFLE:
            continue
        buffer_size = compat.shuffle_buffer_size(stage.dataset)
        repeat = next(filter(_repeats, stage.chain()), None)
        if repeat is None or buffer_size == 1:
            continue
        size = repeat.upstream[0].size()
        numbers = tf.data.Dataset.range(size).repeat(compat.repeat_count(repeat.dataset)).shuffle(buffer_size, seed=0)
        first_epoch = next(iter(numbers.batch(size)))
        missed = size - len(np.unique(first_epoch))
        examination.find(
            "epochs-blend",
            f"shuffle() comes after repeat(), so its buffer mixes epochs. With these two stages on {size:,} numbers, "
            f"the first epoch missed {missed:,} of them and held others twice.",
            stage.place or examination.factory.definition(),
            "Shuffle first and repeat after it; or leave out repeat() and iterate once for each epoch.",
            code=f".shuffle({buffer_size}).repeat()",
            missed_share=missed / size,
        )


def _repeats(stage: Stage) -> bool:
    return stage.kind is DatasetKind.REPEAT and compat.repeat_count(stage.dataset) not in (0, 1)
