"""One self-contained page: no script, and nothing fetched."""

import base64
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from harness.results.comparability import SCALED, scaling_series
from harness.results.records import Result
from harness.results.sections import machines_warning, sections, titles
from harness.results.views.terminal import printable


class Chart(NamedTuple):
    title: str
    caption: str
    svg: str | None


def html_report(results: Sequence[Result], steps: int | None) -> str:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.filters["image"] = lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    template = environment.from_string((Path(__file__).with_name("templates") / "report.html").read_text("utf-8"))
    drawable = importlib.util.find_spec("matplotlib") is not None  # a bare GPU machine may lack it
    return template.render(
        sections=list(
            zip(
                sections(results, steps),
                (_charts(result, steps) if drawable else [] for result in results),
                strict=True,
            )
        ),
        scaling=_scaling(results) if drawable else [],
        warning=machines_warning(results),
        drawable=drawable,
    )


def _charts(result: Result, steps: int | None) -> list[Chart]:
    from harness.results import charts

    single = any(len(arm.samples) == 1 for arm in result.arms)
    spread = (
        "the range seen in one process"
        if single
        else "95% intervals. They include the machine's drift, which cancels in a verdict's ratio"
    )
    drawn = [
        Chart("Step time", f"The lines are {spread}.", charts.step_times(result)),
        Chart("Memory", "The peak of the arm's own process, with its framework loaded.", charts.memory(result)),
        Chart(
            "Total time",
            "From a start with empty compiler caches. Dotted arms decide nothing.",
            charts.total_time(result, steps),
        ),
        Chart(
            "Loss",
            "From the same weights and batches. Only dropout or augmentation sets the curves apart.",
            charts.losses(result),
        ),
    ]
    return [chart for chart in drawn if chart.svg]


def _scaling(results: Sequence[Result]) -> list[Chart]:
    from harness.results import charts

    drawn, named = [], dict(zip(map(id, results), titles(results), strict=True))
    for series in scaling_series(results):
        name, size = series.results[0].workload["name"], SCALED[series.setting]
        caption = f"Each point is a comparison of its own; the first is {named[id(series.results[0])]}."
        drawn.append(Chart(f"{name}: step time by {size}", caption, charts.scaling(series)))
        if series.setting == "window":
            drawn.append(
                Chart(
                    f"{name}: first step by {size}", "With empty compiler caches.", charts.scaling(series, start=True)
                )
            )
    return drawn
