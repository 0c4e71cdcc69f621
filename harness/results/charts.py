"""The charts of a report, as SVG. A function returns None if the result has nothing for it to draw.

An arm has the same colour in all charts: a warm one for TensorFlow, and a cool one for torch.
"""

import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from harness.machine import readable_bytes
from harness.results.comparability import SIZE_LABELS, ScalingSeries
from harness.results.explanation import explained_arms, side_by_side
from harness.results.phrases import duration, roughly, time_unit
from harness.results.recommendation import BreakEven, break_even, candidates, total_s
from harness.results.records import ArmResult, Result
from harness.results.statuses import Role
from harness.results.views.terminal import printable

_PALETTES = {
    "tf": ("#e08214", "#a63603", "#f4b860", "#d6604d", "#7f4f24", "#bfa100"),
    "torch": ("#74b2dc", "#2f6fb7", "#1b9e77", "#8073ac", "#0b3a6e", "#004d40"),
    "tflite": ("#6a3d9a", "#b294c7", "#c51b7d", "#de77ae"),
    "onnx": ("#4d9221",),
}
_GREY = "#555555"
_INK = "#222"
_LINE_STYLES = ("-", "--", ":", "-.")
_WIDTH_INCHES = 5.4
_LINE_CHART_INCHES = 3.8
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's text stays text
    "svg.hashsalt": "twinbench",  # the same result gives the same file
    "font.size": 10.5,
    "legend.fontsize": 9.5,
    "legend.frameon": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


class _Bar(NamedTuple):
    arm: ArmResult
    length: float
    label: str
    label_at: float
    """Where on the axis the label starts."""


def step_times(result: Result) -> str | None:
    """Draw each arm's steady step time as a bar, with its interval."""
    arms = [arm for arm in result.arms if arm.step_s]
    if not arms:
        return None
    intervals = [arm.step_s for arm in arms if arm.step_s]
    factor, unit = time_unit(max(step.median for step in intervals))
    lows, medians, highs = factor * np.array([[step.low, step.median, step.high] for step in intervals]).T
    highs = np.minimum(highs, 2 * medians.max())  # an interval from two rounds would leave no room for the bars
    bars = [
        _Bar(arm, median, duration(step.median), high)
        for arm, step, median, high in zip(arms, intervals, medians, highs, strict=True)
    ]
    with _new_axes(_bar_chart_inches(arms)) as axes:
        _draw_bars(axes, result, bars)
        margins = np.abs([medians - lows, highs - medians])
        axes.errorbar(medians, range(len(arms)), xerr=margins, fmt="none", color=_INK, capsize=3, linewidth=1)
        axes.set_xlabel(f"steady {result.step_word} ({unit}); less is better")
        return _svg(axes)


def layer_times(result: Result) -> str | None:
    """Draw a bar for each part of a step in each explained arm, with the backward pass after the forward one."""
    arms = explained_arms(result)
    if not arms:
        return None
    rows = side_by_side(arms)
    colours = _colours(result.arms)
    factor, unit = time_unit(max(passes.total for columns in rows.values() for passes in columns))
    height = 0.8 / len(arms)
    with _new_axes(1.1 + 0.26 * len(rows)) as axes:
        for column, arm in enumerate(arms):
            forward, backward = factor * np.array([columns[column] for columns in rows.values()]).T
            positions = np.arange(len(rows)) + (column + 0.5) * height - 0.4
            axes.barh(positions, forward, height, color=colours[arm.id], label=arm.id)
            axes.barh(positions, backward, height, left=forward, color=colours[arm.id], alpha=0.45)
        axes.set_yticks(range(len(rows)), [_end_of(printable(name)) for name in rows], fontsize=9)
        axes.set(xlabel=f"time in each {result.step_word} ({unit})", ylim=(len(rows) - 0.5, -0.5))
        axes.tick_params(left=False)
        axes.figure.legend(loc="outside lower center", ncols=len(arms))
        return _svg(axes)


def _end_of(name: str, length: int = 30) -> str:
    """Return a name that leaves room for the bars. A module's path differs from its neighbours' at the end."""
    return name if len(name) <= length else f"...{name[3 - length :]}"


def memory(result: Result) -> str | None:
    """Draw each arm's peak memory as a bar: on the GPU if any arm used one, or else on the host."""
    on_device = any(arm.peak_device_bytes for arm in result.arms)
    bars = []
    for arm in result.arms:
        peak = arm.peak_device_bytes if on_device else arm.peak_host_bytes
        if peak:
            bars.append(_Bar(arm, peak / 1e6, readable_bytes(peak), peak / 1e6))
    if not bars:
        return None
    with _new_axes(_bar_chart_inches([bar.arm for bar in bars])) as axes:
        _draw_bars(axes, result, bars)
        axes.set_xlabel(f"peak {'device' if on_device else 'host'} memory (MB)")
        return _svg(axes)


def total_time(result: Result, steps: int | None) -> str | None:
    """Draw each arm's time with start-up against the length of a job. Mark the break-even, and a job of `steps`."""
    arms = [arm for arm in result.arms if arm.step_s and arm.startup_s]
    if not arms:
        return None
    crossing = break_even(result)
    colours = _colours(result.arms)
    deciding = candidates(result)
    counts = np.geomspace(1, _longest_job(arms, crossing, steps), 120)
    curves = [[total_s(arm, count) for count in counts] for arm in arms]
    with _new_axes(_LINE_CHART_INCHES) as axes:
        for arm, curve in zip(arms, curves, strict=True):
            axes.loglog(counts, curve, "-" if arm in deciding else ":", color=colours[arm.id], label=arm.id)
        if crossing:
            _mark_break_even(axes, result, crossing)
        if steps:
            axes.axvline(steps, color=_INK, linewidth=0.8, linestyle="--", label="your job")
        _set_log_ticks(axes.xaxis, 1, 1e3 * counts[-1])
        _set_log_ticks(axes.yaxis, float(np.min(curves)), float(np.max(curves)))
        axes.set(xlabel=f"{result.step_word}s", ylabel="total time with start-up (s)")
        _add_legend_and_grid(axes)
        return _svg(axes)


def _longest_job(arms: Sequence[ArmResult], crossing: BreakEven | None, steps: int | None) -> float:
    """Return how many steps the chart of total times spans: well past all that it marks, and past every start-up."""
    startup_is_negligible = max(20 * total_s(arm, 1) / arm.step_s.median for arm in arms if arm.step_s)
    lengths = [10, min(startup_is_negligible, 1e6)]
    if crossing:
        lengths.append(5 * crossing.steps)
    if steps:
        lengths.append(3 * steps)
    return max(lengths)


def _mark_break_even(axes: Any, result: Result, crossing: BreakEven) -> None:
    steps, leader = crossing
    point = (steps, total_s(leader, steps))
    axes.plot(*point, "o", color=_INK, markersize=6)
    axes.annotate(
        f"break-even: {result.deciding_verdict.faster} passes {leader.id}\n"
        f"at about {roughly(steps)} {result.step_word}s",
        point,
        xytext=(0.04, 0.84),
        textcoords="axes fraction",
        arrowprops={"arrowstyle": "-", "linewidth": 0.6},
    )


def losses(result: Result) -> str | None:
    """Draw each arm's training loss over its first steps."""
    arms = [arm for arm in result.arms if any(map(math.isfinite, arm.losses))]
    if not arms:
        return None
    colours = _colours(result.arms)
    with _new_axes(_LINE_CHART_INCHES) as axes:
        for index, arm in enumerate(arms):
            # Each curve is thinner than the one before, so that equal curves all show.
            width = 1.2 + 4.5 * (len(arms) - 1 - index) / len(arms)
            axes.plot(
                range(1, len(arm.losses) + 1),
                arm.losses,
                linestyle=_LINE_STYLES[index % len(_LINE_STYLES)],
                color=colours[arm.id],
                linewidth=width,
                label=arm.id,
            )
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        axes.set(xlabel="step", ylabel="training loss")
        _add_legend_and_grid(axes)
        return _svg(axes)


def scaling(series: ScalingSeries, first_step: bool = False) -> str:
    """Draw each arm's steady step time, or that of its first step, against the size that the series varies."""
    colours = _colours(arm for result in series.results for arm in result.arms)
    sizes = [result.workload[series.setting] for result in series.results]
    all_times = []
    with _new_axes(_LINE_CHART_INCHES) as axes:
        for arm_id, colour in colours.items():
            times = _times_by_size(series, arm_id, first_step)
            if times:
                axes.loglog(list(times), list(times.values()), "o-", color=colour, label=arm_id)
                all_times += list(times.values())
        _set_log_ticks(axes.yaxis, min(all_times), max(all_times))
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.set(xlabel=SIZE_LABELS[series.setting], ylabel=f"{'first' if first_step else 'steady'} step (s)")
        _add_legend_and_grid(axes)
        return _svg(axes)


def _times_by_size(series: ScalingSeries, arm_id: str, first_step: bool) -> dict[int, float]:
    times = {}
    for result in series.results:
        size = result.workload[series.setting]
        for arm in result.arms:
            if arm.id == arm_id and arm.step_s:
                times[size] = (arm.first_step_s or 0) if first_step else arm.step_s.median
    return times


@contextmanager
def _new_axes(height_inches: float) -> Iterator[Any]:
    """Yield the axes of a new figure. Our style holds inside the block, so the figure must be saved there."""
    with matplotlib.rc_context(_STYLE):
        yield Figure((_WIDTH_INCHES, height_inches), layout="constrained").subplots()


def _svg(axes: Any) -> str:
    text = io.StringIO()
    axes.figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None}, facecolor="white")
    return text.getvalue()


def _colours(arms: Iterable[ArmResult]) -> dict[str, str]:
    """Return a colour for each arm's id: the next one in its framework's palette."""
    colours = {}
    taken: Counter[str] = Counter()
    for arm in arms:
        if arm.id not in colours:
            palette = _PALETTES.get(arm.framework, (_GREY,))
            colours[arm.id] = palette[taken[arm.framework] % len(palette)]
            taken[arm.framework] += 1
    return colours


def _draw_bars(axes: Any, result: Result, bars: Sequence[_Bar]) -> None:
    colours = _colours(result.arms)
    positions = range(len(bars))
    axes.barh(
        positions,
        [bar.length for bar in bars],
        height=0.62,
        color=[colours[bar.arm.id] for bar in bars],
        hatch=["///" if bar.arm.role == Role.CEILING else "" for bar in bars],
        edgecolor="white",
    )
    axes.set_yticks(positions, [_tick_label(bar.arm) for bar in bars])
    for position, bar in enumerate(bars):
        axes.annotate(bar.label, (bar.label_at, position), (5, 0), textcoords="offset points", va="center")
    axes.set(xlim=(0, 1.24 * max(bar.label_at for bar in bars)), ylim=(len(bars) - 0.5, -0.5))
    axes.tick_params(left=False)


def _tick_label(arm: ArmResult) -> str:
    label = arm.id.replace("@", "\n@")
    return f"{label}\n(ceiling)" if arm.role == Role.CEILING else label


def _bar_chart_inches(arms: Sequence[ArmResult]) -> float:
    """Return the height of a bar chart. Each `@` in an arm's id starts another line of its label."""
    return 0.8 + sum(0.42 + 0.16 * arm.id.count("@") for arm in arms)


def _set_log_ticks(axis: Any, low: float, high: float) -> None:
    """Label a logarithmic axis with plain numbers: the wider its range, the fewer in each decade."""
    multiples: Sequence[int]
    if high > 300 * low:
        multiples = (1,)
    elif high > 4 * low:
        multiples = (1, 2, 5)
    else:
        multiples = range(1, 10)
    axis.set_major_locator(ticker.LogLocator(subs=multiples, numticks=9))
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _add_legend_and_grid(axes: Any) -> None:
    _, labels = axes.get_legend_handles_labels()
    columns_that_fit = 42 // max(map(len, labels))  # the figure is about 42 characters wide
    axes.figure.legend(loc="outside lower center", ncols=max(1, min(3, columns_that_fit)))
    axes.grid(alpha=0.25)
