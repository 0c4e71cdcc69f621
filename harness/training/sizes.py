"""Codecs of several sizes from one command, and their plot of distortion against rate."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.files import to_json, write_atomically
from harness.output import OutputFolder
from harness.progress import Progress
from harness.results.documents import CodecSize, RateDistortion, TrainDocument
from harness.results.statuses import TrainingStatus
from harness.training.report import RUN_FILES, can_draw
from harness.workloads.builtin.frae.settings import FraeSettings
from harness.workloads.settings import items_of

SIZES_FILE, SIZES_PLOT = "rate-distortion.json", "rate-distortion.png"

TrainOne = Callable[[dict[str, Any], Path, Progress], TrainDocument]
"""Takes the settings, the run's folder, and where to report progress."""


def codebook_sizes(changes: Mapping[str, Any]) -> list[int]:
    """Return the sizes, smallest first, if `codebook_size` is a list. Otherwise return none."""
    given = changes.get("codebook_size", 0)
    items = items_of(given)
    if len(items) < 2 and not isinstance(given, list | tuple):
        return []
    if any(str(item).startswith("0") for item in items):
        raise InputError(
            f"codebook_size={given} is read as a list of sizes. Write 1024 without a comma, and no size 0."
        )
    return sorted({FraeSettings().changed({"codebook_size": item}).codebook_size for item in items})


def train_sizes(
    train_one: TrainOne, sizes: list[int], changes: dict[str, Any], output: OutputFolder, progress: Progress
) -> TrainDocument:
    """Train each size in a folder of that name. Return the last run's report, with the figures of all."""
    with output:
        output.check([SIZES_FILE, SIZES_PLOT, *(f"{size}/{name}" for size in sizes for name in RUN_FILES)])
        folder = output.make("frae")
        rows = []
        for size in sizes:

            def show(text: str, share: float | None, size: int = size) -> None:
                progress(f"Codebook of {size:,}: {text}", share)

            report = train_one(changes | {"codebook_size": size}, folder / str(size), show)
            if report["codec"]:
                rows.append(
                    CodecSize(folder=str(folder / str(size)), codec=report["codec"], warnings=report["warnings"])
                )
            if report["status"] in (TrainingStatus.INTERRUPTED, TrainingStatus.DIVERGED):
                break
        if rows:
            report["rate_distortion"] = _write(rows, folder)
    return report


def _write(rows: list[CodecSize], folder: Path) -> RateDistortion:
    curve = RateDistortion(sizes=rows, file=str(folder / SIZES_FILE), picture=None)
    if can_draw():
        from harness.training.plot import draw_rate_distortion

        draw_rate_distortion(folder / SIZES_PLOT, [row["codec"] for row in rows])
        curve["picture"] = str(folder / SIZES_PLOT)
    write_atomically(folder / SIZES_FILE, to_json(curve))
    return curve
