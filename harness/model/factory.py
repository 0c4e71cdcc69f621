"""A factory: the user's code that makes a model or a pipeline. It runs only inside a worker.

Besides calling it, a factory knows which source lines are the user's, so that every message can point at one.
"""

import bdb
import functools
import inspect
import linecache
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.errors import InputError, TwinbenchError, listed
from harness.frameworks import PACKAGES, check_framework, import_root
from harness.workers.launcher import OWN_PACKAGES
from harness.workers.tracebacks import frames_in, root_cause


class UserCode:
    """Tells the user's lines from a library's. A place is one of them, as `file:line: source`."""

    def owns(self, filename: str) -> bool:
        """Return whether code from this file is the user's, not a library's."""
        return not is_library_path(filename)

    def line(self, filename: str, number: int) -> str:
        """Return the place of this line."""
        return f"{self.shown_path(filename)}:{number}: {linecache.getline(filename, number).strip()}"

    def shown_path(self, filename: str) -> str:
        return filename

    def running(self) -> str | None:
        """Return the user's line that is running now, if any is."""
        for frame, number in traceback.walk_stack(inspect.currentframe()):
            if self.owns(frame.f_code.co_filename):
                return self.line(frame.f_code.co_filename, number)
        return None


class Factory(UserCode, ABC):
    """The user's code that makes a model or a pipeline."""

    has_own_example = True
    """Whether the user has chosen the example's sizes. If not, an axis that the model leaves open stays free."""

    @property
    @abstractmethod
    def name(self) -> str:
        """An identifier, after which a generated model is named."""

    @property
    @abstractmethod
    def files(self) -> list[Path]:
        """The user's files that it comes from."""

    @abstractmethod
    def frameworks(self) -> list[str]:
        """Return the frameworks that it seems to need, without running it."""

    @abstractmethod
    def call(self) -> Any:
        """Return what the factory makes."""

    @abstractmethod
    def definition(self) -> str:
        """Return the place of the factory itself, for a message that has no better one."""

    def framework(self, chosen: str | None = None) -> str:
        """Return the chosen framework, or else the one that it needs."""
        check_framework(chosen)
        found = [chosen] if chosen else self.frameworks()
        if len(found) != 1:
            raise InputError(
                f"{self} imports {'both TensorFlow and' if found else 'neither TensorFlow nor'} torch. "
                "Say which it needs with --framework tf or --framework torch."
            )
        return found[0]

    @contextmanager
    def blamed(self, doing: str) -> Iterator[None]:
        """Turn what the block raises into a message with the user's own line."""
        try:
            yield
        except TwinbenchError:
            raise
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            place = self.place([*traceback.extract_tb(error.__traceback__), *frames_in(str(error))])
            if isinstance(error, SyntaxError):
                place = f"{error.filename}:{error.lineno}: {(error.text or '').strip()}"
            message = f"{self}: {doing} raised {type(error).__name__}: {root_cause(error)}"
            if place:
                message += f" (at {place})"
            if isinstance(error, ImportError) and error.name in PACKAGES.values():
                message += ". One process cannot hold both frameworks: import the other inside a function."
            if _asks_for_input(error):
                message = (
                    f"{self} asks for input{f' (at {place})' if place else ''}, but a factory cannot: it runs in a "
                    "worker without a keyboard. Put the answer into the code, or read it from an environment variable."
                )
            raise InputError(message) from error

    def place(self, frames: Iterable[Any]) -> str | None:
        """Return the place of the innermost of these frames that is the user's."""
        own = [frame for frame in frames if self.owns(frame.filename)]
        return self.line(own[-1].filename, own[-1].lineno) if own else None

    def here(self) -> str:
        """Return the user's line that is running now, or else the factory's own."""
        return self.running() or self.definition()

    def place_of(self, function: Any) -> str:
        """Return where the user defined a function, or the factory's place if a library did."""
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None or not self.owns(code.co_filename):
            return self.definition()
        return self.line(code.co_filename, code.co_firstlineno)


def _asks_for_input(error: BaseException) -> bool:
    """Return whether the error is that of `input`, `getpass` or a debugger that finds the standard input empty."""
    modules = {Path(frame.filename).stem for frame in traceback.extract_tb(error.__traceback__)}
    is_from_input = isinstance(error, EOFError) and ("when reading a line" in str(error) or "getpass" in modules)
    return is_from_input or isinstance(error, bdb.BdbQuit)


@functools.cache
def is_library_path(filename: str) -> bool:
    """Return whether a file or folder belongs to Python, to an installed package or to twinbench."""
    path = Path(filename).resolve()
    folders = [Path(sys.base_prefix, "lib"), *(import_root("harness") / name for name in OWN_PACKAGES)]
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(path.is_relative_to(folder.resolve()) for folder in folders)


@functools.cache
def is_users_file(filename: str) -> bool:
    """Return whether the file exists, and is neither a library's nor code that a framework has generated."""
    is_generated = "__autograph_generated_file" in filename or "torchinductor_" in filename
    return Path(filename).is_file() and not is_generated and not is_library_path(filename)


def place_of_call() -> str:
    """Return the caller's line that has called twinbench."""
    for frame in reversed(traceback.extract_stack()):
        if not is_library_path(frame.filename):
            return f"{frame.filename}:{frame.lineno}: {frame.line}"
    return "the call of twinbench"


def wrong_result(factory: Factory, returned: Any, wanted: str) -> InputError:
    """Return the error for a factory that made something else than is `wanted`."""
    found = type(returned).__name__
    if isinstance(returned, tuple | list):
        found = f"({listed((type(item).__name__ for item in returned), 4)})"
    return InputError(f"{factory} returned {found} (at {factory.definition()}). It must return {wanted}.")
