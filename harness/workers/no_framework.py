"""The part of `Backend` that a worker without a framework needs to time a ported file, which runs on the CPU."""

from contextlib import AbstractContextManager
from pathlib import Path

from harness.errors import Unavailable


def check_mode(mode: str) -> None:
    pass


def synchronise() -> None:
    pass


def reset_peak_device_bytes(runner: object) -> None:
    pass


def peak_device_bytes() -> None:
    return None


def profiler(folder: Path) -> AbstractContextManager[None]:
    raise Unavailable("Only the frameworks' arms have a profiler.")
