"""`Outside`: the part of a recorded step that torch computes before the loop. It can be run again on other tensors."""

import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness.loops.recorder import Operand
from harness.loops.step import NotCovered
from models_torch import compat

Thunk = Callable[[], Tensor]


class _Call(NamedTuple):
    function: Callable[..., Any]
    leaves: list[Any]
    """Its flattened arguments, with an `Operand` in the place of each tensor."""
    structure: Any
    stops_gradients: bool


class Outside:
    """Each method returns what computes one tensor, for the call of the loop that is `running`."""

    def __init__(self) -> None:
        self._given: Sequence[Tensor] = ()
        self._results: dict[int, list[Tensor]] = {}
        self._lock = threading.RLock()

    @contextmanager
    def running(self, given: Sequence[Tensor]) -> Iterator[None]:
        """Inside the block, these are the sequences and the shared tensors."""
        with self._lock:
            self._given = given
            try:
                yield
            finally:
                self._given, self._results = (), {}

    def given(self, at: int) -> Thunk:
        return lambda: self._given[at]

    def once(self, compute: Callable[[], list[Tensor]], at: int = 0) -> Thunk:
        """Return one result of a function that is called once for each run of the loop."""

        def result() -> Tensor:
            if id(compute) not in self._results:
                self._results[id(compute)] = compute()
            return self._results[id(compute)][at]

        return result

    def results_of(
        self, function: Any, arguments: Any, operand: Callable[[Tensor], Operand], count: int, stops_gradients: bool
    ) -> list[Thunk]:
        """Return the results of a call that does not depend on the state: for every frame, if it depends on that."""
        leaves, structure = compat.tree_flatten(arguments)
        leaves = [operand(leaf) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        compute = functools.partial(_computed, _Call(function, leaves, structure, stops_gradients))
        return [self.once(compute, at) for at in range(count)]


def _computed(call: _Call) -> list[Tensor]:
    leaves = [leaf.outside() if isinstance(leaf, Operand) and leaf.outside else leaf for leaf in call.leaves]
    sequences = {at: leaves[at] for at, leaf in enumerate(call.leaves) if isinstance(leaf, Operand) and leaf.per_frame}

    def run(frames: dict[int, Tensor]) -> list[Tensor]:
        args, kwargs = compat.tree_unflatten([frames.get(at, leaf) for at, leaf in enumerate(leaves)], call.structure)
        return compat.tensors_in(call.function(*args, **kwargs))

    try:
        results = torch.vmap(run)(sequences) if sequences else run({})
    except RuntimeError as error:
        raise NotCovered(f"{call.function.__name__} cannot be computed for all frames at once") from error
    return [x.detach() if call.stops_gradients else x for x in results]
