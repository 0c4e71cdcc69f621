"""A user's `FILE.py:FACTORY`: checked in the parent, and run only inside a worker."""

import ast
import difflib
import functools
import importlib.util
import inspect
import linecache
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import InputError, TwinbenchError, listed
from harness.model.factory_imports import imported_frameworks, parsed
from harness.workers.task_loop import show_bystanders
from harness.workers.tracebacks import frames_in, gist
from harness.workloads.arms import check_framework

_OWN_PACKAGES = [Path(__file__).resolve().parents[2] / name for name in ("harness", "models_tf", "models_torch")]


def is_factory(text: object) -> bool:
    return ".py:" in str(text) or str(text).endswith(".py")


@dataclass(frozen=True)
class Factory:
    file: Path
    function: str

    @classmethod
    def parse(cls, text: object) -> "Factory":
        file, found, function = str(text).rpartition(".py:")
        if not (found and function.isidentifier()):
            raise InputError(
                f"'{text}' names no factory. Write FILE.py:FUNCTION, where the function takes no arguments."
            )
        factory = cls(Path(f"{file}.py").expanduser(), function)
        if not factory.file.is_file():
            raise InputError(f"No such file: {factory.file}. Check the path.")
        return factory

    def __str__(self) -> str:
        return f"{self.file}:{self.function}"

    def frameworks(self) -> list[str]:
        return imported_frameworks(self.file, self.function)

    def framework(self, chosen: str | None = None) -> str:
        check_framework(chosen)
        found = [chosen] if chosen else self.frameworks()
        if len(found) != 1:
            raise InputError(
                f"{self.file} imports {'both TensorFlow and' if found else 'neither TensorFlow nor'} torch. "
                "Say which it needs with --framework tf or --framework torch."
            )
        return found[0]

    def call(self) -> Any:
        """Inside a worker. Its folder is importable, as when the file is run as a script."""
        show_bystanders()
        path = self.file.resolve()
        sys.path.insert(0, str(path.parent))
        name = path.stem if path.stem not in sys.modules and path.stem.isidentifier() else "twinbench_user_file"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.argv, sys.dont_write_bytecode = [str(path)], True
        with self.blamed("Importing it"):
            spec.loader.exec_module(module)
        if not callable(vars(module).get(self.function)):
            own = [key for key, value in vars(module).items() if callable(value) and _is_public_in(name, key, value)]
            own.sort(key=lambda key: -difflib.SequenceMatcher(None, key, self.function).ratio())
            raise InputError(f"{self.file} has no function '{self.function}'. It has: {listed(own) or 'none'}.")
        with self.blamed(f"Calling {self.function}()"):
            return getattr(module, self.function)()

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
            message = f"{self}: {doing} raised {type(error).__name__}: {gist(error)}"
            if place:
                message += f" (at {place})"
            if isinstance(error, ImportError) and error.name in ("torch", "tensorflow"):
                message += ". One process cannot hold both frameworks: import the other inside a function."
            raise InputError(message) from error

    def place(self, frames: Any) -> str | None:
        """The innermost of these frames that is the user's code, as `file:line: source`."""
        own = [frame for frame in frames if self.owns(frame.filename)]
        return self.line(own[-1].filename, own[-1].lineno) if own else None

    def running(self) -> str | None:
        """The user's line that is running now."""
        for frame, number in traceback.walk_stack(None):
            if self.owns(frame.f_code.co_filename):
                return self.line(frame.f_code.co_filename, number)
        return None

    def here(self) -> str:
        return self.running() or self.definition()

    def place_of(self, function: Any) -> str:
        code = getattr(inspect.unwrap(function), "__code__", None)
        if code is None or not self.owns(code.co_filename):
            return self.definition()
        return self.line(code.co_filename, code.co_firstlineno)

    @functools.cache  # noqa: B019  (a process has one or two factories)
    def definition(self) -> str:
        """The place of the function's last `return`, or of its start."""
        own = [node for node in parsed(self.file).body if getattr(node, "name", None) == self.function]
        returns = [node.lineno for each in own for node in getattr(each, "body", ()) if isinstance(node, ast.Return)]
        return self.line(str(self.file), (returns or [node.lineno for node in own] or [1])[-1])

    @functools.cache  # noqa: B019
    def owns(self, filename: str) -> bool:
        path = Path(filename).resolve()
        if path == self.file.resolve():
            return True
        foreign = "site-packages" in path.parts or any(
            map(path.is_relative_to, [*_OWN_PACKAGES, Path(sys.base_prefix)])
        )
        return path.is_relative_to(self.file.resolve().parent) and path.is_file() and not foreign

    @functools.cache  # noqa: B019
    def line(self, filename: str, number: int) -> str:
        path = Path(filename).resolve()
        beside = self.file.resolve().parent
        shown = self.file.parent / path.relative_to(beside) if path.is_relative_to(beside) else path
        return f"{shown}:{number}: {linecache.getline(filename, number).strip()}"


def _is_public_in(module: str, name: str, value: Any) -> bool:
    return not name.startswith("_") and getattr(value, "__module__", module) == module


def model_and_example(factory: Factory, returned: Any, kind: type, title: str) -> tuple[Any, Any]:
    if not (isinstance(returned, tuple | list) and len(returned) == 2 and isinstance(returned[0], kind)):
        raise wrong_result(factory, returned, f"(model, example_inputs), where the model is a {title}")
    return returned[0], returned[1]


def wrong_result(factory: Factory, returned: Any, wanted: str) -> InputError:
    found = type(returned).__name__
    if isinstance(returned, tuple | list):
        found = f"({listed((type(item).__name__ for item in returned), 4)})"
    return InputError(f"{factory} returned {found} (at {factory.definition()}). It must return {wanted}.")
