"""A table's cells, and what a column of them holds: numbers, text, or too little to tell."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.data.readers import numbers

_TIMESTAMP_TEXT = re.compile(r"[0-9]{1,4}([-/.:])[0-9A-Za-z]{1,3}(\1[0-9]{1,4}|$)")
_JUDGED_WORDS = 100


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table, by column. A blank name in the header is an unnamed column."""

    header: list[str]
    cells: list[pa.Array]
    lines: Sequence[int]
    """Each row's line number, for messages."""

    def part(self, start: int, stop: int) -> "Chunk":
        return Chunk(self.header, [cells[start:stop] for cells in self.cells], self.lines[start:stop])


OpenChunks = Callable[[], Iterator[Chunk]]
"""Returns a table's chunks, from the first one on, each time it is called."""


def telling_cells(first: Chunk, open_chunks: OpenChunks) -> list[pa.Array]:
    """Return the cells by which each column of a long table is judged.

    They are those of the first chunk, unless it has only blanks or one marker there. A sensor that starts late looks
    so, and for such a column the table is searched until more turns up.
    """
    samples = list(first.cells)
    undecided = [place for place, cells in enumerate(samples) if _tells_nothing(cells)]
    if not undecided:
        return samples
    for chunk in open_chunks():
        for place in undecided:
            samples[place] = pc.unique(pa.concat_arrays([samples[place], chunk.cells[place]]))
        undecided = [place for place in undecided if _tells_nothing(samples[place])]
        if not undecided:
            break
    return samples


def _tells_nothing(cells: pa.Array) -> bool:
    if not is_text(cells):
        return False
    distinct = pc.unique(cells).drop_null()
    if len(distinct) > _JUDGED_WORDS:
        return False
    words = [word.strip() for word in distinct.to_pylist() if not numbers.is_missing(word.strip())]
    return not any(map(numbers.resembles_number, words)) and _are_markers(words)


def kind_of_text(cells: pa.Array, values: np.ndarray, unreadable: np.ndarray) -> str | None:
    """Return "text" or "timestamp", or None if this is a column of numbers with some words in it."""
    is_number = np.isfinite(values)
    if unreadable.sum() <= is_number.sum():
        return None
    distinct = pc.unique(cells.filter(pa.array(unreadable)))
    words = [word.strip() for word in distinct[:_JUDGED_WORDS].to_pylist()]
    if all(map(numbers.resembles_number, words)):
        return None
    # What is repeated in most rows may mark missing values, so the column's distinct cells count too.
    if is_number.any() and (_are_markers(words) or len(distinct) * 10 <= len(np.unique(values[is_number]))):
        return None
    return "timestamp" if _TIMESTAMP_TEXT.match(words[0]) else "text"


def _are_markers(words: Sequence[str]) -> bool:
    """Return whether these may all mean a missing value: at most one word, and otherwise signs such as ? and -."""
    return len({word.casefold() for word in words if any(map(str.isalnum, word))}) <= 1


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def is_numeric(cells: pa.Array) -> bool:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal, pa.types.is_boolean, pa.types.is_null)
    return any(is_kind(cells.type) for is_kind in kinds)


def is_blank(cells: pa.Array) -> bool:
    return is_text(cells) and not pc.any(pc.not_equal(numbers.trimmed(cells), "")).as_py()


def contains(cells: pa.Array, sign: str) -> bool:
    return is_text(cells) and bool(pc.any(pc.match_substring(cells, sign)).as_py())
