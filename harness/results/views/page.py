"""A result laid out as lines and tables, which a terminal prints and a notebook shows as HTML."""

import html
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from harness.results.views.terminal import print_table, printable, say

Document = TypeVar("Document", bound=Mapping[str, Any])


@dataclass(frozen=True)
class Line:
    text: str
    style: str = ""
    """A style of Rich's, such as `bold` or `yellow`."""


@dataclass(frozen=True)
class Code:
    """Lines to copy, which are never wrapped."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    left: int = 1
    """How many of the first columns are aligned left."""
    prose: bool = False
    """Whether the last column is text that may be wrapped."""


@dataclass
class Page:
    blocks: list[Line | Code | Table] = field(default_factory=list)

    def line(self, text: str = "", style: str = "") -> None:
        self.blocks.append(Line(text, style))

    def table(
        self, headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1, prose: bool = False
    ) -> None:
        self.blocks.append(Table(headers, list(rows), left, prose))

    def print(self) -> None:
        for block in self.blocks:
            if isinstance(block, Table):
                print_table(block.headers, block.rows, block.left, block.prose)
            elif isinstance(block, Code):
                print(*map(printable, block.lines), sep="\n")
            else:
                say(block.text, block.style)

    def html(self) -> str:
        """Return the page as HTML, in which a user's text stays text."""
        parts = map(_block_html, self.blocks)
        # These classes keep a notebook from reading text between dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _escaped(text: object) -> str:
    return html.escape(printable(text))


def _block_html(block: Line | Code | Table) -> str:
    if isinstance(block, Code):
        return "<pre>" + "\n".join(map(_escaped, block.lines)) + "</pre>"
    return _table_html(block) if isinstance(block, Table) else _line_html(block)


def _line_html(line: Line) -> str:
    weight = "bold" if "bold" in line.style else "normal"
    return f'<div style="white-space: pre-wrap; min-height: 0.6em; font-weight: {weight}">{_escaped(line.text)}</div>'


def _table_html(table: Table) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        parts = []
        for column, cell in enumerate(cells):
            side = "left" if column < table.left else "right"
            parts.append(f'<{tag} style="text-align: {side}">{_escaped(cell)}</{tag}>')
        return f"<tr>{''.join(parts)}</tr>"

    head = row("th", (header.replace("\n", " ") for header in table.headers))
    body = "".join(row("td", cells) for cells in table.rows)
    return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"


class _DisplayedDict(dict[str, Any]):
    view: Callable[[Any], Page]

    def _repr_html_(self) -> str:
        return self.view(self).html()


def displayed(document: Document, view: Callable[[Document], Page]) -> Document:
    """Return the document as a dict that a notebook shows through `view`."""
    shown = _DisplayedDict(document)
    shown.view = view
    return cast(Document, shown)
