"""Turning labels as users have them, words or numbers, into class numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.errors import InputError, listed

NO_CLASS = -1
"""The number of a label that is missing."""
_MISSING_WORDS = ("", "?", "nan", "<na>", "n/a", "#n/a")
_TYPED_LABELS = 100

Class = int | str


def numbered_classes(
    labels: Any, missing_words: Sequence[str] = (), keeps_words: bool = False
) -> tuple[np.ndarray, list[Class]]:
    """Return each label's class number, and the classes in their order.

    If all labels are numbers, the classes are whole numbers, so that `1`, `"1"` and `"1.0"` are one class. With
    `keeps_words`, labels that are given as text stay text.
    """
    array = np.asarray(labels)
    are_words = keeps_words and any(isinstance(label, str) for label in array.flat[:_TYPED_LABELS])
    if array.dtype == bool:
        array = array.astype(np.int8)
    if array.dtype == object:
        array = np.where(np.frompyfunc(lambda label: label is None, 1, 1)(array).astype(bool), "", array).astype(str)
    distinct, places = np.unique(array, return_inverse=True)
    words = [str(label).strip() for label in distinct.astype(str)]
    present = [word for word in words if word.lower() not in _MISSING_WORDS and word not in missing_words]
    numbers_of_words = None if are_words else _whole_numbers(present)
    class_of = numbers_of_words or {word: word for word in present}
    classes: list[Class] = sorted(set(class_of.values()))
    number_of = {name: number for number, name in enumerate(classes)}
    numbers = np.array([number_of[class_of[word]] if word in class_of else NO_CLASS for word in words], np.int64)
    return numbers[places], classes


def renumbered(numbers: np.ndarray, classes: Sequence[Class], known: Sequence[Class]) -> np.ndarray:
    """Return the numbers of `classes` as those of the `known` ones. Raise if a class is not among those."""
    number_of = {str(name): number for number, name in enumerate(known)}
    if unknown := [name for name in classes if str(name) not in number_of]:
        raise InputError(
            f"The data has the classes {listed(unknown)}, which the training data lacks. It has {listed(known)}. "
            "Correct those labels, or leave their examples out."
        )
    table = np.array([*(number_of[str(name)] for name in classes), NO_CLASS], np.int64)
    return table[numbers]


def spelling_note(classes: Sequence[Class]) -> str | None:
    """Return a sentence on classes that differ only in letter case, if some do."""
    spellings: dict[str, list[Class]] = {}
    for name in classes:
        spellings.setdefault(str(name).casefold(), []).append(name)
    alike = [" and ".join(map(repr, names)) for names in spellings.values() if len(names) > 1]
    if not alike:
        return None
    return f"These count as different classes: {listed(alike, 3)}. If they are one, spell them alike."


def _whole_numbers(words: Sequence[str]) -> dict[str, Class] | None:
    """Return the number that each word spells, or None if one spells none. Raise if one has a fraction."""
    try:
        numbers = [float(word.replace(",", ".")) for word in words]
    except ValueError:
        return None
    for word, number in zip(words, numbers, strict=True):
        if not number.is_integer():
            raise InputError(
                f"Labels name classes, but one is {word}. Make them whole numbers or words; "
                "to predict a column's values, name it in targets."
            )
    return {word: int(word) if word.isdecimal() else int(number) for word, number in zip(words, numbers, strict=True)}
