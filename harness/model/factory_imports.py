"""Which framework a user's function needs, read from its file without running it."""

import ast
from pathlib import Path
from typing import Any

from harness.errors import InputError

_PACKAGES = {
    "tf": {"tensorflow", "keras", "tf_keras", "models_tf"},
    "torch": {"torch", "torchvision", "torchaudio", "timm", "transformers", "lightning", "models_torch"},
}


def imported_frameworks(file: Path, function: str) -> list[str]:
    """By the imports in the function and what it calls, else in its file, else in the neighbours that it names."""
    tree = parsed(file)
    beside = [file.with_name(f"{name}.py") for name in _imported([tree])]
    scopes = _reached(tree, function), [tree], (parsed(path) for path in beside if path.is_file())
    for imported in map(_imported, scopes):
        if found := [name for name, packages in _PACKAGES.items() if packages & imported]:
            return found
    return []


def parsed(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes(), str(path))
    except (SyntaxError, ValueError) as error:
        place = f":{error.lineno}: {(error.text or '').strip()}" if isinstance(error, SyntaxError) else ""
        raise InputError(f"{path}{place} is not valid Python: {getattr(error, 'msg', error)}.") from None


def _reached(tree: ast.Module, function: str) -> list[ast.AST]:
    defined = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    reached: list[ast.AST] = [defined.pop(function)] if function in defined else []
    for scope in reached:
        names = {node.id for node in ast.walk(scope) if isinstance(node, ast.Name)}
        reached += [defined.pop(name) for name in names & defined.keys()]
    return reached


def _imported(scopes: Any) -> set[str]:
    nodes = [node for scope in scopes for node in ast.walk(scope)]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)]
    return {name.partition(".")[0] for name in names}
