"""The callback through which long-running work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]
"""Takes what is happening now, and the share of the current phase that is done, if that is known."""


def silent(activity: str, share: float | None) -> None:
    """Ignore the progress. This is the default callback."""
