"""The folder that a port's files go to, once all of them are right."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.errors import InputError
from harness.files import PathLike, check_output_folder, make_output_folder, replacing, to_json, write_atomically
from harness.model.ported_file import REPORT_FILE
from harness.porting.targets import Format
from harness.results.port_report import PortReport


@dataclass(frozen=True)
class OutputFolder:
    path: PathLike | None
    overwrite: bool

    def check(self, names: Sequence[str], sources: Sequence[Path] = ()) -> None:
        """Refuse if one of these files exists and may not be replaced. Not even --overwrite replaces the `sources`."""
        if self.path is None:
            return
        protected = {source.resolve() for source in sources}
        for name in names:
            if Path(self.path, name).resolve() in protected:
                raise InputError(f"{Path(self.path, name)} is the source, and would be replaced. Choose another --out.")
        check_output_folder(self.path, names, self.overwrite)

    def make(self) -> Path:
        return make_output_folder(self.path, "port")


def other_models(folder: Path, names: Sequence[str]) -> list[str]:
    """Return the model files in the folder that are not among `names`."""
    suffixes = {".h5", *(each.suffix for each in Format)}
    return sorted(path.name for path in folder.iterdir() if path.suffix in suffixes and path.name not in names)


def deliver(files: Sequence[Path], folder: Path, report: PortReport) -> None:
    """Copy the files into the folder, and write their report."""
    # An earlier report goes first, and this one comes last, so that neither vouches for files that are not its own.
    (folder / REPORT_FILE).unlink(missing_ok=True)
    for file in files:
        with replacing(folder / file.name) as partial:
            shutil.copyfile(file, partial)
    write_atomically(folder / REPORT_FILE, to_json(report))
