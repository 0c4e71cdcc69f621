"""Which framework a user's function needs, read from its file without running it."""

import ast
from collections.abc import Collection, Iterable
from pathlib import Path

from harness.errors import InputError

_PACKAGES = {
    "tf": {"tensorflow", "keras", "tf_keras", "models_tf"},
    "torch": {"torch", "torchvision", "torchaudio", "timm", "transformers", "lightning", "models_torch"},
}


def frameworks_among(packages: Collection[str]) -> list[str]:
    """Return the frameworks that these top-level packages belong to."""
    return [framework for framework, own in _PACKAGES.items() if not own.isdisjoint(packages)]


def imported_frameworks(file: Path, function: str) -> list[str]:
    """Return the frameworks that the function and what it calls import; else its file; else the file's neighbours."""
    tree = parse_file(file)
    in_file = _imported_packages([tree])
    found = frameworks_among(_imported_packages(_reached(tree, function))) or frameworks_among(in_file)
    if found:
        return found
    neighbours = [file.with_name(f"{name}.py") for name in in_file]
    return frameworks_among(_imported_packages(parse_file(path) for path in neighbours if path.is_file()))


def parse_file(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        place = f":{error.lineno}: {(error.text or '').strip()}" if isinstance(error, SyntaxError) else ""
        raise InputError(f"{path}{place} is not valid Python: {getattr(error, 'msg', error)}.") from None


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
            elif isinstance(node, ast.ImportFrom):
                modules.append(node.module or "")
    return {module.partition(".")[0] for module in modules}
