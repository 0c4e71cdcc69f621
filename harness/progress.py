"""How long work tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, float | None], None]
"""Takes what is happening now, and the share of the current phase that is done, if that is known."""


def silent(activity: str, share: float | None) -> None:
    """The default: tell no one."""
