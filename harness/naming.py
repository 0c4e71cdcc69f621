"""Names that must not clash."""

import itertools
from collections.abc import Iterable


def unique_names(names: Iterable[str]) -> list[str]:
    taken: list[str] = []
    for name in names:
        numbered = (f"{name}_{number}" for number in itertools.count(1))
        taken.append(next(option for option in itertools.chain([name], numbered) if option not in taken))
    return taken
