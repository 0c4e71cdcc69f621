"""Which framework a user's function needs, read from its file without running it."""

import ast
from collections.abc import Collection, Iterable
from pathlib import Path

from harness.model.factory import is_library_path
from harness.model.local_modules import import_place, imported_files, parse_file

_PACKAGES = {
    "tf": {"tensorflow", "keras", "tf_keras", "models_tf"},
    "torch": {"torch", "torchvision", "torchaudio", "timm", "transformers", "lightning", "models_torch"},
}


def frameworks_among(packages: Collection[str]) -> list[str]:
    """Return the frameworks that these top-level packages belong to."""
    return [framework for framework, own in _PACKAGES.items() if not own.isdisjoint(packages)]


def imported_frameworks(file: Path, function: str) -> list[str]:
    """Return the frameworks that the function and what it calls import; else its file; else its own modules."""
    tree = parse_file(file)
    in_file = _imported_packages([tree])
    file = file.resolve()
    found = frameworks_among(_imported_packages(_reached(tree, function))) or frameworks_among(in_file)
    if found:
        return found
    own_files = [path for path in imported_files([file], import_place(file).folders) if not is_library_path(str(path))]
    return frameworks_among(_imported_packages(map(parse_file, own_files)))


def _reached(tree: ast.Module, function: str) -> list[ast.AST]:
    """Return the function, and the file's other functions and classes that it names, directly or not."""
    defined = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    reached: list[ast.AST] = [defined.pop(function)] if function in defined else []
    for scope in reached:
        names = {node.id for node in ast.walk(scope) if isinstance(node, ast.Name)}
        reached += [defined.pop(name) for name in names & defined.keys()]
    return reached


def _imported_packages(scopes: Iterable[ast.AST]) -> set[str]:
    modules = []
    for scope in scopes:
        for node in ast.walk(scope):
            if isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.append(node.module or "")
    return {module.partition(".")[0] for module in modules}
