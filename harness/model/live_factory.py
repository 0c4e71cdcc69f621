"""A factory that the caller's own process holds: a function, or what one returns, from a script or a notebook.

cloudpickle hands it to a worker through a file in the scratch folder, with the model's current weights.
"""

import contextlib
import functools
import inspect
import linecache
import os
import pickle
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from harness.errors import InputError
from harness.frameworks import PACKAGES
from harness.model.factory import Factory, is_library_path, is_users_file, place_of_call
from harness.model.factory_imports import frameworks_among
from harness.model.live_pickler import LivePickler
from harness.workers import start_folder
from harness.workers.task_loop import allow_optional_libraries
from harness.workers.tracebacks import first_line

_CURE = "Pass a function that makes it, and for trained weights a file of them as weights=PATH."


@dataclass(frozen=True)
class LiveFactory(Factory):
    pickled: Path
    title: str
    """The function's name, or the model's class."""
    place_of_call: str
    needed: tuple[str, ...]
    """The frameworks that it refers to."""
    python: tuple[int, int]
    search_path: tuple[str, ...]
    """The caller's own folders on `sys.path`."""
    cells: tuple[tuple[str, str], ...]
    """The source of code that has no file, such as a notebook's cells, by the name that Python gave it."""
    is_function: bool

    @classmethod
    def of(cls, value: object, folder: Path) -> "LiveFactory":
        """Pickle the value as it is now into the folder."""
        path = folder / f"live-{len(list(folder.glob('live-*')))}.pickle"
        is_function = _is_function(value)
        title = _title(value)
        with path.open("wb") as file, _own_module_by_value(value if is_function else None):
            pickler = LivePickler(file)
            try:
                pickler.dump(value)
            except Exception as error:  # pickling runs the objects' own code
                raise InputError(f"<{title}> cannot be handed to a worker ({first_line(error)}). {_CURE}") from error
        loaded = [framework for framework, package in PACKAGES.items() if sys.modules.get(package)]
        return cls(
            pickled=path,
            title=title,
            place_of_call=place_of_call(),
            needed=tuple(frameworks_among(pickler.packages) or loaded),
            python=sys.version_info[:2],
            search_path=tuple(os.path.abspath(entry) for entry in sys.path if not is_library_path(entry)),
            cells=tuple(pickler.cells.items()),
            is_function=is_function,
        )

    def __str__(self) -> str:
        return f"<{self.title}>"

    @property
    def name(self) -> str:
        return self.title

    @property
    def files(self) -> list[Path]:
        return [Path(self.place_of_call.partition(":")[0])]

    def frameworks(self) -> list[str]:
        return list(self.needed)

    def call(self) -> Any:
        if sys.version_info[:2] != self.python:
            raise InputError(
                f"{self} was made by Python {self.python[0]}.{self.python[1]}, and {sys.executable} is another "
                "version, which cannot read it. Name it as FILE.py:FUNCTION, or leave out python=."
            )
        allow_optional_libraries()
        os.chdir(start_folder.path())
        sys.path[:0] = self.search_path
        sys.dont_write_bytecode = True
        for filename, source in self.cells:  # tracebacks, and TensorFlow's autograph, look for it there
            linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        try:
            with self.blamed("Rebuilding it in a worker"), self.pickled.open("rb") as file:
                value = pickle.load(file)
        except InputError as error:
            raise InputError(f"{error}. {_CURE}") from error
        if not self.is_function:
            return value
        with self.blamed(f"Calling {self.title}()"):
            return value()

    def definition(self) -> str:
        return self.place_of_call

    def owns(self, filename: str) -> bool:
        return is_users_file(filename) or any(filename == cell for cell, _ in self.cells)


def _is_function(value: object) -> bool:
    """Return whether the value is to be called. A model is callable too, but is a mistake that the worker names."""
    return inspect.isroutine(value) or inspect.isclass(value) or isinstance(value, functools.partial)


def _title(value: Any) -> str:
    if isinstance(value, functools.partial):
        return _title(value.func)
    if isinstance(value, tuple | list) and value:
        value = value[0]
    if isinstance(value, dict):
        value = value.get("model", value)
    name = value.__name__ if _is_function(value) else type(value).__name__
    return re.sub(r"\W", "", name)


@contextlib.contextmanager
def _own_module_by_value(function: Any) -> Iterator[None]:
    """Have the function's module pickled as it is now. Imported again, it would lose a model trained since."""
    while isinstance(function, functools.partial):
        function = function.func
    module = inspect.getmodule(function) if function else None
    is_users = module is not None and is_users_file(getattr(module, "__file__", None) or "")
    if module is None or not is_users or module.__name__ in cloudpickle.list_registry_pickle_by_value():
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)
