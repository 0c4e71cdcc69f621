"""Finding the user's own modules from their import statements, without running them."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from harness.errors import InputError
from harness.workers import start_folder


class ImportPlace(NamedTuple):
    """How a user's file is imported."""

    name: str
    """Its module's full name."""
    in_package: bool
    folders: tuple[Path, ...]
    """Where its imports are looked for, in this order."""


def import_place(file: Path) -> ImportPlace:
    """Return how the file's author runs it: as a module of its package if it has relative imports, else as a script.

    Either way it can import from the folder above its packages, and from the one in which the command was started.
    """
    levels = [node.level for node in ast.walk(parse_file(file)) if isinstance(node, ast.ImportFrom)]
    reach = max(levels, default=0)
    root = file.parents[min(reach, len(file.parents) - 1)]  # a package needs no __init__.py
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    parts = file.relative_to(root).with_suffix("").parts
    if not reach or any("." in part for part in parts):
        return ImportPlace(file.stem, False, _distinct(file.parent, root, start_folder.path()))
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    return ImportPlace(name, True, _distinct(root, file.parent, start_folder.path()))


def _distinct(*folders: Path) -> tuple[Path, ...]:
    return tuple(dict.fromkeys(folder.resolve() for folder in folders))


def imported_files(files: Iterable[Path], folders: Sequence[Path]) -> list[Path]:
    """Return these files and all that they import from the folders, directly or not, and also inside functions."""
    found = list(files)
    for file in found:
        try:
            tree = parse_file(file)
        except InputError:
            continue  # if it is ever imported, that will say so
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom):
                found += [path for path in dict.fromkeys(_files_of(node, file, folders)) if path not in found]
    return found


def _files_of(node: ast.Import | ast.ImportFrom, importer: Path, folders: Sequence[Path]) -> Iterator[Path]:
    if isinstance(node, ast.Import):
        names = [alias.name for alias in node.names]
    else:
        names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
    is_relative = isinstance(node, ast.ImportFrom) and node.level > 0
    if isinstance(node, ast.ImportFrom) and is_relative:
        folders = importer.parents[node.level - 1 : node.level]
    for name in names:
        if is_relative or name.partition(".")[0] not in sys.stdlib_module_names:
            yield from _along(name, list(map(str, folders)))


def _along(name: str, folders: list[str]) -> Iterator[Path]:
    """Yield the source of each package and module that a dotted name passes through."""
    for part in name.split("."):
        spec = PathFinder.find_spec(part, folders)
        if spec is None:
            return
        if spec.origin and spec.origin.endswith(".py"):
            yield Path(spec.origin)
        folders = list(spec.submodule_search_locations or ())


def parse_file(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        place = f":{error.lineno}: {(error.text or '').strip()}" if isinstance(error, SyntaxError) else ""
        raise InputError(f"{path}{place} is not valid Python: {getattr(error, 'msg', error)}.") from None
