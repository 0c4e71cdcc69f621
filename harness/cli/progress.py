"""Live progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from harness.progress import Progress


@contextmanager
def live_progress() -> Iterator[Progress]:
    from rich import progress as bars
    from rich.console import Console

    if not sys.stderr.isatty():
        shown = ""

        def print_change(activity: str, share: float | None) -> None:
            nonlocal shown
            if activity != shown:
                print(shown := activity, file=sys.stderr, flush=True)

        yield print_change
        return
    columns = bars.BarColumn(20), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}", markup=False)
    # Drawing competes with the arm that is being timed, so it is rare.
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=1) as display:
        task = display.add_task("Starting", total=1)
        yield lambda activity, share: display.update(task, description=activity, completed=min(share or 0, 0.999))
