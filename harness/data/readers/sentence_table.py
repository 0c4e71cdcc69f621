"""The reader of labelled sentences: a table with a column of texts and a column of labels."""

import contextlib
import csv
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers import columns, explaining_read_errors, numbers
from harness.data.readers.delimited import TOTALS
from harness.data.readers.lines import read_lines
from harness.data.readers.rows import Findings
from harness.data.readers.text_layout import Line, given_separator
from harness.errors import InputError, listed

# The usual titles of the two columns, the most telling first.
_TEXT_TITLES = ("text", "sentence", "review", "comment", "tweet", "message", "phrase", "content", "body")
_LABEL_TITLES = ("label", "labels", "class", "target", "sentiment", "category", "polarity", "rating", "score", "y")
_MAX_LABEL_CHARACTERS = 40
_MOST_TITLE_ROWS = 10
_CHOOSE = "Name the column of texts and then that of labels with --columns, as in --columns 0,1."

Sentence = tuple[str, str]
"""A text and its label."""


def read(path: Path, source: Source, findings: Findings) -> list[Sentence]:
    """Return the sentences of one file. Without a header, the label is the last field of each line."""
    with explaining_read_errors(path):
        lines = list(enumerate(read_lines(path, source.encoding), 1))[source.skip_rows :]
    lines = [(number, text) for number, text in lines if text.strip(" \t,;|")]
    separator = _separator([text for _, text in lines], source.separator)
    header_index = _find_header(lines, separator, source.header)
    if header_index is not None:
        names = columns.distinct_names(_fields(lines[header_index][1], separator))
        sentences = _by_columns(lines[header_index + 1 :], names, separator, source, findings, path)
    elif source.columns:
        width = min((len(text.rstrip(f" {separator}").split(separator)) for _, text in lines), default=0)
        sentences = _by_columns(lines, columns.positional_names(width), separator, source, findings, path)
    else:
        sentences = [_by_last_field(line, separator, path) for line in lines]
        if source.header is None:
            _check_last_field(lines, separator, path)
    if sentences and _is_a_total(sentences[-1], sentences[:-1]):
        findings.note("Skipped the last row, which holds totals.")
        sentences.pop()
    if not any(char.isalpha() for text, _ in sentences for char in text):
        raise InputError(f"{path} holds no sentences. Each line needs a text, a tab and a label.")
    return [(text.strip(), label.strip(' "').casefold()) for text, label in sentences]


def _is_a_total(last: Sentence, others: Sequence[Sentence]) -> bool:
    text, label = last
    return bool(TOTALS.fullmatch(f"{text.strip()} ")) and all(label != other for _, other in others)


def _separator(lines: Sequence[str], given: str | None) -> str:
    """Return the separator that the user gave, or else the one that is on most lines."""
    if given:
        return given if len(given) > 1 and not given.isalpha() and given != "\\t" else given_separator(given)
    return max("\t;|,", key=lambda mark: sum(mark in line for line in lines))


def _fields(text: str, separator: str) -> list[str]:
    return [field.strip(' "') for field in text.rstrip(f" {separator}").split(separator)]


def _find_header(lines: Sequence[Line], separator: str, has_header: bool | None) -> int | None:
    """Return the index of the line that names the columns. Above it may be titles, which have no label."""
    if has_header is not None or not lines:
        return 0 if has_header and lines else None
    rows = [_fields(text, separator) for _, text in lines]
    for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        keys = set(map(columns.key, row))
        if len(row) > 1 and not keys.isdisjoint(_TEXT_TITLES) and not keys.isdisjoint(_LABEL_TITLES):
            return index
    index = next((index for index, row in enumerate(rows) if len(row) > 1), 0)
    first, below = rows[index], rows[index + 1 :]
    if len(first) < 2 or not below or any(len(name.split()) > 3 or numbers.is_number(name) for name in first):
        return None
    labels = Counter(row[-1].casefold() for row in below)
    is_usual = not set(map(columns.key, first)).isdisjoint(_TEXT_TITLES + _LABEL_TITLES)
    is_unlike_the_labels = all(map(numbers.is_number, labels)) or min(labels.values()) > 2
    return index if first[-1].casefold() not in labels and (is_usual or is_unlike_the_labels) else None


def _by_last_field(line: Line, separator: str, path: Path) -> Sentence:
    """Return what stands before the last separator, and what follows. Real files leave quotes open, so none counts."""
    number, whole = line
    text, _, label = whole.rstrip(f" {separator}").rpartition(separator)
    if not text.strip() or len(label) > _MAX_LABEL_CHARACTERS:
        raise InputError(
            f"{path}, line {number}, is not a text followed by a label: '{whole[:60]}'. Put a tab between them, "
            "pass --separator, pass --skip-rows for titles, or pass --columns 1,0 if the label comes first."
        )
    return text, label


def _check_last_field(lines: Sequence[Line], separator: str, path: Path) -> None:
    """Raise if the lines have a further column that looks as much like the labels as the last one does."""
    rows = [_fields(text, separator) for _, text in lines]
    if len(rows) < 2 or min(map(len, rows)) < 3:
        return
    last = len({row[-1] for row in rows})
    if any(1 < len({row[position] for row in rows}) <= last < len(rows) for position in (0, -2)) or last == len(rows):
        raise InputError(f"{path} has no header, and several columns that may hold the labels. {_CHOOSE}")


def _by_columns(
    lines: Sequence[Line], names: list[str], separator: str, source: Source, findings: Findings, path: Path
) -> list[Sentence]:
    """Return the sentences in a table whose columns have these names."""
    rows = _quoted_rows(lines, separator, len(names))
    if rows is None:
        rows = [(number, _without_empty_end(text.split(separator), len(names))) for number, text in lines]
    text_at, label_at = _two_columns(names, [row for _, row in rows], source, path)
    findings.note(f"Texts are from the column '{names[text_at]}', and labels from '{names[label_at]}'.")
    sentences = []
    for number, row in rows:
        surplus = max(0, len(row) - len(names))  # separators inside the text
        row = [*row[:text_at], separator.join(row[text_at : text_at + surplus + 1]), *row[text_at + surplus + 1 :]]
        label = row[label_at].strip() if label_at < len(row) else ""
        is_missing = label.lower() in ("", "nan", *numbers.SPREADSHEET_ERRORS)
        if is_missing or len(label) > _MAX_LABEL_CHARACTERS or (surplus and len(names) > 2 and separator != "\t"):
            raise InputError(
                f"{path}, line {number}, has no label under '{names[label_at]}', or more fields than the "
                f"{len(names)} columns. Give it a label, and put quotes around a text that holds the separator."
            )
        if row[text_at].strip():
            sentences.append((row[text_at], label))
        else:
            findings.note("Skipped rows that have no text.")
    return sentences


def _quoted_rows(lines: Sequence[Line], separator: str, width: int) -> list[tuple[int, list[str]]] | None:
    """Return each row's line number and cells if the lines are well-formed CSV, in which a cell may have several."""
    if separator == "\t" or len(separator) > 1:  # between tabs, a quote is part of the text
        return None
    csv.field_size_limit(limits.MAX_LINE_CHARACTERS)
    reader = csv.reader((f"{text}\n" for _, text in lines), delimiter=separator, strict=True, skipinitialspace=True)
    with contextlib.suppress(csv.Error):
        return [(lines[reader.line_num - 1][0], _without_empty_end(row, width)) for row in reader]
    return None


def _without_empty_end(row: list[str], width: int) -> list[str]:
    while len(row) > width and not row[-1].strip():
        row = row[:-1]
    return row


def _two_columns(names: list[str], rows: list[list[str]], source: Source, path: Path) -> tuple[int, int]:
    """Return the position of the texts and that of the labels."""
    if source.columns:
        chosen = columns.select(names, source.columns, path)
        if len(chosen) != 2:
            raise InputError(f"Sentences have two columns, not {len(chosen)}. {_CHOOSE}")
        return chosen[0], chosen[1]
    keys = list(map(columns.key, names))
    label_at = next((keys.index(title) for title in _LABEL_TITLES if title in keys), None)
    text_at = next((keys.index(title) for title in _TEXT_TITLES if title in keys), None)
    if text_at is None:
        others = [position for position in range(len(names)) if position != label_at]
        text_at = max(others, key=lambda at: sum(len(row[at]) for row in rows if at < len(row)), default=0)
    if label_at is None and len(names) == 2:
        label_at = 1 - text_at
    if label_at is None or label_at == text_at:
        raise InputError(f"{path} has the columns {listed(names)}, and none is called label. {_CHOOSE}")
    return text_at, label_at
