"""A report as one self-contained HTML page, which has no script and fetches nothing."""

import base64
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from harness.results.comparability import SIZE_LABELS, scaling_series
from harness.results.records import Result
from harness.results.sections import machines_warning, sections, titles
from harness.results.views.terminal import printable

_TEMPLATE = Path(__file__).with_name("templates") / "report.html"


class Chart(NamedTuple):
    title: str
    caption: str
    svg: str | None
    """None if the result has nothing to draw."""


def html_report(results: Sequence[Result], steps: int | None) -> str:
    """Return the page for these results. With `steps`, it recommends an arm for a job of that length."""
    drawable = importlib.util.find_spec("matplotlib") is not None  # a bare GPU machine may lack it
    charts = [_charts(result, steps) if drawable else [] for result in results]
    return _template().render(
        sections=list(zip(sections(results, steps), charts, strict=True)),
        scaling=_scaling_charts(results) if drawable else [],
        warning=machines_warning(results),
        drawable=drawable,
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_without_control_codes,
    )
    environment.filters["image"] = _data_url
    return environment.from_string(_TEMPLATE.read_text("utf-8"))


def _without_control_codes(value: object) -> object:
    # The HTML from the template's own macros is a subclass of str, and must pass unchanged.
    return printable(value) if type(value) is str else value


def _data_url(svg: str) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"


def _charts(result: Result, steps: int | None) -> list[Chart]:
    """Return the charts of one comparison."""
    from harness.results import charts

    if result.has_single_sample:
        spread = "the range seen in one process"
    else:
        spread = "95% intervals. They include the machine's drift, which cancels in a verdict's ratio"
    drawn = [
        Chart(f"{result.step_word.capitalize()} time", f"The lines are {spread}.", charts.step_times(result)),
        Chart("Time by layer", "The pale part of a bar is the backward pass.", charts.layer_times(result)),
        Chart("Memory", "The peak of the arm's own process, with its framework loaded.", charts.memory(result)),
        Chart(
            "Total time",
            "From a start with empty compiler caches. Dotted arms decide nothing.",
            charts.total_time(result, steps),
        ),
        Chart(
            "Loss",
            "Each side on its own batches, in its own order."
            if "against" in result.workload
            else "From the same weights and batches. Only dropout or augmentation sets the curves apart.",
            charts.losses(result),
        ),
    ]
    return [chart for chart in drawn if chart.svg]


def _scaling_charts(results: Sequence[Result]) -> list[Chart]:
    """Return the charts that show, across comparisons, how times grow with the length and with the batch size."""
    from harness.results import charts

    title_by_identity = dict(zip(map(id, results), titles(results), strict=True))
    drawn = []
    for series in scaling_series(results):
        first = series.results[0]
        name = first.workload["name"]
        size = SIZE_LABELS[series.setting]
        caption = f"Each point is a comparison of its own; the first is {title_by_identity[id(first)]}."
        drawn.append(Chart(f"{name}: step time by {size}", caption, charts.scaling(series)))
        if series.setting == "window":
            first_steps = charts.scaling(series, first_step=True)
            drawn.append(Chart(f"{name}: first step by {size}", "With empty compiler caches.", first_steps))
    return drawn
