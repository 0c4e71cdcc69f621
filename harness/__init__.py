"""twinbench: the same work in TensorFlow and PyTorch, proved equal, then timed."""

import importlib
from typing import TYPE_CHECKING, Any

from harness.version import __version__ as __version__

if TYPE_CHECKING:
    from harness.data.augmentation import Augmentation
    from harness.data.plan import Plan
    from harness.data.reading import read_data
    from harness.data.scaling import Scaling
    from harness.data.source import Source
    from harness.data.windows import Windows
    from harness.errors import InputError, TwinbenchError
    from harness.measure.comparison import compare
    from harness.measure.environment import info
    from harness.porting.port import port
    from harness.training.codec import decode, encode
    from harness.training.training import train

__all__ = [
    "Augmentation",
    "InputError",
    "Plan",
    "Scaling",
    "Source",
    "TwinbenchError",
    "Windows",
    "compare",
    "decode",
    "encode",
    "info",
    "port",
    "read_data",
    "train",
]

# Names load on first use, so that `--help` and workers do not pay for the rest.
_HOMES = {
    "Augmentation": "data.augmentation",
    "InputError": "errors",
    "Plan": "data.plan",
    "Scaling": "data.scaling",
    "Source": "data.source",
    "TwinbenchError": "errors",
    "Windows": "data.windows",
    "compare": "measure.comparison",
    "decode": "training.codec",
    "encode": "training.codec",
    "train": "training.training",
    "port": "porting.port",
    "info": "measure.environment",
    "read_data": "data.reading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    return getattr(importlib.import_module(f"harness.{_HOMES[name]}"), name)
