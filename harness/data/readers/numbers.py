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
    point, group, digits = (r"\.", ",", "*") if decimal == "." else (",", r"\.", "+")
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{group}|{_SPACING})[0-9]{{3}})+)"
    return rf"^[-+{_MINUS}]?(?:{whole}(?:{point}[0-9]{digits})?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?$"


_NUMBER = {decimal: re.compile(_pattern(decimal)) for decimal in ".,"}


def is_number(cell: str) -> bool:
    return any(pattern.match(cell) for pattern in _NUMBER.values())


def is_missing(cell: str, markers: Sequence[str] = ()) -> bool:
    return cell.lower() in MISSING_WORDS or cell in markers


def resembles_number(cell: str) -> bool:
    """Also a number with the other decimal mark, or negative as accountants write it."""
    return is_number(cell.strip().strip("()").removesuffix("-"))


def decimal_mark(columns: Iterable[Sequence[str]], name: object) -> str:
    """The mark that the cells prove. `1,234` proves nothing; nor does `1.234` in a column that also holds `987`."""
    doubtful = None
    proofs = {".": 0, ",": 0}
    for cells in columns:
        has_hundreds = any(len(cell) == 3 and cell.isdigit() for cell in cells)
        for cell in cells:
            fits = [mark for mark, pattern in _NUMBER.items() if pattern.match(cell)]
            if len(fits) == 1:
                proofs[fits[0]] += 1
            elif fits and ("," in cell or ("." in cell and has_hundreds)):
                doubtful = cell
    if doubtful and not any(proofs.values()):
        raise InputError(
            f"{name}: the mark in '{doubtful}' may set off decimals or thousands. "
            "Name the decimal mark with --decimal , or --decimal ."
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
