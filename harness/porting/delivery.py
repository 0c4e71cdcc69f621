"""Where a port's files go, once all of them are right."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness.files import PathLike, check_output_folder, make_output_folder, replacing, to_json, write_atomically
from harness.porting.targets import SUFFIXES

REPORT_FILE = "port.json"


class Output(NamedTuple):
    folder: PathLike | None
    overwrite: bool

    def check(self, names: Iterable[str]) -> None:
        check_output_folder(self.folder, names, self.overwrite)

    def make(self) -> Path:
        return make_output_folder(self.folder, "port")


def other_models(folder: Path, names: Sequence[str]) -> list[str]:
    suffixes = {".h5", *(f".{suffix}" for suffix in SUFFIXES.values())}
    return sorted(path.name for path in folder.iterdir() if path.suffix in suffixes and path.name not in names)


def deliver(files: Sequence[Path], folder: Path, report: dict[str, Any]) -> None:
    """The report goes last, and an earlier one first, so that it never vouches for files that are not its own."""
    (folder / REPORT_FILE).unlink(missing_ok=True)
    for file in files:
        with replacing(folder / file.name) as partial:
            shutil.copyfile(file, partial)
    write_atomically(folder / REPORT_FILE, to_json(report))
