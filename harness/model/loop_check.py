"""Checking that a Python loop over time, whose step was found at two short lengths, keeps that step in a long run.

The model is only run, not traced. Each kind of call must occur as often as the short runs predict.
"""

import inspect
import time
import traceback
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from typing import Any, NamedTuple

from harness.graph.free_length import LENGTHS
from harness.model.factory import UserCode

FAR_LENGTH = 1536
_LARGEST_CONSTANT = 20_000
_GROWTH = 4
_MOST_SECONDS = 8.0


class Change(NamedTuple):
    """The first length at which the model does something that the rolled loop does not."""

    length: int
    line: str | None


class _Call(NamedTuple):
    line: str | None
    function: str
    numbers: tuple[Any, ...]
    reads: frozenset[Hashable]
    """The line and function that made each of its tensors."""
    keeps_shape: bool | None
    """For indexing. A slice such as `[:100]` changes nothing at a short length."""


class CallCounter:
    """Counts the calls of one run by their kind. Each framework tells it of them in its own way."""

    def __init__(self, code: UserCode) -> None:
        self.code = code
        self.calls: Counter[_Call] = Counter()
        self.constants: set[int] = set()
        """The whole numbers that the user's functions hold or name."""
        self._makers: dict[int, Hashable] = {}

    def add(
        self, function: str, numbers: Iterable[Any], read: Iterable[Any], made: Iterable[Any], keeps_shape: bool | None
    ) -> None:
        """Count the call that is running, which takes these numbers, and reads and makes these tensors."""
        reads = frozenset(self._makers.get(id(each)) for each in read)
        call = _Call(self.code.running(), function, tuple(numbers), reads, keeps_shape)
        if call not in self.calls:
            self._note_constants()
        self.calls[call] += 1
        self._makers |= {id(each): (call.line, function) for each in made}

    def _note_constants(self) -> None:
        for frame, _ in traceback.walk_stack(inspect.currentframe()):
            if self.code.owns(frame.f_code.co_filename):
                named = [frame.f_globals.get(name) for name in frame.f_code.co_names]
                values = (*frame.f_code.co_consts, *frame.f_locals.values(), *named)
                self.constants.update(value for value in values if type(value) is int)


class LoopCheck:
    """Compares runs of the model at any length with those at the two short ones."""

    def __init__(self, count: Callable[[int], CallCounter], layers: Iterable[Any]) -> None:
        """`count` runs the model at a length. The layers' own whole numbers may be compared with a loop's counter."""
        self._count = count
        self.short, self.long = map(count, LENGTHS)
        settings = [value for layer in layers for value in vars(layer).values() if type(value) is int]
        self.numbers = [*self.long.constants, *settings]

    def first_change(self, at_least: int) -> Change | None:
        """Look up to this length and far beyond, past any number in the model that may meet the loop's counter."""
        longest = max(FAR_LENGTH, at_least, *(2 * each for each in self.numbers if each <= _LARGEST_CONSTANT))
        right = LENGTHS[1]
        while right < longest:
            length = _GROWTH * right
            started = time.process_time()
            if change := self.change_at(length):
                return self._first_between(right, change)
            right = length
            if right >= at_least and (time.process_time() - started) * _GROWTH > _MOST_SECONDS:
                break
        return None

    def change_at(self, length: int) -> Change | None:
        try:
            found = self._count(length).calls
        except Exception:  # the model has a limit of its own
            return Change(length, None)
        short, long = self.short.calls, self.long.calls
        share = Fraction(length - LENGTHS[0], LENGTHS[1] - LENGTHS[0])
        known = {(call.line, call.function) for call in long}
        new_lines = [call.line for call in found if (call.line, call.function) not in known]
        for call in short:
            expected = short[call] + (long[call] - short[call]) * share
            if call in long and abs(found[call] - expected) >= 1:
                return Change(length, new_lines[0] if new_lines else call.line)
        if abs(found.total() - short.total() - (long.total() - short.total()) * share) >= 1:
            return Change(length, new_lines[0] if new_lines else None)
        return None

    def _first_between(self, right: int, change: Change) -> Change:
        while change.length - right > 1:
            middle = (right + change.length) // 2
            if earlier := self.change_at(middle):
                change = earlier
            else:
                right = middle
        return change
