"""The code of twinbench that needs no framework. `import twinbench` offers the same public names."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from harness.version import __version__ as __version__

if TYPE_CHECKING:
    from harness.comparing.compare import compare
    from harness.comparing.info import info
    from harness.data.augmentation import Augmentation
    from harness.data.file_source import Source
    from harness.data.ingest import read_data
    from harness.data.make_examples import make_examples
    from harness.data.plan import Plan
    from harness.data.scaling import Scaling
    from harness.data.series_examples import SeriesExamples
    from harness.data.windows import Windows
    from harness.doctor.diagnose import diagnose
    from harness.errors import InputError, TwinbenchError
    from harness.porting.port import port
    from harness.results.regression import diff
    from harness.results.report import report
    from harness.sweeping.sweep import sweep
    from harness.training.codec import decode, encode
    from harness.training.train import train

__all__ = [
    "Augmentation",
    "InputError",
    "Plan",
    "Scaling",
    "SeriesExamples",
    "Source",
    "TwinbenchError",
    "Windows",
    "compare",
    "decode",
    "diagnose",
    "diff",
    "encode",
    "info",
    "make_examples",
    "port",
    "read_data",
    "report",
    "sweep",
    "train",
]

# Names load on first use, so that `--help` and workers do not pay for the rest.
_HOMES = {
    "Augmentation": "data.augmentation",
    "InputError": "errors",
    "Plan": "data.plan",
    "Scaling": "data.scaling",
    "SeriesExamples": "data.series_examples",
    "make_examples": "data.make_examples",
    "Source": "data.file_source",
    "TwinbenchError": "errors",
    "Windows": "data.windows",
    "compare": "comparing.compare",
    "decode": "training.codec",
    "encode": "training.codec",
    "train": "training.train",
    "port": "porting.port",
    "info": "comparing.info",
    "read_data": "data.ingest",
    "diagnose": "doctor.diagnose",
    "diff": "results.regression",
    "report": "results.report",
    "sweep": "sweeping.sweep",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'harness' has no attribute '{name}'")
    if sys.platform == "win32" and _HOMES[name] != "errors":
        raise ImportError(importlib.import_module("harness.errors").NEEDS_LINUX)
    return getattr(importlib.import_module(f"harness.{_HOMES[name]}"), name)
