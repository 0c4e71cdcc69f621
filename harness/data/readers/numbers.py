"""Text cells to numbers."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.errors import InputError

MISSING_WORDS = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "inf", "-inf", "+inf", "infinity")
_SPACING = "[ \u00a0\u2009\u202f'\u2019]"
_MINUS = "\u2212"


def _pattern(decimal: str) -> str:
    point, group = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{group}|{_SPACING})[0-9]{{3}})+)"
    return rf"^[-+{_MINUS}]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


_NUMBER = {decimal: re.compile(_pattern(decimal)) for decimal in ".,"}


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in _NUMBER.values())


def is_missing(cell: str, markers: Sequence[str] = ()) -> bool:
    return cell.lower() in MISSING_WORDS or cell in markers


def decimal_mark(cells: Iterable[str], name: object) -> str:
    """The mark that the cells prove. `1,234` alone proves nothing, and `1.234` alone is read as most people mean it."""
    doubtful = None
    proofs = {".": 0, ",": 0}
    for cell in cells:
        fits = [mark for mark, pattern in _NUMBER.items() if pattern.match(cell)]
        if len(fits) == 1:
            proofs[fits[0]] += 1
        elif fits and "," in cell:
            doubtful = cell
    if doubtful and not any(proofs.values()):
        raise InputError(
            f"{name}: the comma in '{doubtful}' may mark decimals or thousands. "
            "Pass --decimal , if it marks decimals, or --decimal . if it marks thousands."
        )
    return "," if proofs[","] > proofs["."] else "."


def parse(cells: pa.Array, decimal: str, markers: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Float64 values, NaN where there is none, and a mask of the cells that are neither numbers nor missing."""
    if decimal == ".":
        try:
            return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False), np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            pass
    cells = pc.utf8_trim_whitespace(pc.fill_null(cells, ""))
    missing = pc.or_(
        pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_WORDS)), pc.is_in(cells, pa.array(markers, pa.string()))
    )
    number = pc.and_not(pc.match_substring_regex(cells, _pattern(decimal)), missing)
    plain = pc.replace_substring_regex(cells, f"{_SPACING}|[+{',' if decimal == '.' else '.'}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, _MINUS, "-"), ",", ".")
    values = pc.cast(pc.if_else(number, plain, None), pa.float64()).to_numpy(zero_copy_only=False)
    return values, ~pc.or_(number, missing).to_numpy(zero_copy_only=False)
