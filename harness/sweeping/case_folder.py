"""A case's folder in a sweep: storing it whole, and finding the one that a sweep of format 1 has left."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path

from harness.data.file_source import Source
from harness.errors import InputError
from harness.files import replacing_folder, write_atomically
from harness.results.records import Result
from harness.results.storage import RESULT_FILE, NewerFormat, load_result
from harness.sweeping.suite import Case

IDENTITY_FILE = "identity.txt"
OLDER_NOTE = (
    "Kept from an older sweep, which recorded no hash of its labels or of the modules that its factory imports. "
    "If those have changed since, pass --overwrite."
)


def stored_result(folder: Path) -> Result | None:
    """Return the result in a case's folder, or None if it is missing or damaged."""
    try:
        return load_result(folder / RESULT_FILE)
    except NewerFormat:
        raise  # running the case again would replace a later release's result
    except InputError:
        return None


def store(folder: Path, case: Case, files: Mapping[str, bytes]) -> None:
    """Put the files of a case that has just ended into its folder, all or none."""
    with replacing_folder(folder) as partial:
        for name, content in {**files, IDENTITY_FILE: f"{case.identity}\n".encode()}.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(partial / name, content)


def in_older_folder(sweep: Path, case: Case) -> Case | None:
    """Return the case with the folder in which a sweep of format 1 has finished it, if it has no folder of its own.

    That folder is given the case's identity, so that later changes are noticed.
    """
    older = sweep / case.older_folder
    result = None if (sweep / case.folder).exists() else stored_result(older)
    if result is None or not result.succeeded:
        return None
    if (older / IDENTITY_FILE).exists():
        is_this_case = (older / IDENTITY_FILE).read_bytes().split() == [case.identity.encode()]
    else:
        is_this_case = _reading_options(result.command) == _reading_options(case.request.command())
        if is_this_case:
            write_atomically(older / IDENTITY_FILE, f"{case.identity}\n")
    return dataclasses.replace(case, folder=case.older_folder) if is_this_case else None


def _reading_options(command: str | None) -> list[tuple[str, str]]:
    """Return the flags in a command line that say how files are read, each with its value. Paths are left out."""
    names = [field.name.replace("_", "-") for field in dataclasses.fields(Source)]
    flags = {f"--{name}" for name in names if name not in ("labels", "header")}
    words = shlex.split(command or "")
    options = [(word, value) for word, value in zip(words, [*words[1:], ""], strict=False) if word in flags]
    return sorted([*options, *((word, "") for word in words if word in ("--header", "--no-header"))])
