"""Naming columns, and finding the ones that the user asked for."""

import re
from collections import Counter
from collections.abc import Sequence

from harness.errors import InputError, unknown_name


def key(name: str) -> str:
    """Column names match whatever their letter case and padding."""
    return name.strip().casefold()


def positional_names(count: int) -> list[str]:
    return [str(position) for position in range(count)]


def distinct_names(header: Sequence[str]) -> list[str]:
    """A blank name becomes the column's position; a repeated one gets a number."""
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header):
        name = cell.strip() or str(position)
        seen[key(name)] += 1
        names.append(name if seen[key(name)] == 1 else f"{name} ({seen[key(name)]})")
    return names


def select(names: Sequence[str], wanted: str | None, file: object, option: str = "--columns") -> list[int]:
    """The positions meant by a list such as `0-7,force`; all of them without one. A name wins over a position."""
    if wanted is None:
        return list(range(len(names)))
    by_key = {key(name): position for position, name in enumerate(names)}
    positions: list[int] = []
    for item in [wanted] if key(wanted) in by_key else wanted.split(","):
        span = re.fullmatch(r"([0-9]{1,12})(?:-([0-9]{1,12}))?", item.strip())
        if key(item) in by_key:
            positions.append(by_key[key(item)])
        elif span:
            first, last = int(span[1]), int(span[2] or span[1])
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
