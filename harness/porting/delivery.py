"""The folder that a port's files go to, once all of them are right."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.files import replacing, to_json, write_atomically
from harness.interrupts import uninterrupted
from harness.model.ported_file import REPORT_FILE
from harness.porting.targets import Format
from harness.results.port_report import PortReport


def other_models(folder: Path, names: Sequence[str]) -> list[str]:
    """Return the model files in the folder that are not among `names`."""
    suffixes = {".h5", *(each.suffix for each in Format)}
    return sorted(path.name for path in folder.iterdir() if path.suffix in suffixes and path.name not in names)


def deliver(files: Sequence[Path], folder: Path, report: PortReport) -> None:
    """Copy the files into the folder, and write their report."""
    # An earlier report goes first, and this one comes last, so that neither vouches for files that are not its own.
    with uninterrupted():
        (folder / REPORT_FILE).unlink(missing_ok=True)
        for file in files:
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)
        write_atomically(folder / REPORT_FILE, to_json(report))
