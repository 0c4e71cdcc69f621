"""Making names unique, and fit for source code."""

import keyword
import re
from collections.abc import Iterable


def identifier(name: str) -> str:
    """Return the name as one that Python, Keras and the file formats all take."""
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    return plain if plain[:1].isalpha() and not keyword.iskeyword(plain) else f"x_{plain}".rstrip("_")


def unique_names(names: Iterable[str]) -> list[str]:
    """Return the names in order, with `_1`, `_2` and so on added to any that is already taken."""
    taken: dict[str, None] = {}
    for name in names:
        unique = name
        number = 0
        while unique in taken:
            number += 1
            unique = f"{name}_{number}"
        taken[unique] = None
    return list(taken)
