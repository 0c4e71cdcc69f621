"""Printing. All that comes from a user's files goes through here as text, never as markup or control codes."""

import unicodedata
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_UNBOUNDED = 10_000


def printable(text: object) -> str:
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs") else char for char in str(text)
    )


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def say(text: object = "", style: str = "", error: bool = False) -> None:
    console = Console(stderr=error, highlight=False)
    console.print(plain(text, style), soft_wrap=not console.is_terminal)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1, prose: bool = False) -> None:
    """The first `left` columns are aligned left, the rest right. Only `prose`, the last column, is ever wrapped."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for position, header in enumerate(headers):
        table.add_column(
            header,
            justify="left" if position < left else "right",
            no_wrap=position < len(headers) - prose,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(plain, row))
    console = Console(highlight=False)
    # A figure cut to fit the window would be a wrong figure.
    (console if prose and console.is_terminal else Console(highlight=False, width=_UNBOUNDED)).print(table)
