"""How a model's start and its steps grow with the length of the sequence."""

import functools
import math
import time
from collections.abc import Callable

from harness.doctor.findings import Examination
from harness.doctor.trial_sizes import Sizes
from harness.results.phrases import duration, long_duration
from harness.workloads.description import Tensors

Step = Callable[[], object]

_START_BUDGET_S = 22
# Optimising a graph takes more than linear time. Lengths that fit the budget are too short to show by how much.
_START_EXPONENT = 1.2
_SHORTEST, _LONGEST = 32, 2048
_SLOW_STEP_S, _LONGEST_STEP_S = 0.25, 4.0
_TURNS, _DOUBLINGS = 2, 2
# Four times the length may take this many times as long, since longer sequences fall out of the caches.
_SUPERLINEAR, _DOUBTFUL = 7.0, 4.4


def timed(step: Step) -> float:
    started = time.perf_counter()
    step()
    return time.perf_counter() - started


def check_unrolling(
    examination: Examination,
    sizes: Sizes,
    nodes: Callable[[Tensors], int],
    start: Callable[[Tensors], object],
    place: Callable[[], str],
    cure: str,
) -> None:
    """`start` traces, compiles and takes a first step, with nothing kept from before."""
    few, more, real = sizes.least + 4, sizes.least + 16, sizes.real("time")
    short, long = (nodes(sizes.at(time=length)) for length in (few, more))
    if long - short < more - few:
        return
    starts: dict[int, float] = {}
    length, spent = sizes.least, timed(lambda: start(sizes.at(time=2)))  # the first also loads the compiler
    while len(starts) < 2 or (spent + 2.5 * starts[max(starts)] < _START_BUDGET_S and max(starts) < real):
        length = min(2 * length, real) if length < real else 2 * length
        starts[length] = timed(functools.partial(start, sizes.at(time=length)))
        spent += starts[length]
    predicted = predict_start(starts, real)
    measured = ", ".join(f"{duration(seconds)} at {length}" for length, seconds in list(starts.items())[-3:])
    examination.find(
        "unrolled-loop",
        f"The graph grows with the sequence: {short:,} ops at {few} frames, and {long:,} at {more}. The first "
        f"step took {measured} frames, which predicts about {long_duration(predicted)} at your {real:,}.",
        place(),
        cure,
        length=real,
        ops_per_frame=(long - short) / (more - few),
        start_s={str(length): seconds for length, seconds in starts.items()},
        predicted_start_s=predicted,
    )


def predict_start(starts: dict[int, float], length: int) -> float:
    if length in starts:
        return starts[length]
    shortest, longest = min(starts), max(starts)
    each = max((starts[longest] - starts[shortest]) / (longest - shortest), starts[longest] / longest / 2)
    return max(0.0, starts[longest] - each * longest) + each * longest * float((length / longest) ** _START_EXPONENT)


def check_step_growth(
    examination: Examination,
    sizes: Sizes,
    prepare: Callable[[Tensors], Step],
    attends: bool,
    blame: Callable[[], tuple[str, str]],
) -> None:
    """Attention is quadratic by nature, so a model that `attends` is only tried up to its real length."""
    longest = sizes.real("time") if attends else max(_LONGEST, sizes.real("time"))

    @functools.cache
    def step_at(length: int) -> Step:
        step = prepare(sizes.timed(length))
        step()
        return step

    def compared(length: int) -> tuple[float, float]:
        """In turns, and the fastest of each, since the machine's speed varies."""
        turns = [(timed(step_at(length // 4)), timed(step_at(length))) for _ in range(_TURNS)]
        return min(short for short, _ in turns), min(long for _, long in turns)

    def is_quick(length: int) -> bool:
        """Other work on the machine must not end the search at a length too short to show anything."""
        step = step_at(length)
        started = time.process_time()
        return min(timed(step), time.process_time() - started) < _SLOW_STEP_S

    length = min(4 * max(_SHORTEST, sizes.least), longest)
    while 4 * length <= longest and is_quick(length):
        length *= 4
    if length // 4 < sizes.least:
        return
    short, long = compared(length)
    for _ in range(_DOUBLINGS):
        may_grow = not attends or 2 * length <= longest
        if not (_DOUBTFUL < long / short < _SUPERLINEAR and may_grow and long < _LONGEST_STEP_S):
            break
        length *= 2
        short, long = compared(length)
    if long / short >= _SUPERLINEAR:
        again = compared(length)
        short, long = min(short, again[0]), min(long, again[1])
    if long / short >= _SUPERLINEAR:
        examination.find(
            "superlinear-step",
            f"Four times the frames take {long / short:.1f} times as long: a step takes {duration(short)} at "
            f"{length // 4:,} frames, and {duration(long)} at {length:,}.",
            *blame(),
            exponent=math.log(long / short, 4),
            step_s={str(length // 4): short, str(length): long},
        )
