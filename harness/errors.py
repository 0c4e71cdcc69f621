"""The errors that reach the user as a message and an exit status, never as a traceback."""

import contextlib
import difflib
import errno
from collections.abc import Iterable, Iterator

NEEDS_LINUX = "twinbench needs Linux. On Windows, install it inside WSL: run 'wsl --install' first."
FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class TwinbenchError(Exception):
    """The base of twinbench's errors. By itself it means that a check failed or the work could not be done.

    `str(error)` is a message for the user, and `exit_status` is the status with which the command line ends.
    """

    exit_status = 1


class InputError(TwinbenchError):
    """An argument, a setting or a file is wrong. The message names the cause and the cure."""

    exit_status = 2


class TooLarge(InputError):
    """The work needs more memory than this machine has."""


class Unavailable(TwinbenchError):
    """This machine or framework cannot run the arm. The message gives the cure."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the error for a `kind` of name, such as "column", that is not in `known`. It suggests the nearest."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    suggestion = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{suggestion} Choose from: {listed(by_lower_case.values(), 40)}.")


@contextlib.contextmanager
def adding_to_input_errors(note: str | None) -> Iterator[None]:
    """Add a note, which may explain it, to an `InputError` that the block raises."""
    try:
        yield
    except InputError as error:
        if note:
            error.args = (f"{error}\n{note}",)
        raise


def os_error_message(error: OSError) -> str:
    """Return what the user is told of an error of the operating system."""
    if error.errno in FULL_DISK and error.filename:
        return (
            f"Cannot write {error.filename}: {error.strerror}. Free some space there, or use another disk: "
            "--out moves results, TWINBENCH_CACHE scratch files, and TMPDIR the compilers' files."
        )
    return f"{error.strerror or error}: {error.filename or 'check the free disk space and permissions'}."


def listed(names: Iterable[object], most: int = 8) -> str:
    """Return the names with commas between them. Those after the first `most` are only counted."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
