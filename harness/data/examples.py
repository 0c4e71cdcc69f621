"""A workload's data, ready for its workers: scaled, split, and in files that they map."""

import dataclasses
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

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Preprocessing":
        return cls(**{**fields, "scaling": Scaling(**fields["scaling"]) if fields["scaling"] else None})


@dataclass(frozen=True)
class Examples:
    """Training and validation windows over one array."""

    train: Windows
    validation: Windows
    preprocessing: Preprocessing
    description: dict[str, Any]

    def save(self, folder: Path) -> None:
        """Write the values, scaled, a block at a time."""
        scaling = self.preprocessing.scaling
        write_rows(
            folder / "values", (scaling.apply(block) if scaling else block for block in blocks(self.train.values))
        )
        for name, windows in (("train", self.train), ("validation", self.validation)):
            fields = {field.name: getattr(windows, field.name) for field in dataclasses.fields(windows)[1:]}
            np.savez(folder / name, **{key: value for key, value in fields.items() if value is not None})
        document = {"preprocessing": dataclasses.asdict(self.preprocessing), "description": self.description}
        (folder / "examples.json").write_text(json.dumps(document))

    @classmethod
    def load(cls, folder: Path) -> "Examples":
        """The saved examples, whose values are scaled."""
        document = json.loads((folder / "examples.json").read_text())
        preprocessing = Preprocessing.from_dict(document["preprocessing"])
        values = map_rows(folder / "values", len(preprocessing.columns))

        def windows(name: str) -> Windows:
            with np.load(folder / f"{name}.npz") as saved:
                sizes = int(saved["window"]), int(saved["stride"])
                return Windows(values, saved["starts"], saved["lengths"], *sizes, saved.get("labels"))

        return cls(windows("train"), windows("validation"), preprocessing, document["description"])
