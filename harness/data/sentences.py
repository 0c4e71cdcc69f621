"""Labelled sentences for the siamese model: reading them, turning them into token numbers, and pairing them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from harness.data.file_source import Source
from harness.data.readers import sentence_table
from harness.data.readers.rows import Findings

PADDING, UNKNOWN = "<padding>", "<unknown>"
_WORD = re.compile(r"\w+(?:'\w+)?|[!?]")


def read_sentences(
    source: Source, normalised: bool = True, findings: Findings | None = None
) -> tuple[list[str], list[str]]:
    """Return the texts and their labels. If they are `normalised`, an accent (NFC) or a number has one spelling."""
    files, _ = source.files()
    rows = [row for file in files for row in sentence_table.read(file, source, findings or Findings())]
    if normalised:
        rows = [(unicodedata.normalize("NFC", text), _normal_label(label)) for text, label in rows]
    return [text for text, _ in rows], [label for _, label in rows]


def _normal_label(label: str) -> str:
    label = unicodedata.normalize("NFC", label)
    try:
        return repr(float(label)).removesuffix(".0")
    except ValueError:
        return label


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
