"""A result's charts, as SVG. An arm has the same colour in all of them: warm for TensorFlow, cool for torch."""

import io
import math
from collections.abc import Callable, Iterable
from typing import Any

import matplotlib
import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from harness.machine import readable_bytes
from harness.results.comparability import SCALED, Series
from harness.results.phrases import duration, roughly, time_unit
from harness.results.recommendation import break_even, candidates, total_s
from harness.results.records import ArmResult, Result

_COLOURS = {
    "tf": ("#e08214", "#a63603", "#f4b860", "#d6604d", "#7f4f24", "#bfa100"),
    "torch": ("#74b2dc", "#2f6fb7", "#1b9e77", "#8073ac", "#0b3a6e", "#004d40"),
}
_DASHES: tuple[Any, ...] = ("-", "--", ":", "-.")
# Users' text is never read as mathematics, and the same result gives the same file.
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.hashsalt": "twinbench",
    "font.size": 10.5,
    "legend.frameon": False,
}
_STYLE |= {"axes.spines.top": False, "axes.spines.right": False, "legend.fontsize": 9.5}


def _svg(height: float, draw: Callable[[Any], None]) -> str:
    with matplotlib.rc_context(_STYLE):
        figure, text = Figure((5.4, height), layout="constrained"), io.StringIO()
        draw(figure.subplots())
        figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None}, facecolor="white")
    return text.getvalue()


def _colours(arms: Iterable[ArmResult]) -> dict[str, str]:
    colours: dict[str, str] = {}
    for arm in arms:
        palette = _COLOURS.get(arm.framework, ("#555555",))
        colours.setdefault(arm.id, palette[sum(name.startswith(arm.framework) for name in colours) % len(palette)])
    return colours


def _bars(
    result: Result, axes: Any, arms: list[ArmResult], values: list[float], ends: list[float], labels: list[str]
) -> None:
    colours, places = _colours(result.arms), range(len(arms))
    hatches = ["///" * (arm.role == "ceiling") for arm in arms]
    axes.barh(places, values, 0.62, color=[colours[arm.id] for arm in arms], hatch=hatches, edgecolor="white")
    axes.set_yticks(places, [arm.id.replace("@", "\n@") + "\n(ceiling)" * (arm.role == "ceiling") for arm in arms])
    for place, end, label in zip(places, ends, labels, strict=True):
        axes.annotate(label, (end, place), (5, 0), textcoords="offset points", va="center")
    axes.set(xlim=(0, 1.24 * max(ends)), ylim=(len(arms) - 0.5, -0.5))
    axes.tick_params(left=False)


def _height(arms: list[ArmResult]) -> float:
    return 0.8 + sum(0.42 + 0.16 * arm.id.count("@") for arm in arms)


def step_times(result: Result) -> str | None:
    arms = [arm for arm in result.arms if arm.step_s]
    spans = np.array([[arm.step_s.low, arm.step_s.median, arm.step_s.high] for arm in arms if arm.step_s])

    def draw(axes: Any) -> None:
        factor, unit = time_unit(spans[:, 1].max())
        low, middle, high = factor * spans.T
        high = np.minimum(high, 2 * middle.max())  # an interval from two rounds would leave no room for the bars
        _bars(result, axes, arms, list(middle), list(high), [duration(seconds) for seconds in spans[:, 1]])
        axes.errorbar(
            middle,
            range(len(arms)),
            xerr=np.abs([middle - low, high - middle]),
            fmt="none",
            color="#222",
            capsize=3,
            linewidth=1,
        )
        axes.set_xlabel(f"steady step ({unit}); less is better")

    return _svg(_height(arms), draw) if arms else None


def memory(result: Result) -> str | None:
    on_device = any(arm.peak_device_bytes for arm in result.arms)
    peaks = {arm.id: (arm.peak_device_bytes if on_device else arm.peak_host_bytes) or 0 for arm in result.arms}
    arms = [arm for arm in result.arms if peaks[arm.id]]

    def draw(axes: Any) -> None:
        sizes = [peaks[arm.id] / 1e6 for arm in arms]
        _bars(result, axes, arms, sizes, sizes, [readable_bytes(peaks[arm.id]) for arm in arms])
        axes.set_xlabel(f"peak {'device' if on_device else 'host'} memory (MB)")

    return _svg(_height(arms), draw) if arms else None


def _logarithmic(axis: Any, low: float, high: float) -> None:
    axis.set_major_locator(
        ticker.LogLocator(subs=(1,) if high > 300 * low else (1, 2, 5) if high > 4 * low else range(1, 10), numticks=9)
    )
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")
    axis.set_minor_locator(ticker.NullLocator())


def _legend(axes: Any) -> None:
    labels = axes.get_legend_handles_labels()[1]
    axes.figure.legend(loc="outside lower center", ncols=max(1, min(3, 42 // max(map(len, labels)))))
    axes.grid(alpha=0.25)


def total_time(result: Result, steps: int | None) -> str | None:
    arms, crossing = [arm for arm in result.arms if arm.step_s and arm.startup_s], break_even(result)

    def draw(axes: Any) -> None:
        colours, deciding = _colours(result.arms), candidates(result)
        start_fades = max(20 * total_s(arm, 1) / arm.step_s.median for arm in arms if arm.step_s)
        counts = np.geomspace(
            1, max(min(start_fades, 1e6), 5 * (crossing[0] if crossing else 0), 3 * (steps or 0), 10), 120
        )
        totals = [[total_s(arm, count) for count in counts] for arm in arms]
        for arm, line in zip(arms, totals, strict=True):
            axes.loglog(counts, line, "-" if arm in deciding else ":", color=colours[arm.id], label=arm.id)
        if crossing:
            point = crossing[0], total_s(crossing[1], crossing[0])
            axes.plot(*point, "o", color="#222", markersize=6)
            where = {
                "xytext": (0.04, 0.84),
                "textcoords": "axes fraction",
                "arrowprops": {"arrowstyle": "-", "linewidth": 0.6},
            }
            axes.annotate(
                "break-even: "
                f"{result.verdicts['tuned'].faster} passes {crossing[1].id}\nat about {roughly(crossing[0])} steps",
                point,
                **where,
            )
        if steps:
            axes.axvline(steps, color="#222", linewidth=0.8, linestyle="--", label="your job")
        _logarithmic(axes.xaxis, 1, 1e3 * counts[-1])
        _logarithmic(axes.yaxis, float(np.min(totals)), float(np.max(totals)))
        axes.set(xlabel="steps", ylabel="total time with start-up (s)")
        _legend(axes)

    return _svg(3.8, draw) if arms else None


def losses(result: Result) -> str | None:
    arms = [arm for arm in result.arms if any(map(math.isfinite, arm.losses))]

    def draw(axes: Any) -> None:
        colours = _colours(result.arms)
        for at, arm in enumerate(arms):  # each is thinner than the last, so that equal curves all show
            width = 1.2 + 4.5 * (len(arms) - 1 - at) / len(arms)
            axes.plot(
                range(1, len(arm.losses) + 1),
                arm.losses,
                linestyle=_DASHES[at % 4],
                color=colours[arm.id],
                linewidth=width,
                label=arm.id,
            )
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
        axes.set(xlabel="step", ylabel="training loss")
        _legend(axes)

    return _svg(3.8, draw) if arms else None


def scaling(series: Series, start: bool = False) -> str:
    """The steady step against the size; with `start`, the first step."""

    def draw(axes: Any) -> None:
        drawn = []
        for name, colour in _colours(arm for result in series.results for arm in result.arms).items():
            own = [
                (result.workload[series.setting], arm)
                for result in series.results
                for arm in result.arms
                if arm.id == name
            ]
            points = [
                (size, (arm.first_step_s or 0) if start else arm.step_s.median) for size, arm in own if arm.step_s
            ]
            if points:
                axes.loglog(*zip(*points, strict=True), "o-", color=colour, label=name)
                drawn += [seconds for _, seconds in points]
        sizes = [result.workload[series.setting] for result in series.results]
        _logarithmic(axes.yaxis, min(drawn), max(drawn))
        axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
        axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.set(xlabel=SCALED[series.setting], ylabel=f"{'first' if start else 'steady'} step (s)")
        _legend(axes)

    return _svg(3.8, draw)
