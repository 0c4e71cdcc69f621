"""Labelled sentences for the siamese model: reading them, turning them into token numbers, and pairing them."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.data.file_source import Source
from harness.data.readers import explaining_read_errors
from harness.data.readers.lines import read_lines
from harness.errors import InputError

PADDING, UNKNOWN = "<padding>", "<unknown>"
_WORD = re.compile(r"\w+(?:'\w+)?|[!?]")
_LETTER = re.compile(r"[^\W\d]")
_TEXT_TITLES = ("text", "sentence", "review")
_MAX_LABEL_CHARACTERS = 40


def read_sentences(source: Source) -> tuple[list[str], list[str]]:
    """Return the texts and their labels, from files with one of each on a line.

    The label follows the line's last separator. Quotes have no special meaning, since real files leave them open.
    """
    files, _ = source.files()
    rows = [row for file in files for row in _read_rows(file, source)]
    return [text for text, _ in rows], [label for _, label in rows]


def _read_rows(path: Path, source: Source) -> list[tuple[str, str]]:
    """Return the (text, label) of each line of one file, without its header."""
    with explaining_read_errors(path):
        lines = list(enumerate(read_lines(path, source.encoding), 1))[source.skip_rows :]
    lines = [(number, text) for number, text in lines if text.strip(" \t,;")]
    separator = _separator([text for _, text in lines], source.separator)
    rows = []
    for number, line in lines:
        text, _, label = line.rstrip(f" {separator}").rpartition(separator)
        if not text.strip() or len(label) > _MAX_LABEL_CHARACTERS:
            raise InputError(
                f"{path}, line {number}, is not a text followed by a label: '{line[:60]}'. "
                "Put a tab between them, pass --separator, or pass --skip-rows for titles."
            )
        rows.append((text.strip(), label.strip(' "').casefold()))
    has_header = source.header
    if has_header is None and rows:
        first_text, _ = rows[0]
        has_header = first_text.strip('"').lower() in _TEXT_TITLES
    if has_header:
        rows = rows[1:]
    if not any(_LETTER.search(text) for text, _ in rows):
        raise InputError(f"{path} holds no sentences. Each line needs a text, a tab and a label.")
    return rows


def _separator(lines: Sequence[str], given: str | None) -> str:
    """Return the separator that the user gave, or else the one that is on most lines."""
    if given in ("tab", "\\t"):
        return "\t"
    if given:
        return given
    return max("\t;,", key=lambda mark: sum(mark in line for line in lines))


def words(text: str) -> list[str]:
    """Return the text's words in lower case. `!` and `?` count as words."""
    return _WORD.findall(text.lower())


def fit_vocabulary(texts: Sequence[str], size: int) -> list[str]:
    """Return at most `size` entries: padding, the unknown word, and then the most frequent words.

    Words that occur once are left out, so that the unknown word is trained too.
    """
    counts = Counter(word for text in texts for word in words(text))
    return [PADDING, UNKNOWN, *(word for word, count in counts.most_common(size - 2) if count > 1)]


def tokenise(texts: Sequence[str], vocabulary: Sequence[str], length: int) -> np.ndarray:
    """Return each text's token numbers as a float32 row, cut or padded to `length`."""
    number = {word: index for index, word in enumerate(vocabulary)}
    tokens = np.zeros((len(texts), length), np.float32)
    for row, text in zip(tokens, texts, strict=True):
        kept = [number.get(word, number[UNKNOWN]) for word in words(text)[:length]]
        row[: len(kept)] = kept
    return tokens


def draw_pairs(labels: np.ndarray, each: int, generator: np.random.Generator) -> np.ndarray:
    """Return shuffled pairs of sentence numbers, with `each` partners for every sentence.

    The partners have in turn the sentence's own label and another. No sentence is paired with itself.
    """
    pairs = []
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        others = np.flatnonzero(labels != label)
        for turn in range(each):
            same_label = turn % 2 == 0
            if not same_label and len(others):
                pairs.append(np.stack([own, generator.choice(others, len(own))], 1))
            elif same_label and len(own) > 1:
                shifted = (np.arange(len(own)) + generator.integers(1, len(own), len(own))) % len(own)
                pairs.append(np.stack([own, own[shifted]], 1))
    return generator.permutation(np.concatenate(pairs)) if pairs else np.zeros((0, 2), int)
