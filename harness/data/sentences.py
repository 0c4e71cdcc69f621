"""Labelled sentences: a text and a label on each line, turned into pairs of token numbers."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.data.file_source import Source
from harness.data.readers import guarded
from harness.data.readers.lines import read_lines
from harness.errors import InputError

PADDING, UNKNOWN = "<padding>", "<unknown>"
_WORD = re.compile(r"\w+(?:'\w+)?|[!?]")
_TEXT_TITLES = ("text", "sentence", "review")


def read_sentences(source: Source) -> tuple[list[str], list[str]]:
    """Texts and labels. The label follows the last separator. Quotes mean nothing: real files leave them open."""
    rows = [row for file in source.files()[0] for row in _rows(file, source)]
    return [text for text, _ in rows], [label for _, label in rows]


def _rows(path: Path, source: Source) -> list[tuple[str, str]]:
    with guarded(path):
        lines = list(enumerate(read_lines(path, source.encoding), 1))[source.skip_rows :]
    lines = [(number, text) for number, text in lines if text.strip(" \t,;")]
    given = {"tab": "\t", "\\t": "\t"}.get(source.separator or "", source.separator)
    separator = given or max("\t;,", key=lambda mark: sum(mark in text for _, text in lines))
    rows = []
    for number, line in lines:
        text, _, label = line.rstrip(f" {separator}").rpartition(separator)
        if not text.strip() or len(label) > 40:
            raise InputError(
                f"{path}, line {number}, is not a text followed by a label: '{line[:60]}'. "
                "Put a tab between them, pass --separator, or pass --skip-rows for titles."
            )
        rows.append((text.strip(), label.strip(' "').casefold()))
    titled = bool(rows) and rows[0][0].strip('"').lower() in _TEXT_TITLES
    rows = rows[titled if source.header is None else source.header :]
    if not any(re.search(r"[^\W\d]", text) for text, _ in rows):
        raise InputError(f"{path} holds no sentences. Each line needs a text, a tab and a label.")
    return rows


def words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def fit_vocabulary(texts: Sequence[str], size: int) -> list[str]:
    """The most frequent words. Those seen once are left unknown, so that the unknown word is trained too."""
    counts = Counter(word for text in texts for word in words(text))
    return [PADDING, UNKNOWN, *(word for word, count in counts.most_common(size - 2) if count > 1)]


def tokenise(texts: Sequence[str], vocabulary: Sequence[str], length: int) -> np.ndarray:
    number = {word: index for index, word in enumerate(vocabulary)}
    tokens = np.zeros((len(texts), length), np.float32)
    for row, text in zip(tokens, texts, strict=True):
        kept = [number.get(word, number[UNKNOWN]) for word in words(text)[:length]]
        row[: len(kept)] = kept
    return tokens


def draw_pairs(labels: np.ndarray, each: int, generator: np.random.Generator) -> np.ndarray:
    """`each` partners for every sentence, in turn of its own label and of another. Never the sentence itself."""
    pairs = []
    for label in np.unique(labels):
        own, others = np.flatnonzero(labels == label), np.flatnonzero(labels != label)
        for turn in range(each):
            if turn % 2 and len(others):
                pairs.append(np.stack([own, generator.choice(others, len(own))], 1))
            elif not turn % 2 and len(own) > 1:
                shifted = (np.arange(len(own)) + generator.integers(1, len(own), len(own))) % len(own)
                pairs.append(np.stack([own, own[shifted]], 1))
    return generator.permutation(np.concatenate(pairs)) if pairs else np.zeros((0, 2), int)
