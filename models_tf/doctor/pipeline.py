"""Experiments on a user's `tf.data` pipeline, and on the graph of its stages."""

import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from harness.doctor.findings import Examination
from harness.errors import InputError
from harness.results.phrases import duration
from models_tf.doctor.trace_recorder import Watch, map_fn_places, operations

_EXAMPLES, _READING_S, _SLOW_BATCH_S = 5000, 3.0, 0.005
_STATEFUL = ("Random", "TruncatedNormal", "Multinomial", "ParameterizedTruncatedNormal", "Rng", "StatefulUniform")


@dataclass(frozen=True)
class _Stage:
    dataset: Any
    kind: str
    place: str | None
    """None if a library made it."""
    upstream: list["_Stage"]

    def all(self) -> Iterator["_Stage"]:
        yield self
        for stage in self.upstream:
            yield from stage.all()

    @property
    def batched(self) -> bool:
        kinds = [stage.kind for stage in self.all() if "batch" in stage.kind.lower() or stage.kind == "GroupByWindow"]
        return bool(kinds) and kinds[0] != "Unbatch"

    def chain(self) -> Iterator["_Stage"]:
        """Upstream as far as there is one input: what a zip joins is often repeated on purpose."""
        yield self
        yield from self.upstream[0].chain() if len(self.upstream) == 1 else ()

    def ops(self) -> list[tf.Operation]:
        return [op for function in self.dataset._functions() for op in operations(function.function.graph)]


def _stages(dataset: Any, watch: Watch) -> _Stage:
    kind = type(dataset).__name__.strip("_").removesuffix("Dataset")
    upstream = [_stages(each, watch) for each in dataset._inputs()]
    return _Stage(dataset, kind, watch.datasets.get(id(dataset), (None, None))[1], upstream)


def _read(stage: _Stage, most: int = _EXAMPLES) -> tuple[list[bytes], bool, float]:
    """A digest of each example, whether that was all, and the seconds that an element took."""
    digests: list[bytes] = []
    batched, iterator, waited, elements, started = stage.batched, iter(stage.dataset), 0.0, 0, time.perf_counter()
    while len(digests) < most and time.perf_counter() - started < _READING_S:
        asked = time.perf_counter()
        if (element := next(iterator, None)) is None:
            return digests, True, waited / max(1, elements - 1)
        waited, elements = waited + (time.perf_counter() - asked) * bool(elements), elements + 1
        parts = [np.asarray(part) for part in tf.nest.flatten(element, expand_composites=True) if tf.is_tensor(part)]
        apart = batched and all(part.ndim and len(part) == len(parts[0]) for part in parts)
        for example in zip(*parts, strict=True) if apart else [parts]:
            content = (
                repr(each.tolist()).encode() if each.dtype == object else each.tobytes()
                for each in map(np.asarray, example)
            )
            digests.append(hashlib.sha1(b"".join(content)).digest())
    return digests, False, waited / max(1, elements - 1)


def examine_pipeline(examination: Examination, dataset: tf.data.Dataset, watch: Watch) -> None:
    last = _stages(dataset, watch)
    with examination.stage("Reading the pipeline"):
        digests, _, element_s = _read(last, 500)
    if not digests:
        raise InputError(
            f"The pipeline of {examination.factory} gives no element. Check its source, filters and batch size."
        )
    with examination.checking("frozen-random"):
        watch.report_frozen(examination, "example of every epoch")
    with examination.checking("repeated-epochs"):
        _check_repeats(examination, last)
    with examination.checking("per-example-map"):
        _check_maps(examination, last, element_s)
    with examination.checking("epochs-blend"):
        _check_blend(examination, last)


def _randomness(ops: list[tf.Operation]) -> tuple[list[tf.Operation], list[tf.Operation]]:
    """The draws that are meant to differ each time, and those that are a function of their input."""
    seeded = [op for op in ops if op.type.startswith(("StatelessRandom", "StatelessTruncated"))]
    advancing = any(op.type.startswith("Assign") for op in ops)  # as Keras's layers advance their seed
    constant = [op for op in seeded if op.type.endswith("KeyCounter") and tf.get_static_value(op.inputs[0]) is not None]
    free = [op for op in ops if op.type.startswith(_STATEFUL) and op.type != "RandomDataset"]
    return free + (seeded if advancing else constant), seeded


def _check_repeats(examination: Examination, last: _Stage) -> None:
    drawing = [(stage, *_randomness(stage.ops())) for stage in last.all()]
    if not any(free or seeded for _, free, seeded in drawing):
        return
    stage, free = next(((stage, free) for stage, free, _ in drawing if free), (None, []))
    evidence = _same_epochs(last) or (stage and _same_draws(stage, free[0]))
    if not evidence:
        return
    if stage is None:
        examination.notes.append(
            "Each pass gives the same random draws. They are stateless and seeded by their input, "
            "so that is taken as meant."
        )
        return
    cached = next(
        (each for each in last.all() if each.kind == "Cache" and any(stage is other for other in each.all())), None
    )
    place = (cached and cached.place) or examination.factory.place(free[0].traceback) or stage.place
    cure = (
        "cache() keeps the augmented examples. Cache first, and augment after it."
        if cached
        else (
            "Its seed starts again with each epoch, as a tf.random op's does after tf.random.set_seed. "
            "Zip the data with "
            "Dataset.random(seed, rerandomize_each_iteration=True), and give that number to a tf.random.stateless_* op."
        )
    )
    examination.find("repeated-epochs", evidence, place or examination.factory.definition(), cure)


def _same_epochs(last: _Stage) -> str | None:
    if repeat := next((stage for stage in last.chain() if stage.kind == "Repeat"), None):
        one_pass, whole, _ = _read(repeat.upstream[0])
        stream = _read(last, 2 * len(one_pass))[0] if whole else []
        first, second = stream[: len(one_pass)], stream[len(one_pass) :]
    else:
        first, second = _read(last)[0], _read(last)[0]
    count = min(len(first), len(second))
    same = count >= 8 and Counter(first[:count]) == Counter(second[:count])
    return f"The pipeline draws random numbers, yet two epochs gave the very same {count:,} examples." if same else None


def _same_draws(stage: _Stage, op: tf.Operation) -> str | None:
    """Shuffling, or racing threads, hand the same draws to other examples. So the op's stream is tried by itself."""
    if "seed" not in op.node_def.attr or any(each.kind == "Repeat" for each in stage.chain()):
        return None
    seeds = {key: op.get_attr(key) for key in ("seed", "seed2")}
    threads = None if stage.kind == "Map" else tf.data.AUTOTUNE
    draws = tf.data.Dataset.range(64).map(
        lambda _: tf.raw_ops.RandomUniform(shape=tf.zeros([0], tf.int32), dtype=tf.float32, **seeds), threads
    )
    first, second = (set(draws.as_numpy_iterator()) for _ in range(2))
    return (
        ("A random op with this one's seeds, in a map like it, drew the same 64 numbers in each of two epochs.")
        if first == second
        else None
    )


def _check_maps(examination: Examination, last: _Stage, element_s: float) -> None:
    speed = f"The pipeline takes {duration(element_s)} for each {'batch' if last.batched else 'element'}."

    def find(evidence: str, place: str | None, cure: str) -> None:
        examination.find(
            "per-example-map",
            f"{evidence} {speed}",
            place or examination.factory.definition(),
            cure,
            element_s=element_s,
        )

    stages = list(last.all())
    for place in map_fn_places([op for stage in stages for op in stage.ops()], examination.factory):
        find(
            "A tf.map_fn runs its function once for each example of a batch, one after another.",
            place,
            "Write it for the whole batch: gather windows with one tf.gather from a flat array, "
            "and choose with tf.where.",
        )
    generated = {
        id(each) for stage in stages if stage.kind == "FlatMap" for each in stages if each.place == stage.place
    }
    for stage in (stage for stage in stages if stage.kind == "Map" and stage.place and id(stage) not in generated):
        if not stage.batched:
            find(
                "This map runs on one example at a time, on one thread.",
                stage.place,
                "Move it after batch(), written for the whole batch, and pass num_parallel_calls=tf.data.AUTOTUNE.",
            )
        elif element_s > _SLOW_BATCH_S:
            find("This map runs on one thread.", stage.place, "Pass num_parallel_calls=tf.data.AUTOTUNE.")
    works = any(stage.place and (stage.dataset._functions() or "Record" in stage.kind) for stage in stages)
    if works and not any(stage.kind == "Prefetch" for stage in stages):
        find(
            "Nothing is prefetched, so a step may wait while its batch is made.",
            last.place,
            "End the pipeline with .prefetch(tf.data.AUTOTUNE).",
        )


def _check_blend(examination: Examination, last: _Stage) -> None:
    for stage in (stage for stage in last.all() if stage.kind == "Shuffle"):
        repeat = next(
            (each for each in stage.chain() if each.kind == "Repeat" and int(each.dataset._count) not in (0, 1)), None
        )
        if repeat is None or int(stage.dataset._buffer_size) == 1:
            continue
        size = int(repeat.upstream[0].dataset.cardinality())
        size = size if 0 < size <= 100_000 else sum(1 for _ in itertools.islice(repeat.upstream[0].dataset, _EXAMPLES))
        numbers = tf.data.Dataset.range(size).repeat(repeat.dataset._count).shuffle(stage.dataset._buffer_size, seed=0)
        missed = size - len(np.unique(next(iter(numbers.batch(size)))))
        examination.find(
            "epochs-blend",
            "shuffle() comes after repeat(), so its buffer mixes epochs. "
            f"With these two stages on {size:,} numbers, the "
            f"first epoch missed {missed:,} of them and held others twice.",
            stage.place or examination.factory.definition(),
            "Shuffle first and repeat after it; or leave out repeat() and iterate once for each epoch.",
            missed_share=missed / size,
        )
