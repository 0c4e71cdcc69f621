"""Private APIs of other libraries are used only in the `compat.py` files, where each has its reason and a test."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ("twinbench", "harness", "models_tf", "models_torch")
COMPAT_FILES = ("models_tf/compat.py", "models_torch/compat.py", "harness/tflite/compat.py")
# These are private or unstable, although no underscore says so.
PRIVATE_MODULES = ("torch.fx.experimental", "fx.experimental", "tensorflow.python", "tf.python", "keras.src")
# The standard library documents these.
DOCUMENTED = {"_asdict", "_replace", "_fields", "_field_defaults", "_make", "_current_frames", "_exit"}
# These take the name of an attribute or module as a string, among their first two arguments.
TAKING_NAMES = {"getattr", "hasattr", "setattr", "delattr", "patch", "object", "import_module", "attrgetter"}


def is_private(name):
    is_special = name.startswith("__") and name.endswith("__")
    return name.startswith("_") and not is_special and name not in DOCUMENTED


def is_private_path(path, own_names=()):
    """Return whether a dotted name leads into a private module, or has a private part that is not ours."""
    parts = path.split(".")
    if parts[0] in PACKAGES:
        return False
    if any(f"{path}.".startswith(f"{module}.") for module in PRIVATE_MODULES):
        return True
    return any(is_private(part) and part not in own_names for part in parts)


def is_self(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def defined_names(tree):
    """Return the names that the code gives to its functions, classes, class attributes and attributes of `self`."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        if isinstance(node, ast.ClassDef):
            names |= assigned_in_class(node)
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_self(node.value):
            names.add(node.attr)
    return names


def assigned_in_class(definition):
    targets = []
    for statement in definition.body:
        if isinstance(statement, ast.Assign):
            targets += statement.targets
        elif isinstance(statement, ast.AnnAssign):
            targets.append(statement.target)
    return {ast.unparse(target) for target in targets}


def private_names_in(node, in_file, in_project):
    """Return the private names of others that one node uses. Through `self`, a name may be that of our base class."""
    match node:
        case ast.Import(names=aliases):
            return [alias.name for alias in aliases if is_private_path(alias.name)]
        case ast.ImportFrom(module=module, names=aliases, level=0):
            return list(filter(is_private_path, (f"{module}.{alias.name}" for alias in aliases)))
        case ast.Attribute(value=owner, attr=name):
            own_names = in_project if is_self(owner) else in_file
            if (is_private(name) and name not in own_names) or ast.unparse(node) in PRIVATE_MODULES:
                return [ast.unparse(node)]
        case ast.Call(func=ast.Name(id=function) | ast.Attribute(attr=function), args=args) if function in TAKING_NAMES:
            texts = [arg.value for arg in args[:2] if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]
            return [text for text in texts if is_private_path(text, in_file)]
    return []


def private_uses(tree, in_project=frozenset()):
    """Return the line number and the name of each use."""
    in_file = defined_names(tree)
    in_project = in_file | in_project
    return sorted(
        (node.lineno, name) for node in ast.walk(tree) for name in private_names_in(node, in_file, in_project)
    )


def test_private_apis_are_used_only_in_the_compat_files():
    paths = [path for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py"))]
    trees = {path.relative_to(ROOT).as_posix(): ast.parse(path.read_text()) for path in paths}
    in_project = set().union(*map(defined_names, trees.values()))
    found = []
    for file, tree in trees.items():
        if file not in COMPAT_FILES:
            found += [f"{file}:{line}: {name}" for line, name in private_uses(tree, in_project)]
    assert not found, "Move these into a compat.py:\n" + "\n".join(found)


@pytest.mark.parametrize(
    "code",
    [
        "import torch._dynamo",
        "from torch.utils import _pytree as trees",
        "from torch.fx.experimental.proxy_tensor import get_proxy_mode",
        "from keras.src import backend",
        "torch.fx.experimental.symbolic_shapes",
        "layer._flatten_layers()",
        "self._inbound_nodes",
        "layer._name = 'a'",
        "getattr(model, '_orig_mod', None)",
        "mock.patch('torch.nn.modules.transformer._detect_is_causal_mask', other)",
        "mock.patch.object(F, '_canonical_mask', other)",
    ],
)
def test_each_kind_of_private_use_is_found(code):
    assert len(private_uses(ast.parse(code))) == 1


@pytest.mark.parametrize(
    "code",
    [
        "from __future__ import annotations",
        "target._replace(part=type(x).__name__)",
        "tf.config.experimental.get_memory_info('GPU:0')",
        "class Own:\n    _limit = 1\n    def _step(self, other):\n        self._n = other._step(other._n, Own._limit)",
    ],
)
def test_our_own_and_documented_names_are_allowed(code):
    assert not private_uses(ast.parse(code))
