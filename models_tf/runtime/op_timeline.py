"""Dividing the wall time of each step in a profile among the parts that its ops belong to."""

import bisect
import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from harness.workloads.layer_times import NO_LAYER, Part, StepTimes
from models_tf.compat import EXECUTOR_EVENT, FUNCTION_EVENT, HostEvent

STEP_EVENT = "twinbench_step"


class _Stretch(NamedTuple):
    """A time during which one thread ran ops of a step, and those that the profiler saw."""

    start: float
    end: float
    ops: list[HostEvent]


class _Span(NamedTuple):
    start: float
    end: float
    part: Part


def step_times(threads: Sequence[Sequence[HostEvent]], part_of: Callable[[str], Part]) -> list[StepTimes]:
    """Return the seconds of each part, for each event called `STEP_EVENT`. `part_of` takes an op's name."""
    events = sorted((event for thread in threads for event in thread), key=lambda event: event.start)
    steps = [event for event in events if event.name == STEP_EVENT]
    # The input pipeline runs functions on the same threads, but these are not called from inside a step.
    caller = next(thread for thread in threads if steps[0] in thread)
    calls = [event for event in caller if event.name == FUNCTION_EVENT]
    run_ids = {call.run_id for call in calls if any(step.start <= call.start < step.end for step in steps)}
    part_of = functools.cache(part_of)
    stretches = sorted(
        (each for thread in threads for each in _stretches(thread, run_ids)), key=lambda each: each.start
    )
    spans = list(_spans(stretches, part_of))
    return [_shared_out(_during(step, spans)) for step in steps]


def _during(step: HostEvent, spans: Sequence[_Span]) -> list[_Span]:
    """Return the step's spans. A thread that loses its core may note the end of its last one long after the step."""
    return [span._replace(end=min(span.end, step.end)) for span in spans if step.start <= span.start < step.end]


def _stretches(thread: Sequence[HostEvent], run_ids: set[int | None]) -> Iterator[_Stretch]:
    ops = sorted((event for event in thread if event.is_op), key=lambda event: event.start)
    starts = [op.start for op in ops]
    for event in thread:
        if event.name == EXECUTOR_EVENT and event.run_id in run_ids:
            inside = ops[bisect.bisect_left(starts, event.start) : bisect.bisect_left(starts, event.end)]
            yield _Stretch(event.start, event.end, inside)


def _spans(stretches: Sequence[_Stretch], part_of: Callable[[str], Part]) -> Iterator[_Span]:
    """Yield what each stretch was spent on, with no gaps.

    The profiler leaves out ops of a few microseconds. These mostly follow a layer's product in the forward pass, and
    come before it in the backward pass, so the time between two ops goes to the earlier or the later one. A stretch
    that holds nothing else goes to the op that began last on any thread.
    """
    all_ops = sorted((op for stretch in stretches for op in stretch.ops), key=lambda op: op.start)
    starts = [op.start for op in all_ops]
    for stretch in stretches:
        earlier = bisect.bisect_left(starts, stretch.start)
        last = _Span(stretch.start, stretch.start, part_of(all_ops[earlier - 1].name) if earlier else Part(NO_LAYER))
        for op in stretch.ops:
            part = part_of(op.name)
            start = last.end if part.backward or op is stretch.ops[0] else op.start
            yield last._replace(end=start)
            last = _Span(start, op.end, part)
        yield last._replace(end=stretch.end)


def _shared_out(spans: Sequence[_Span]) -> StepTimes:
    """Return each part's wall time. Parts that run at once share the time equally."""
    changes = [(time, change, span.part) for span in spans for time, change in ((span.start, 1), (span.end, -1))]
    running: Counter[Part] = Counter()
    times: StepTimes = defaultdict(float)
    since = 0.0
    for time, change, changed in sorted(changes, key=lambda each: (each[0], -each[1])):
        for part, count in running.items():
            times[part] += (time - since) * count / running.total()
        running[changed] += change
        if not running[changed]:
            del running[changed]
        since = time
    return dict(times)
