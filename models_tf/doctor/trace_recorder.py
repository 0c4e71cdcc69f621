"""What a user's code does while it is loaded and traced: its functions, its datasets, and draws that get baked in."""

import contextlib
import inspect
import random
import re
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import tensorflow as tf

from harness.doctor import random_draws as draws_module
from harness.doctor.findings import Examination
from harness.doctor.random_draws import Draws
from harness.model.factory import Factory

_MACHINERY = (str(Path(tf.__file__).parent), __file__, draws_module.__file__, random.__file__)


@dataclass
class Watch:
    factory: Factory
    functions: list[Any] = field(default_factory=list)
    datasets: dict[int, tuple[Any, str | None]] = field(default_factory=dict)
    """By id: each dataset, and the user's line if that made it itself."""
    frozen: dict[str, None] = field(default_factory=dict)
    _meant: list[Any] = field(default_factory=list)

    @contextlib.contextmanager
    def started(self) -> Iterator["Watch"]:
        plainly, function = tf.autograph.experimental.do_not_convert, type(tf.function(lambda: None))
        draws, make_function, make_dataset = Draws(plainly), function.__init__, tf.data.Dataset.__init__
        # A generator that is seeded inside the trace gives a constant on purpose.
        draws.on_draw, draws.on_seeded = (
            self._drawn,
            lambda generator: self._meant.extend([generator] * tf.inside_function()),
        )

        def noting_function(made: Any, *args: Any, **named: Any) -> None:
            make_function(made, *args, **named)
            self.functions.append(made)

        def noting_dataset(made: Any, *args: Any, **named: Any) -> None:
            make_dataset(made, *args, **named)
            self.datasets[id(made)] = made, self._caller(traceback.extract_stack())

        with (
            draws.watched(),
            mock.patch.object(function, "__init__", plainly(noting_function)),
            mock.patch.object(tf.data.Dataset, "__init__", plainly(noting_dataset)),
        ):
            yield self

    def _caller(self, frames: Iterable[Any]) -> str | None:
        return self.factory.place([frame for frame in frames if not frame.filename.startswith(_MACHINERY)][-1:])

    def _drawn(self, generator: Any) -> None:
        # An op's traceback leads through autograph's rewriting back to the user's lines.
        if (
            tf.inside_function()
            and not any(generator is each for each in self._meant)
            and (place := self._caller(tf.no_op().traceback))
        ):
            self.frozen[place] = None

    def traces(self) -> Counter[str]:
        """How often each of the user's own tf.functions has been traced, by its place."""
        counts: Counter[str] = Counter()
        for function in self.functions:
            code = getattr(inspect.unwrap(function.python_function), "__code__", None)
            if code and self.factory.owns(code.co_filename):
                counts[self.factory.place_of(function.python_function)] += function.experimental_get_tracing_count()
        return counts

    def report_frozen(self, examination: Examination, scope: str) -> None:
        for place in self.frozen:
            examination.find(
                "frozen-random",
                f"A NumPy or Python random number was drawn while TensorFlow traced this code. It is now a constant of "
                f"the graph, so every {scope} gets the same one.",
                place,
                "Draw with tf.random, keras.random or a Keras layer. To choose per example without a branch, "
                "draw for the "
                "whole batch and use tf.where.",
            )


def operations(graph: tf.Graph) -> Iterator[tf.Operation]:
    """With those of its loops, branches and called functions."""
    yield from graph.get_operations()
    for function in graph._functions.values():
        if getattr(function, "graph", None) is not None:
            yield from function.graph.get_operations()


def map_fn_places(ops: Iterable[tf.Operation], factory: Factory) -> list[str]:
    """The user's lines that call tf.map_fn themselves."""
    loops = (
        op for op in ops if op.type in ("While", "StatelessWhile") and re.search(r"(^|/)map(_\d+)?/while$", op.name)
    )
    callers = ([frame for frame in op.traceback if not frame.filename.startswith(_MACHINERY)][-1:] for op in loops)
    return list(dict.fromkeys(filter(None, map(factory.place, callers))))
