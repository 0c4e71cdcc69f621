"""A workload's training and validation data, and the files in which its workers receive them."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.scaling import Scaling
from harness.data.store import blocks, map_rows, write_rows
from harness.data.windows import Windows


@dataclass(frozen=True)
class Preprocessing:
    """What was learnt from the training data and must be applied to any other. A checkpoint carries it."""

    columns: list[str]
    scaling: Scaling | None = None
    vocabulary: list[str] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    normalised_text: bool = False
    """Whether texts are brought into Unicode's form NFC before their words are looked up."""
    split_by_class: bool = False
    """Whether the split keeps each class on both sides. A run must go on with the split that it began with."""

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Preprocessing":
        """Return the record that `dataclasses.asdict` turned into these fields."""
        scaling = Scaling(**fields["scaling"]) if fields["scaling"] else None
        return cls(**{**fields, "scaling": scaling})


@dataclass(frozen=True)
class Examples:
    """Training and validation windows over one array."""

    train: Windows
    validation: Windows
    preprocessing: Preprocessing
    description: dict[str, Any]

    def fingerprint(self) -> str:
        """Return a hash of the values, of how they are cut and split, and of their labels."""
        digest = hashlib.sha256(self.description["sha256"].encode())
        for windows in (self.train, self.validation):
            for table in (windows.starts, windows.lengths, windows.labels):
                digest.update(b"" if table is None else table.tobytes())
        return digest.hexdigest()

    def save(self, folder: Path) -> None:
        """Write the examples into `folder`. The values are scaled on the way, a block at a time."""
        parts = blocks(self.train.values)
        if self.preprocessing.scaling:
            parts = map(self.preprocessing.scaling.apply, parts)
        write_rows(folder / "values", parts)
        _save_windows(folder / "train.npz", self.train)
        _save_windows(folder / "validation.npz", self.validation)
        document = {"preprocessing": dataclasses.asdict(self.preprocessing), "description": self.description}
        (folder / "examples.json").write_text(json.dumps(document))

    @classmethod
    def load(cls, folder: Path) -> "Examples":
        """Return the examples that `save` wrote. Their values are memory-mapped, and already scaled."""
        document = json.loads((folder / "examples.json").read_text())
        preprocessing = Preprocessing.from_dict(document["preprocessing"])
        values = map_rows(folder / "values", len(preprocessing.columns))
        train = _load_windows(folder / "train.npz", values)
        validation = _load_windows(folder / "validation.npz", values)
        return cls(train, validation, preprocessing, document["description"])


def _save_windows(path: Path, windows: Windows) -> None:
    """Write all but the values, which the training and validation windows share."""
    fields = {name: getattr(windows, name) for name in ("starts", "lengths", "window", "stride")}
    if windows.labels is not None:
        fields["labels"] = windows.labels
    np.savez(path, **fields)


def _load_windows(path: Path, values: np.ndarray) -> Windows:
    with np.load(path) as saved:
        return Windows(
            values, saved["starts"], saved["lengths"], int(saved["window"]), int(saved["stride"]), saved.get("labels")
        )
