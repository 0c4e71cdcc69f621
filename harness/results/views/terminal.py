"""Printing lines and tables. What comes from a user's files is printed as text, never as markup or control codes."""

import unicodedata
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_UNBOUNDED_WIDTH = 10_000
_NARROWEST_PROSE = 30
_COLUMN_GAP = 2
# Unicode's categories for control codes, format codes such as a change of direction, and lone surrogates.
_UNPRINTABLE = ("Cc", "Cf", "Cs")


def printable(text: object) -> str:
    """Return the text with each control code written out, as Python would escape it."""
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char for char in str(text))


def plain(text: object, style: str = "") -> Text:
    """Return the text in a form in which Rich looks for no markup."""
    return Text(printable(text), style)


def say(text: object = "", style: str = "", error: bool = False) -> None:
    """Print one line in a style of Rich's, on standard error if `error` is set. Only a terminal gets it wrapped."""
    console = Console(stderr=error, highlight=False)
    console.print(plain(text, style), soft_wrap=not console.is_terminal)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1, prose: bool = False) -> None:
    """Print a table whose first `left` columns are aligned left, and the rest right.

    With `prose`, a terminal wraps the last column. No other is ever wrapped or cut, since that would falsify a figure.
    """
    cells = [[plain(cell) for cell in row] for row in rows]
    console = Console(highlight=False)
    if not (prose and console.is_terminal):
        console = Console(highlight=False, width=_UNBOUNDED_WIDTH)
    elif console.width - _width_before_last_column(headers, cells) < _NARROWEST_PROSE:
        _print_stacked(console, cells)
        return
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, header in enumerate(headers):
        wraps = prose and position == len(headers) - 1
        table.add_column(header, justify="left" if position < left else "right", no_wrap=not wraps, overflow="fold")
    for row in cells:
        table.add_row(*row)
    console.print(table)


def _width_before_last_column(headers: Sequence[str], rows: list[list[Text]]) -> int:
    width = 0
    for position, header in enumerate(headers[:-1]):
        width += max([len(header), *(row[position].cell_len for row in rows)]) + _COLUMN_GAP
    return width


def _print_stacked(console: Console, rows: list[list[Text]]) -> None:
    """Print the prose of each row below its other cells, for a terminal that has no room for it beside them."""
    for *cells, prose in rows:
        console.print(Text("  ", "bold").join(cells))
        console.print(Padding.indent(prose, 2))
