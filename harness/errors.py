"""Errors that reach the user as a message and an exit status, never as a traceback."""

import difflib
from collections.abc import Iterable


class TwinbenchError(Exception):
    """A check failed, or the work could not be done."""

    exit_status = 1


class InputError(TwinbenchError):
    """Bad usage or bad input. The message names the cause and the cure."""

    exit_status = 2


class TooLarge(InputError):
    """More than this machine's memory holds."""


class Unavailable(TwinbenchError):
    """This machine or framework cannot run the arm. The message gives the cure."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    by_lower_case = {choice.lower(): choice for choice in known}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    suggestion = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    return InputError(f"Unknown {kind} '{name}'.{suggestion} Choose from: {listed(by_lower_case.values(), 40)}.")


def listed(names: Iterable[object], most: int = 8) -> str:
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
