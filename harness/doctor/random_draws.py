"""Reports each draw of a random number from NumPy or Python, wherever a user's code makes it."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

_NO_DRAW = {"seed", "get_state", "set_state", "getstate", "setstate", "spawn", "bit_generator"}
# The functions of each of these modules are the methods of one shared generator.
_SHARED_GENERATORS = [(module, module.random.__self__) for module in (np.random, random)]


class Draws:
    """Calls `on_draw` with the generator after each draw, and `on_seeded` with one that is made with a seed.

    `wrap` is applied to each function that it puts in place. TensorFlow uses it to keep autograph out of them.
    """

    def __init__(self, wrap: Callable[[Any], Any] = lambda function: function) -> None:
        self.on_draw: Callable[[Any], None] = lambda generator: None
        self.on_seeded: Callable[[Any], None] = lambda generator: None
        self.wrap = wrap

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Report inside the block. Enter it before importing the user's file, which may import functions by name."""
        reporting_generator = self._subclass(np.random.Generator)
        plain_rng = np.random.default_rng

        def default_rng(seed: Any = None) -> Any:
            if type(seed) is reporting_generator:
                return seed
            return reporting_generator(plain_rng(seed).bit_generator, seeded=seed is not None)

        replaced: list[tuple[Any, str, Any]] = [
            (np.random, "default_rng", self.wrap(default_rng)),
            (np.random, "RandomState", self._subclass(np.random.RandomState)),
            (np.random, "Generator", reporting_generator),
            (random, "Random", self._subclass(random.Random)),
        ]
        for module, shared in _SHARED_GENERATORS:
            for name in _methods(type(shared)):
                if hasattr(module, name):
                    replaced.append((module, name, self._reporting(getattr(module, name), shared)))
        with contextlib.ExitStack() as stack:
            for module, name, value in replaced:
                stack.enter_context(mock.patch.object(module, name, value))
            yield

    def _reporting(self, function: Callable[..., Any], shared: Any = None) -> Any:
        """Wrap a function that draws from `shared`, or a method that draws from its own generator."""

        def draw(*args: Any, **named: Any) -> Any:
            result = function(*args, **named)
            self.on_draw(args[0] if shared is None else shared)
            return result

        return self.wrap(functools.update_wrapper(draw, function, updated=()))

    def _subclass(self, kind: type) -> type:
        """Return a subclass of a generator that reports its seeding and its draws."""

        def initialise(generator: Any, *args: Any, seeded: bool = True, **named: Any) -> None:
            kind.__init__(generator, *args, **named)  # type: ignore[misc]
            if seeded and any(given is not None for given in (*args, *named.values())):
                self.on_seeded(generator)

        class AcceptsOriginals(type):
            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, kind)  # libraries check generators that were made before

        # Python's other methods all draw through these two.
        names = ("random", "getrandbits") if kind is random.Random else _methods(kind)
        methods = {name: self._reporting(getattr(kind, name)) for name in names}
        return AcceptsOriginals(kind.__name__, (kind,), {**methods, "__init__": self.wrap(initialise)})


def _methods(kind: type) -> list[str]:
    """Return the names of the methods of a generator's class that draw."""
    return [name for name in dir(kind) if name.islower() and not name.startswith("_") and name not in _NO_DRAW]


def state_of(generator: Any) -> bytes:
    """Return the state of a Python, NumPy or torch generator. Equal states give the same numbers from there on."""
    if hasattr(generator, "getstate"):
        return repr(generator.getstate()).encode()
    if hasattr(generator, "bit_generator"):
        return repr(generator.bit_generator.state).encode()
    state = generator.get_state()
    if isinstance(state, tuple):  # NumPy's RandomState
        return bytes(state[1].tobytes() + repr(state[2:]).encode())
    return bytes(state.numpy())
