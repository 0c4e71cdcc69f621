"""Naming columns, and finding the ones that the user asked for."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from harness.errors import InputError, listed, unknown_name

_POSITION_OR_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")
_TIME_NAME = re.compile(r"(unix[ _]?)?(t|time|date|date[ _]?time|time[ _]?stamp|frame|index)([ _]?\(?[mnu]?s(ec)?\)?)?")


def key(name: str) -> str:
    """Return the form in which column names are compared: without letter case, padding or the # of a comment."""
    return unicodedata.normalize("NFC", without_comment_sign(name)).casefold()


def without_comment_sign(name: str) -> str:
    return name.strip().removeprefix("#").strip() or name.strip()


def names_a_time(name: str) -> bool:
    """Return whether this is a usual name for times. A capital T is more often a temperature."""
    return name != "T" and bool(_TIME_NAME.fullmatch(key(name)))


def positional_names(count: int) -> list[str]:
    """Return "0", "1" and so on, as names for columns that have none."""
    return [str(position) for position in range(count)]


def distinct_names(header: Sequence[str]) -> list[str]:
    """Return a different name for each column: a blank becomes its position, and a repeat gets a number."""
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header):
        name = cell.strip() or str(position)
        seen[key(name)] += 1
        names.append(name if seen[key(name)] == 1 else f"{name} ({seen[key(name)]})")
    return names


def select(names: Sequence[str], wanted: str | None, file: object, option: str = "--columns") -> list[int]:
    """Return the positions that a list such as `0-7,force` means, or all positions if there is no list.

    An item that is both a name and a position is taken as the name. `file` and `option` are for messages.
    """
    if wanted is None:
        return list(range(len(names)))
    by_key = {key(name): position for position, name in enumerate(names)}
    items = [wanted] if key(wanted) in by_key else wanted.split(",")  # one name may hold a comma
    positions: list[int] = []
    for item in items:
        if key(item) in by_key:
            positions.append(by_key[key(item)])
        elif span := _POSITION_OR_RANGE.fullmatch(item.strip()):
            first = int(span[1])
            last = int(span[2]) if span[2] else first
            if not first <= last < len(names):
                raise InputError(
                    f"{option} {item} does not fit {file}, whose {len(names)} columns are 0-{len(names) - 1}."
                )
            positions += range(first, last + 1)
        else:
            raise InputError(f"{file}: {unknown_name('column', item.strip(), names)}")
    repeated = [names[position] for position, count in Counter(positions).items() if count > 1]
    if repeated:
        raise InputError(f"{option} names the column '{repeated[0]}' twice. Name each once.")
    return positions


def check_same(found: Sequence[str], wanted: Sequence[str]) -> None:
    """Raise unless the data has a model's columns. Where some have no name, only their number is compared."""
    all_named = not any(name.isdigit() for name in [*found, *wanted])
    if len(found) != len(wanted) or (all_named and list(map(key, found)) != list(map(key, wanted))):
        raise InputError(
            f"The model takes the {len(wanted)} columns {listed(wanted)}, but the data has the "
            f"{len(found)} columns {listed(found)}. Choose and order them with --columns."
        )
