"""The check `repeated-epochs` for `tf.data`: a random pipeline that is the same in every epoch."""

from collections import Counter

import tensorflow as tf

from harness.doctor.findings import Examination
from models_tf import compat
from models_tf.compat import DatasetKind
from models_tf.doctor.pipeline_stages import Stage

# How the types of random ops begin.
_STATEFUL = ("Random", "TruncatedNormal", "Multinomial", "ParameterizedTruncatedNormal", "Rng", "StatefulUniform")
_STATELESS = ("StatelessRandom", "StatelessTruncated")
_FEWEST_EXAMPLES = 8
_TRIAL_DRAWS = 64


def check_repeated_epochs(examination: Examination, last: Stage, is_trained_on: bool) -> None:
    """Report a shuffle or an augmentation that is the same in each epoch. Data that seeded draws make gets a note."""
    for stage in last.walk():
        if draws := draws_meant_to_differ(stage.ops()):
            if evidence := _same_epochs(last) or _same_draws(stage, draws[0]):
                _report(examination, evidence, last, stage, draws[0])
                return
            break
    seeded = [(stage, op) for stage in last.walk() for op in stage.ops() if op.type.startswith(_STATELESS)]
    if seeded and (evidence := _same_epochs(last)):
        for stage, op in seeded:
            if _takes_data(stage):
                _report(examination, evidence, last, stage, op)
                return
        examination.note(
            "Each pass gives the same random draws. They are stateless and make the data itself, "
            "so that is taken as meant."
        )
    _check_fixed_order(examination, last, is_trained_on)


def _takes_data(stage: Stage) -> bool:
    """Return whether the stage is given more than whole numbers, such as indices and seeds."""
    specs = [spec for each in stage.upstream for spec in tf.nest.flatten(each.dataset.element_spec)]
    tensors = [spec for spec in specs if isinstance(spec, tf.TensorSpec)]
    return any(not spec.dtype.is_integer or (spec.shape.rank or 0) > 1 for spec in tensors)


def _check_fixed_order(examination: Examination, last: Stage, is_trained_on: bool) -> None:
    """Report a shuffle that gives every epoch the same order. One before a take or a skip may be for a split."""
    later: list[Stage] = []
    for stage in last.chain():
        kinds = {each.kind for each in later}
        passes = getattr(stage.dataset, "passes", None)
        if passes and passes.plan.shuffle != "never" and DatasetKind.CACHE in kinds:
            stage = next(each for each in later if each.kind is DatasetKind.CACHE)
            cure = "cache() keeps the first pass. Leave it out: these batches come from memory already."
        elif stage.kind is DatasetKind.SHUFFLE and not compat.reshuffles(stage.dataset):
            if DatasetKind.PART in kinds and not is_trained_on:
                return
            cure = "Leave out reshuffle_each_iteration=False. If it is there for a split, shuffle again after that."
        else:
            later.append(stage)
            continue
        first, second = _two_epochs(last)
        if first == second and len(set(first)) >= (2 if passes else _FEWEST_EXAMPLES):
            evidence = "The pipeline shuffles, yet two passes gave the very same examples in the same order."
            examination.find("repeated-epochs", evidence, stage.place or examination.factory.definition(), cure)
        return


def draws_meant_to_differ(ops: list[tf.Operation]) -> list[tf.Operation]:
    """Return the random ops whose result is not a function of the stage's input."""
    stateful = [op for op in ops if op.type.startswith(_STATEFUL) and op.type != "RandomDataset"]
    stateless = [op for op in ops if op.type.startswith(_STATELESS)]
    if any(op.type.startswith("Assign") for op in ops):  # that is how Keras's layers advance their seed
        return stateful + stateless
    seeding = [op for op in stateless if op.type.endswith("KeyCounter")]
    return stateful + [op for op in seeding if tf.get_static_value(op.inputs[0]) is not None]


def _report(examination: Examination, evidence: str, last: Stage, drawing: Stage, draw: tf.Operation) -> None:
    code = None
    caches = (stage for stage in last.walk() if stage.kind is DatasetKind.CACHE and drawing in stage.walk())
    place = examination.factory.place(draw.traceback) or drawing.place
    if cache := next(caches, None):
        place = cache.place or place
        cure = "cache() keeps the augmented examples. Cache first, and augment after it."
    else:
        cure = (
            "Its seed starts again with each epoch, as a tf.random op's does after tf.random.set_seed. Zip the data "
            "with Dataset.random(seed, rerandomize_each_iteration=True), and give that number to a "
            "tf.random.stateless_* op."
        )
        code = stateless_draws(draw)
    examination.find("repeated-epochs", evidence, place or examination.factory.definition(), cure, code=code)


def stateless_draws(draw: tf.Operation) -> str:
    """Return lines that give a map a seed for each element, with a draw of the same kind."""
    kind = "normal" if "Normal" in draw.type else "uniform"
    return (
        "seeds = tf.data.Dataset.random(seed=1, rerandomize_each_iteration=True).batch(2)\n"
        "dataset = tf.data.Dataset.zip(dataset, seeds).map(augment, tf.data.AUTOTUNE)\n"
        f"# augment(element, seed) then draws with tf.random.stateless_{kind}(shape, seed)"
    )


def _two_epochs(last: Stage) -> tuple[list[bytes], list[bytes]]:
    """Return the digests of equally many examples from the start of two epochs, or none if an epoch is too long."""
    if repeat := next((stage for stage in last.chain() if stage.kind is DatasetKind.REPEAT), None):
        one_pass = repeat.upstream[0].read()
        if not one_pass.is_whole:
            return [], []
        size = len(one_pass.digests)
        both = last.read(2 * size).digests
        first, second = both[:size], both[size:]
    else:
        first, second = last.read().digests, last.read().digests
    count = min(len(first), len(second))
    return first[:count], second[:count]


def _same_epochs(last: Stage) -> str | None:
    """Read two epochs, and return the evidence if they hold the same examples."""
    first, second = _two_epochs(last)
    if len(first) < _FEWEST_EXAMPLES or Counter(first) != Counter(second):
        return None
    return f"The pipeline draws random numbers, yet two epochs gave the very same {len(first):,} examples."


def _same_draws(stage: Stage, op: tf.Operation) -> str | None:
    """Run an op with this one's seeds for two epochs, and return the evidence if it draws the same numbers.

    Shuffling, or racing threads, hand the same draws to other examples, so comparing examples would miss that.
    """
    if "seed" not in op.node_def.attr or any(each.kind is DatasetKind.REPEAT for each in stage.chain()):
        return None
    seeds = {key: op.get_attr(key) for key in ("seed", "seed2")}
    threads = None if stage.kind is DatasetKind.SERIAL_MAP else tf.data.AUTOTUNE
    draws = tf.data.Dataset.range(_TRIAL_DRAWS).map(
        lambda _: tf.raw_ops.RandomUniform(shape=tf.zeros([0], tf.int32), dtype=tf.float32, **seeds), threads
    )
    first, second = (set(draws.as_numpy_iterator()) for _ in range(2))
    if first != second:
        return None
    return (
        f"A random op with this one's seeds, in a map like it, drew the same {_TRIAL_DRAWS} numbers "
        "in each of two epochs."
    )
