"""Watching NumPy's and Python's random numbers, wherever a user's code draws them."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

_NO_DRAW = {"seed", "get_state", "set_state", "getstate", "setstate", "spawn", "bit_generator"}


class Draws:
    """`on_draw` takes the generator after each draw, and `on_seeded` one that has just been made with a seed."""

    def __init__(self, plainly: Callable[[Any], Any] = lambda function: function) -> None:
        self.on_draw: Callable[[Any], None] = lambda generator: None
        self.on_seeded: Callable[[Any], None] = lambda generator: None
        self.plainly = plainly

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        """Start it before the user's file is imported, which may take these functions by name."""
        modern = self._subclass(np.random.Generator)
        plain_rng = np.random.default_rng

        def default_rng(seed: Any = None) -> Any:
            if type(seed) is modern:
                return seed
            return modern(plain_rng(seed).bit_generator, seeded=seed is not None)

        replaced = [
            (np.random, "default_rng", self.plainly(default_rng)),
            (np.random, "RandomState", self._subclass(np.random.RandomState)),
        ]
        replaced += [(np.random, "Generator", modern), (random, "Random", self._subclass(random.Random))]
        for module, shared in ((np.random, np.random.mtrand._rand), (random, random._inst)):
            for name in _methods(type(shared)):
                if hasattr(module, name):
                    replaced.append((module, name, self._reporting(getattr(module, name), shared)))
        with contextlib.ExitStack() as stack:
            for module, name, value in replaced:
                stack.enter_context(mock.patch.object(module, name, value))
            yield

    def _reporting(self, function: Callable[..., Any], shared: Any = None) -> Any:
        def draw(*args: Any, **named: Any) -> Any:
            result = function(*args, **named)
            self.on_draw(args[0] if shared is None else shared)
            return result

        return self.plainly(functools.update_wrapper(draw, function, updated=()))

    def _subclass(self, kind: type) -> type:
        def initialise(generator: Any, *args: Any, seeded: bool = True, **named: Any) -> None:
            kind.__init__(generator, *args, **named)  # type: ignore[misc]
            if seeded and any(given is not None for given in (*args, *named.values())):
                self.on_seeded(generator)

        class Alike(type):
            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, kind)  # libraries check generators that were made before

        # Python's other methods all draw through these two.
        names = ("random", "getrandbits") if kind is random.Random else _methods(kind)
        methods = {name: self._reporting(getattr(kind, name)) for name in names}
        return Alike(kind.__name__, (kind,), {**methods, "__init__": self.plainly(initialise)})


def _methods(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.islower() and not name.startswith("_") and name not in _NO_DRAW]


def state_of(generator: Any) -> bytes:
    """Two equal states give the same numbers from there on."""
    if hasattr(generator, "getstate"):
        return repr(generator.getstate()).encode()
    if hasattr(generator, "bit_generator"):
        return repr(generator.bit_generator.state).encode()
    state = generator.get_state()
    return state[1].tobytes() + repr(state[2:]).encode() if isinstance(state, tuple) else bytes(state.numpy())
