"""A factory that is named as `FILE.py:FUNCTION`."""

import ast
import difflib
import functools
import importlib.util
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import InputError, listed
from harness.model.factory import Factory, is_library_path
from harness.model.factory_imports import imported_frameworks, parse_file
from harness.workers.task_loop import allow_optional_libraries


def names_a_factory(value: object) -> bool:
    """Return whether this is a text or path that is meant as `FILE.py:FUNCTION`."""
    return isinstance(value, str | os.PathLike) and (".py:" in str(value) or str(value).endswith(".py"))


# Its methods run for every op that is captured, and a process has one or two factories, so they are cached.
@dataclass(frozen=True)
class FileFactory(Factory):
    file: Path
    function: str

    @classmethod
    def parse(cls, text: object) -> "FileFactory":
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
        return f"{self.file}:{self.function}" if self.function else str(self.file)

    @property
    def name(self) -> str:
        return self.function

    @property
    def files(self) -> list[Path]:
        return [self.file]

    def frameworks(self) -> list[str]:
        return imported_frameworks(self.file, self.function)

    def call(self) -> Any:
        module = self.run_file()
        if not callable(vars(module).get(self.function)):
            raise InputError(f"{self.file} has no function '{self.function}'. It has: {self._nearest(module)}.")
        with self.blamed(f"Calling {self.function}()"):
            return getattr(module, self.function)()

    def run_file(self) -> ModuleType:
        """Run the file. Its folder is importable, as when it is run as a script."""
        allow_optional_libraries()
        path = self.file.resolve()
        sys.path.insert(0, str(path.parent))
        sys.argv = [str(path)]
        sys.dont_write_bytecode = True
        name = path.stem if path.stem not in sys.modules and path.stem.isidentifier() else "twinbench_user_file"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        with self.blamed("Importing it"):
            spec.loader.exec_module(module)
        return module

    def _nearest(self, module: ModuleType) -> str:
        """List the module's own public functions, those named most like the wanted one first."""
        names = []
        for name, value in vars(module).items():
            is_own = getattr(value, "__module__", module.__name__) == module.__name__
            if callable(value) and is_own and not name.startswith("_"):
                names.append(name)
        names.sort(key=lambda name: -difflib.SequenceMatcher(None, name, self.function).ratio())
        return listed(names) or "none"

    @functools.cache  # noqa: B019
    def definition(self) -> str:
        """Return the place of the function's last `return`, or of its start."""
        number = 1
        for node in parse_file(self.file).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == self.function:
                returns = [statement.lineno for statement in node.body if isinstance(statement, ast.Return)]
                number = returns[-1] if returns else node.lineno
        return self.line(str(self.file), number)

    @functools.cache  # noqa: B019
    def owns(self, filename: str) -> bool:
        path, own = Path(filename).resolve(), self.file.resolve()
        return path == own or (path.is_relative_to(own.parent) and path.is_file() and not is_library_path(filename))

    @functools.cache  # noqa: B019
    def shown_path(self, filename: str) -> str:
        """Spell the file's folder as the user spelled the factory's."""
        path, folder = Path(filename).resolve(), self.file.resolve().parent
        return str(self.file.parent / path.relative_to(folder) if path.is_relative_to(folder) else path)
