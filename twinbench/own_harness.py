"""Importing twinbench's package `harness`, beside which a user may have a module of the same name."""

import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType


def import_harness() -> ModuleType:
    """Return our own `harness`. Raise if the caller's script would import theirs under that name."""
    root = Path(__file__).resolve().parent.parent
    spec = importlib.util.find_spec("harness")
    if spec and spec.origin and Path(spec.origin).resolve().parent == root / "harness":
        return importlib.import_module("harness")
    # `python -m twinbench` searches the working folder first, but runs none of the user's code in this process.
    if spec and spec.origin and sys.argv[:1] != ["-m"]:
        raise ImportError(
            f"twinbench has a package called harness, and {spec.origin} hides it. Rename that, or use the command "
            "line, which runs a FILE.py:FACTORY beside it."
        )
    sys.path.insert(0, str(root))
    try:
        return importlib.import_module("harness")
    finally:
        sys.path.remove(str(root))
