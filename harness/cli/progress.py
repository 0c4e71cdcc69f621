"""Live progress on standard error: a bar on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from harness.progress import Progress


@contextmanager
def live_progress() -> Iterator[Progress]:
    """Yield a function that shows what is being done and how far it is, until the block ends."""
    if not sys.stderr.isatty():
        yield _line_printer()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (bars.BarColumn(20), bars.TimeElapsedColumn(), bars.TextColumn("{task.description}", markup=False))
    # Drawing competes with the arm that is being timed, so it is rare.
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=1) as display:
        task = display.add_task("Starting", total=1)

        def update_bar(activity: str, share: float | None) -> None:
            # Rich stops the clock of a task that is complete, though more stages may follow.
            display.update(task, description=activity, completed=min(share or 0, 0.999))

        yield update_bar


def _line_printer() -> Progress:
    """Return a function that prints an activity whenever it differs from the one before."""
    last_activity = ""

    def print_if_changed(activity: str, share: float | None) -> None:
        nonlocal last_activity
        if activity != last_activity:
            print(activity, file=sys.stderr, flush=True)
            last_activity = activity

    return print_if_changed
