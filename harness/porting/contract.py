"""What the module `porting` of each `models_*` package implements."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, Protocol, cast

import numpy as np

from harness.data.scaling import Scaling
from harness.model.checkpoint import Checkpoint
from harness.porting.targets import Target
from harness.workloads.contract import LayerInputs
from harness.workloads.description import Tensors

Opened = Callable[..., Tensors]
"""A file in its runtime: named arrays in, named arrays out."""


class Imported(NamedTuple):
    architecture: str
    weights: Tensors
    scaling: Scaling | None


class Exporter(Protocol):
    def write(self, target: Target, path: Path) -> None: ...

    def write_quantised(self, target: Target, path: Path, quantisation: str, calibration: np.ndarray) -> None: ...

    def write_tapped(self, target: Target, path: Path, x: np.ndarray) -> list[str]:
        """A model for inputs of this shape whose outputs `tap_0`, `tap_1`... are the inputs of the returned layers."""


class Porting(Protocol):
    def exporter(self, model: Checkpoint) -> Exporter: ...

    def read_file(self, path: Path) -> Imported: ...

    def open_file(self, path: Path, alone: bool) -> Opened:
        """With `alone`, as a user would who has nothing but the port's files."""

    def traced_file(self, path: Path, x: np.ndarray) -> LayerInputs: ...


def porting_of(framework: str) -> Porting:
    return cast(Porting, importlib.import_module(f"models_{framework}.convert.model_file"))
