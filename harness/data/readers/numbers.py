"""Recognising and parsing numbers in text cells, with either decimal mark and with thousands separators."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from harness.errors import InputError

SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_WORDS: tuple[str, ...] = (
    "",
    "na",
    "n/a",
    "<na>",
    "nan",
    "-nan",
    "null",
    "none",
    "inf",
    "-inf",
    "+inf",
    "infinity",
)
MISSING_WORDS += SPREADSHEET_ERRORS
# Spaces and apostrophes that may stand between thousands.
_SPACING = "[ \u00a0\u2009\u202f'\u2019]"
_MINUS = "\u2212"
_SEPARATORS = ";,|"
_CURRENCY = "[$\u00a3\u20ac\u00a5]"
_THOUSANDS_MARK = {".": ",", ",": "."}


def _pattern(decimal: str) -> str:
    """Return the regular expression of a number with this decimal mark."""
    point = re.escape(decimal)
    thousands = re.escape(_THOUSANDS_MARK[decimal])
    decimals = "[0-9]*" if decimal == "." else "[0-9]+"  # "1." is a number, but "1," is not
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:{thousands}|{_SPACING})[0-9]{{3}})+)"
    digits = rf"(?:{whole}(?:{point}{decimals})?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?"
    # A spreadsheet saves a cell as it shows it, with its currency or per cent sign.
    return rf"^[-+{_MINUS}]?(?:{_CURRENCY}{_SPACING}?)?{digits}(?:{_SPACING}?(?:%|{_CURRENCY}))?$"


_NUMBER = {decimal: re.compile(_pattern(decimal)) for decimal in ".,"}


def is_number(cell: str) -> bool:
    """Return whether the cell is a number with either decimal mark."""
    return any(pattern.match(cell) for pattern in _NUMBER.values())


def is_missing(cell: str, markers: Sequence[str] = ()) -> bool:
    """Return whether the cell is a usual word for a missing value, or one of the user's `markers`."""
    return cell.lower() in MISSING_WORDS or cell in markers


def resembles_number(cell: str) -> bool:
    """Return whether the cell is a number with either mark, or an accountant's negative: `(1)` or `1-`."""
    return is_number(cell.strip(f" ()\u00a0{_SEPARATORS}").removesuffix("-"))


def trimmed(cells: pa.Array) -> pa.Array:
    """Return the cells without padding, and without a separator that ends a line, as `;` does in some exports."""
    return pc.utf8_trim_whitespace(pc.utf8_rtrim(pc.utf8_trim_whitespace(pc.fill_null(cells, "")), _SEPARATORS))


def decimal_mark(columns: Iterable[Sequence[str]], name: object) -> str | None:
    """Return the decimal mark that most cells prove, or None if no number has a mark.

    `1,234` fits both marks, and so does `1.234` in a column that also holds `987`. If there are such cells and no
    others settle it, this raises.
    """
    doubtful = None
    is_marked = False
    proofs = {".": 0, ",": 0}
    for cells in columns:
        has_hundreds = any(len(cell) == 3 and cell.isdigit() for cell in cells)
        for cell in cells:
            fits = [mark for mark, pattern in _NUMBER.items() if pattern.match(cell)]
            is_marked = is_marked or (bool(fits) and "." in cell)
            if len(fits) == 1:
                proofs[fits[0]] += 1
            elif fits and ("," in cell or ("." in cell and has_hundreds)):
                doubtful = cell
    if doubtful and not any(proofs.values()):
        raise InputError(
            f"{name}: the mark in '{doubtful}' may set off decimals or thousands. "
            "Name the decimal mark with --decimal , or --decimal ."
        )
    if proofs[","] > proofs["."]:
        return ","
    return "." if is_marked or proofs["."] else None


def parse(cells: pa.Array, decimal: str, markers: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the float64 values, NaN where there is none, and a mask of cells that are neither number nor missing."""
    if decimal == ".":
        try:  # the fast path, for a column of nothing but plain numbers
            return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False), np.zeros(len(cells), bool)
        except pa.ArrowInvalid:
            pass
    cells = trimmed(cells)
    missing = pc.or_(
        pc.is_in(pc.utf8_lower(cells), pa.array(MISSING_WORDS)), pc.is_in(cells, pa.array(markers, pa.string()))
    )
    number = pc.and_not(pc.match_substring_regex(cells, _pattern(decimal)), missing)
    plain = pc.replace_substring_regex(cells, f"{_SPACING}|{_CURRENCY}|[%+{_THOUSANDS_MARK[decimal]}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, _MINUS, "-"), ",", ".")
    values = pc.cast(pc.if_else(number, plain, None), pa.float64()).to_numpy(zero_copy_only=False)
    values = np.where(pc.ends_with(cells, "%").to_numpy(zero_copy_only=False), values / 100, values)
    return values, ~pc.or_(number, missing).to_numpy(zero_copy_only=False)
