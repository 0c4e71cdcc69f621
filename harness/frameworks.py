"""The two frameworks by name, and how the harness reaches their packages without importing them itself."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from harness.errors import unknown_name

FRAMEWORKS = {"tf": "TensorFlow", "torch": "PyTorch"}
PACKAGES = {"tf": "tensorflow", "torch": "torch"}


def check_framework(name: str | None, option: str = "framework") -> None:
    if name is not None and name not in FRAMEWORKS:
        raise unknown_name(option, name, FRAMEWORKS)


def other_framework(framework: str) -> str:
    return "torch" if framework == "tf" else "tf"


def import_root(name: str) -> Path:
    """Return the folder that holds a top-level package or module, without importing that."""
    spec = importlib.util.find_spec(name)
    assert spec is not None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations))).parent
    return Path(str(spec.origin)).parent


def framework_module(framework: str, name: str) -> Any:
    """Import a module of `models_tf` or `models_torch`. Call this only where that framework belongs: in its worker."""
    return importlib.import_module(f"models_{framework}.{name}")
