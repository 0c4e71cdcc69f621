"""Making names unique."""

from collections.abc import Iterable


def unique_names(names: Iterable[str]) -> list[str]:
    """Return the names in order, with `_1`, `_2` and so on added to any that is already taken."""
    taken: list[str] = []
    for name in names:
        unique = name
        number = 0
        while unique in taken:
            number += 1
            unique = f"{name}_{number}"
        taken.append(unique)
    return taken
