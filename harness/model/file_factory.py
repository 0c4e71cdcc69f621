"""A factory that is named as `FILE.py:FUNCTION`."""

import ast
import difflib
import functools
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import InputError, listed
from harness.model.factory import Factory, is_library_path
from harness.model.factory_imports import imported_frameworks
from harness.model.local_modules import parse_file
from harness.model.user_imports import import_file
from harness.workers import start_folder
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

    @property
    def path(self) -> Path:
        """The file's real path, wherever the user's code has gone with `os.chdir`."""
        return (start_folder.path() / self.file).resolve()

    @functools.cached_property
    def _top_folder(self) -> Path:
        """Its own folder, or that of the outermost package around it."""
        folder = self.path.parent
        while (folder.parent / "__init__.py").is_file() and folder != folder.parent:
            folder = folder.parent
        return folder

    def frameworks(self) -> list[str]:
        return imported_frameworks(self.file, self.function)

    def call(self) -> Any:
        module = self.run_file()
        if not callable(vars(module).get(self.function)):
            raise InputError(f"{self.file} has no function '{self.function}'. It has: {self._nearest(module)}.")
        with self.blamed(f"Calling {self.function}()"):
            return getattr(module, self.function)()

    def run_file(self) -> ModuleType:
        """Run the file as its author would, from the folder in which the command was started."""
        allow_optional_libraries()
        os.chdir(start_folder.path())
        sys.argv = [str(self.path)]
        sys.dont_write_bytecode = True
        with self.blamed("Importing it"):
            return import_file(self.path)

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
        for node in parse_file(self.path).body:
            if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == self.function:
                returns = [statement.lineno for statement in node.body if isinstance(statement, ast.Return)]
                number = returns[-1] if returns else node.lineno
        return self.line(str(self.path), number)

    @functools.cache  # noqa: B019
    def owns(self, filename: str) -> bool:
        path = Path(filename).resolve()
        is_near = path.is_relative_to(self._top_folder)
        return path == self.path or (is_near and path.is_file() and not is_library_path(filename))

    @functools.cache  # noqa: B019
    def shown_path(self, filename: str) -> str:
        """Spell the file's folder as the user spelled the factory's."""
        path, folder = Path(filename).resolve(), self.path.parent
        return str(self.file.parent / path.relative_to(folder) if path.is_relative_to(folder) else path)
