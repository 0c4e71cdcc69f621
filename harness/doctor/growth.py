"""How a model's start and its steps grow with the length of the sequence."""

import math
import time
from collections.abc import Callable

from harness.doctor.findings import Examination
from harness.doctor.sizes import Sizes
from harness.results.sentences import duration, long_duration
from harness.workloads.description import Tensors

Step = Callable[[], object]

_START_BUDGET_S = 22
# Optimising a graph takes more than linear time. Lengths that fit the budget are too short to show by how much.
_START_EXPONENT = 1.2
_SHORTEST, _LONGEST, _SLOW_STEP_S = 32, 2048, 0.25
# Four times the length may take this many times as long, since longer sequences fall out of the caches.
_SUPERLINEAR, _DOUBTFUL = 7.0, 4.8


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
        starts[length] = timed(lambda length=length: start(sizes.at(time=length)))  # type: ignore[misc]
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
    longest, steps = sizes.real("time") if attends else max(_LONGEST, sizes.real("time")), {}

    def seconds(length: int) -> float:
        if length not in steps:
            steps[length] = prepare(sizes.timed(length))
            steps[length]()
        return timed(steps[length])

    def compared(length: int, repeats: int) -> tuple[float, float]:
        """In turns, and the fastest of each, since the machine's speed varies."""
        short, long = zip(*((seconds(length // 4), seconds(length)) for _ in range(repeats)), strict=True)
        return min(short), min(long)

    length = min(4 * max(_SHORTEST, sizes.least), longest)
    while 4 * length <= longest and seconds(length) < _SLOW_STEP_S:
        length *= 4
    if length // 4 < sizes.least:
        return
    short, long = compared(length, 2)
    if _DOUBTFUL < long / short < _SUPERLINEAR and long < 6 * _SLOW_STEP_S and (not attends or 2 * length <= longest):
        short, long = compared(length := 2 * length, 2)
    if long / short >= _SUPERLINEAR:
        again = compared(length, 2)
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
