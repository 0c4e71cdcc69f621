"""The folder in which the command was started. The user's paths count from it, though their code may leave it."""

import contextlib
import os
from pathlib import Path

_folder: Path | None = None


def enter(folder: str) -> None:
    """Make this the worker's start folder."""
    global _folder
    _folder = Path(folder)
    os.chdir(folder)


def path() -> Path:
    return _folder or Path.cwd()


def visit() -> contextlib.chdir:
    """Return a context manager inside which the working folder is the start folder."""
    return contextlib.chdir(path())
