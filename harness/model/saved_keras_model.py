"""A saved Keras model as a factory. Its example follows from its inputs' signature, or from the user's data."""

import json
import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.frameworks import framework_module
from harness.model.architecture import names_a_workload
from harness.model.factory import Factory
from harness.model.source import UserData
from harness.naming import identifier
from harness.workers import start_folder

SUFFIXES = (".keras", ".h5", ".hdf5")
_MOST_ROWS = 32


def is_users_keras_file(path: Path) -> bool:
    """Return whether this is meant as a saved Keras model, and is not that of one of our workloads."""
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return not names_a_workload(json.loads(archive.read("config.json"))["config"]["name"])
    except (OSError, ValueError, KeyError, TypeError, zipfile.BadZipFile):  # the worker says what is wrong with it
        return True


@dataclass(frozen=True)
class SavedKerasModel(Factory):
    path: Path
    allow_pickle: bool
    data: Path | None
    """An .npz file with the first rows of the user's data."""
    is_compiled: bool = False
    """Whether its loss and optimiser are loaded too. They may need code of the user's that the model does not."""
    has_own_example = False

    @classmethod
    def named(cls, path: Path, allow_pickle: bool, data: UserData | None, folder: Path) -> "SavedKerasModel":
        if not path.is_file():
            raise InputError(f"No such file: {path}. Check the path.")
        if path.name.lower().endswith(".weights.h5"):
            raise InputError(
                f"{path} holds only weights. Name the code that makes the model too: "
                f"twinbench port FILE.py:FACTORY --weights {path}"
            )
        if data is None:
            return cls(path, allow_pickle, None)
        first_rows: dict[str, Any] = {name: np.atleast_1d(array)[:_MOST_ROWS] for name, array in data.arrays.items()}
        np.savez(folder / "first-rows.npz", **first_rows)
        return cls(path, allow_pickle, folder / "first-rows.npz")

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return identifier(self.path.stem)

    @property
    def files(self) -> list[Path]:
        return [self.path]

    def frameworks(self) -> list[str]:
        return ["tf"]

    def call(self) -> Any:
        os.chdir(start_folder.path())
        data = dict(np.load(self.data)) if self.data else {}
        return framework_module("tf", "convert.saved_model").load_with_example(
            self.path, self.allow_pickle, data, self.is_compiled
        )

    def owns(self, filename: str) -> bool:
        return False

    def definition(self) -> str:
        return str(self.path)
