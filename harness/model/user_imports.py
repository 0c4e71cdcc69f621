"""Inside a worker: importing a user's file, so that their own modules win inside their code.

A name such as `harness` or `models` may be taken here: by twinbench, by a library, or by a second factory. The user's
module of that name is then loaded under an alias, and import statements in their files are led to it.
"""

import builtins
import importlib
import importlib.util
import os
import sys
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.model.factory import is_library_path
from harness.model.factory_imports import frameworks_among
from harness.model.local_modules import import_place
from harness.workers.launcher import OWN_PACKAGES

_ordinary_import = builtins.__import__


@dataclass
class _Project:
    """The folders from which one of the user's files imports."""

    folders: tuple[Path, ...]
    alias: str
    """The name of a package whose modules are those in the folders."""
    taken: set[str] = field(default_factory=set)
    """The names of its modules under which an ordinary import would find another."""

    def full_name(self, name: str) -> str:
        return f"{self.alias}.{name}" if name.partition(".")[0] in self.taken else name


_projects: list[_Project] = []


def import_file(path: Path) -> ModuleType:
    """Run the file anew, and return its module."""
    place = import_place(path)
    project = _project_of(place.folders)
    top = place.name.partition(".")[0]
    if place.in_package and _rivals(top, place.folders):  # its own package wins even over Python's, such as `code`
        project.taken.add(top)
    if any(each.taken for each in _projects):  # only then, since every import statement pays for it
        builtins.__import__ = _import
    if place.in_package:
        name = project.full_name(place.name)
        if package := name.rpartition(".")[0]:
            importlib.import_module(package)
    else:
        is_free = place.name not in sys.modules and place.name.isidentifier()
        name = place.name if is_free else "twinbench_user_file"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _project_of(folders: tuple[Path, ...]) -> _Project:
    """Make the folders importable, and return their project."""
    first, *others = map(str, folders)
    sys.path.insert(0, first)
    sys.path += [folder for folder in others if folder not in sys.path]  # these must not hide what is installed
    project = next((each for each in _projects if each.folders == folders), None)
    if project is None:
        project = _Project(folders, f"twinbench_user_{len(_projects)}")
        spec = ModuleSpec(project.alias, None, is_package=True)
        spec.submodule_search_locations = list(map(str, folders))
        sys.modules[project.alias] = importlib.util.module_from_spec(spec)
        _projects.append(project)
    for each in _projects:  # the new folders may also hide the modules of an earlier project
        each.taken |= {name for name in _module_names(each.folders) if _is_taken(name, each.folders)}
    return project


def _module_names(folders: tuple[Path, ...]) -> set[str]:
    names = {entry.removesuffix(".py") for folder in folders for entry in os.listdir(folder)}
    return set(filter(str.isidentifier, names)) - sys.stdlib_module_names - {"__init__"}


def _rivals(name: str, folders: tuple[Path, ...]) -> tuple[ModuleSpec, ModuleSpec] | None:
    """Return the folders' module of this name and the one that an ordinary import gives, if those are two."""
    own = PathFinder.find_spec(name, list(map(str, folders)))
    if own is None:
        return None
    loaded = sys.modules.get(name)
    other = getattr(loaded, "__spec__", None) if loaded else importlib.util.find_spec(name)
    return (own, other) if other and _place(other) != _place(own) and _has_code(own) else None


def _is_taken(name: str, folders: tuple[Path, ...]) -> bool:
    """Return whether the folders have a module of this name that should win, though an ordinary import misses it."""
    rivals = _rivals(name, folders)
    if rivals is None:
        return False
    own, other = rivals
    if name in OWN_PACKAGES:  # in a checkout beside an installed twinbench, it is no module of the user's
        return not (_place(own).parent.parent / "twinbench" / "__init__.py").is_file()
    if not is_library_path(str(_place(other))):
        return True
    # As in a script, only a module in the first folder hides an installed one. A file called keras.py means no harm.
    return own.origin is not None and _place(own).is_relative_to(folders[0]) and not frameworks_among([name])


def _has_code(spec: ModuleSpec) -> bool:
    """Return whether this is a module or a package, and not just any folder."""
    return spec.origin is not None or any(_place(spec).glob("*.py")) or any(_place(spec).glob("*/__init__.py"))


def _place(spec: ModuleSpec) -> Path:
    return Path(spec.origin or next(iter(spec.submodule_search_locations or [""]))).resolve()


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
    """Do as `__import__` does, but lead a user's file to their own module."""
    first_name = name.partition(".")[0]
    project = None
    if not level and globals and any(first_name in each.taken for each in _projects):
        project = _project_around(globals.get("__file__") or "")
    if project is None or first_name not in project.taken:
        return _ordinary_import(name, globals, locals, fromlist, level)
    module = _ordinary_import(project.full_name(name), globals, locals, fromlist)
    return module if fromlist else sys.modules[project.full_name(first_name)]


def _project_around(filename: str) -> _Project | None:
    """Return the project that a file belongs to: the one whose folder is nearest above it, and then listed earliest."""
    if not filename or is_library_path(filename):
        return None
    for folder in Path(filename).resolve().parents:
        if around := [project for project in _projects if folder in project.folders]:
            return min(around, key=lambda project: project.folders.index(folder))
    return None
