"""Recording the step of a `scan`, by running it once on the first frame.

That is done at every call, so the recording always has the step's present mode, settings and weights. It stops at the
first op that is not covered, before that op runs.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.loops.recorder import Operand, Recorder, Recording, batch_size
from harness.loops.step import NotCovered
from harness.model.factory import place_of_call
from models_torch import compat
from models_torch.loops.step_layers import LAYERS
from models_torch.loops.step_ops import DRAWS, MOVES, RULES

FlatStep = Callable[[list[Tensor], list[Tensor]], tuple[list[Tensor], list[Tensor]]]
"""Takes the states and the frames, and returns the next states and the outputs."""

_READS_NO_VALUE = {
    *("shape", "size", "dim", "ndim", "numel", "len", "dtype", "device", "layout", "is_cuda", "is_nested"),
    *("is_floating_point", "is_complex", "requires_grad", "zeros_like", "ones_like", "full_like", "new_zeros"),
    *("new_ones", "new_full", "new_tensor"),
}
_RANDOM = re.compile("^rand|^normal$|bernoulli|nomial|dropout|poisson|gumbel|rrelu|standard_gamma|dirichlet")
_IN_PLACE_OPERATOR = re.compile("__i(add|sub|mul|truediv|div|pow|and|or|xor|mod|floordiv)__")
_WRITING = ("setitem", "set", "instance_norm", "register_hook")


class StepTracer(TorchFunctionMode):
    """Follows each torch call of a step. The rules in `step_ops` call its methods."""

    def __init__(self, states: Sequence[Tensor], sequences: Sequence[Tensor]) -> None:
        super().__init__()
        self.length = len(sequences[0])
        self.batch = batch_size([tuple(x.shape) for x in states], [tuple(x.shape[1:]) for x in sequences])
        self.recorder = Recorder(self.batch)
        self.like = states[0]
        self.has_gradients = torch.is_grad_enabled()
        self._known: dict[int, tuple[Tensor, Operand]] = {}
        """By id: each tensor that the step has met. Holding it keeps the id its own."""
        self._makers: dict[int, Any] = {}
        """By id: the autograd node that a tensor had when it was made."""
        self._shared: set[int] = set()
        """The ids of the tensors that another tensor shares memory with."""
        if not all(state.is_floating_point() for state in states):
            raise NotCovered("a state that is not a float")
        self.states = [state.detach().requires_grad_(self.has_gradients) for state in states]
        self.frames = [x.detach()[0].requires_grad_(x.requires_grad and self.has_gradients) for x in sequences]
        for state in self.states:
            self._remember(state, self.recorder.state(tuple(state.shape)))
        for frame, sequence in zip(self.frames, sequences, strict=True):
            whole = functools.partial(_itself, sequence)
            self._remember(frame, self.recorder.frame(tuple(frame.shape), whole, frame.is_floating_point()))
        self._shared.update(self._known)
        self._first_node = compat.next_node_number()

    def record(self, step: FlatStep) -> tuple[Recording, list[torch.dtype]]:
        """Return the recording, and the types of the next states and the outputs."""
        with self:
            states, outputs = step(self.states, self.frames)
        recording = self.recorder.finish([*map(self.operand, states)], [*map(self.operand, outputs)])
        return recording, [x.dtype for x in (*states, *outputs)]

    def _remember(self, tensor: Tensor, operand: Operand) -> None:
        self._known[id(tensor)] = tensor, operand
        self._makers[id(tensor)] = tensor.grad_fn

    def operand(self, x: Any) -> Operand:
        """Return what is known of a tensor or a number."""
        if isinstance(x, int | float):  # it comes in as a weight, so that a new value needs no new kernel
            return Operand(
                (), outside=functools.partial(torch.full, (), x, dtype=torch.float64, device=self.like.device)
            )
        if not isinstance(x, Tensor) or x.is_complex() or x.layout != torch.strided:
            raise NotCovered("takes other than real, dense tensors")
        if id(x) not in self._known:
            is_new = x.grad_fn is not None and compat.node_number(x.grad_fn) >= self._first_node
            if is_new:
                raise NotCovered("reads the result of an autograd.Function, a hook or TorchScript")
            self._remember(x, Operand(tuple(x.shape), outside=functools.partial(_itself, x)))
        operand = self._known[id(x)][1]
        if operand.varies and x.grad_fn is not self._makers[id(x)]:
            raise NotCovered("reads the result of an autograd.Function")
        return operand

    def drawn(self, shape: Sequence[int], draw: Callable[[tuple[int, ...]], Tensor]) -> Operand:
        """Return random numbers that are new in each frame. All are drawn before the loop."""
        return self.recorder.frame(tuple(shape), functools.cache(lambda: draw((self.length, *shape))), is_float=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = _name_of(func)
        if name in _READS_NO_VALUE:
            return func(*args, **kwargs)
        try:
            return self._call(func, name, args, kwargs)
        except NotCovered as problem:
            if problem.place:
                raise
            raise NotCovered(f"{name} {problem}".strip(), place_of_call()) from None

    def _call(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        tensors = _tensors_among([*args, *kwargs.values()])
        operands = [self.operand(x) for x in tensors]
        varies = any(operand.varies for operand in operands)
        writes = _writes_in_place(func, kwargs)
        if name in _WRITING or "out" in kwargs or (writes and (not varies or id(args[0]) in self._shared)):
            raise NotCovered("writes into a tensor that is used elsewhere")
        if writes and not operands[0].varies:
            raise NotCovered("writes into a tensor from outside the step")
        if name in LAYERS and (varies or name == "batch_norm") and not writes:
            with self:
                return _applied(LAYERS[name], *args, **kwargs)
        if _RANDOM.search(name) and name not in DRAWS:
            raise NotCovered("draws random numbers")
        if not varies and name not in DRAWS:
            result = func(*args, **kwargs)
            for x in _tensors_among([result]):
                if id(x) not in self._known:
                    self._remember(x, Operand(tuple(x.shape), outside=functools.partial(_itself, x)))
            return result
        can_hoist = all(operand.outside for operand in operands) and not writes and name not in DRAWS
        try:
            recorded = self._recorded(func, name, args, kwargs)
        except NotCovered:
            if not can_hoist:
                raise
            recorded = None
        result = func(*args, **kwargs)
        results = _tensors_among([result])
        if not results:
            raise NotCovered("reads a tensor's value into Python")
        for_all_frames = functools.cache(functools.partial(_for_all_frames, func, args, kwargs, tensors, operands))
        stops_gradients = self.has_gradients and not torch.is_grad_enabled()
        for at, x in enumerate(results):
            found = recorded[at] if recorded else Operand(tuple(x.shape))
            operand = Operand(tuple(x.shape), found.value, found.axis, found.outside if name in DRAWS else None)
            if can_hoist:
                operand.outside = functools.partial(_one_of, for_all_frames, at, stops_gradients)
            operand.per_frame = operand.outside is not None
            if stops_gradients and operand.value:
                operand.value = operand.value.apply("stop_gradient")
            if not writes and any(x is each for each in tensors):
                continue  # as `contiguous` may: it is that very tensor
            self._remember(x, operand)
        if (name in MOVES and name not in ("cat", "concat", "concatenate", "stack")) or name == "detach":
            self._shared.update(map(id, [*tensors, *results]))
        return result

    def _recorded(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> list[Operand]:
        if name in MOVES:
            return self._moved(func, args, kwargs)
        if name not in RULES:
            raise NotCovered("")
        return [_applied(RULES[name], self, *args, **kwargs)]

    def _moved(self, func: Any, args: Any, kwargs: dict[str, Any]) -> list[Operand]:
        """Record an op that only moves the values of its first argument."""
        if not args or _tensors_among([*args[1:], *kwargs.values()]):
            raise NotCovered("takes its places from a tensor")
        is_list = isinstance(args[0], list | tuple)

        def move(*arrays: Any) -> list[Any]:
            numbers = [torch.from_numpy(array) for array in arrays]
            return [x.numpy() for x in _tensors_among([func(numbers if is_list else numbers[0], *args[1:], **kwargs)])]

        return self.recorder.rearranged(move, *map(self.operand, args[0] if is_list else args[:1]))


def _applied(rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        raise NotCovered("with these arguments") from error


def _itself(x: Tensor) -> Tensor:
    return x


def _raw_name(func: Any) -> str:
    name: str = getattr(func, "__name__", "")
    return func.__self__.__name__ if name == "__get__" else name.partition(".")[0]


def _name_of(func: Any) -> str:
    """Return one name for an op's function, method, property, operator, ATen overload and in-place form."""
    name = _raw_name(func)
    return name[3:-2] if _IN_PLACE_OPERATOR.fullmatch(name) else name.strip("_")


def _writes_in_place(func: Any, kwargs: dict[str, Any]) -> bool:
    name = _raw_name(func)
    is_method = name.endswith("_") and not name.endswith("__")
    return is_method or bool(_IN_PLACE_OPERATOR.fullmatch(name) or kwargs.get("inplace"))


def _tensors_among(values: Sequence[Any]) -> list[Tensor]:
    """Return the tensors among the values and in their lists. It takes a tenth of the time of `compat.tensors_in`."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors_among(value)
    return found


def _for_all_frames(func: Any, args: Any, kwargs: Any, tensors: list[Tensor], operands: list[Operand]) -> list[Tensor]:
    """Return the results of a call that does not depend on the state, for every frame at once."""
    pairs = zip(tensors, operands, strict=True)
    sequences = {id(x): operand.outside() for x, operand in pairs if operand.per_frame and operand.outside}

    def call(frames: dict[int, Tensor]) -> list[Tensor]:
        given, named = compat.map_tensors(lambda x: frames.get(id(x), x), (args, kwargs))
        return _tensors_among([func(*given, **named)])

    try:
        results: list[Tensor] = torch.vmap(call)(sequences)
    except RuntimeError as error:
        raise NotCovered(f"{_name_of(func)} cannot be computed for all frames at once") from error
    return results


def _one_of(results: Callable[[], list[Tensor]], at: int, detach: bool) -> Tensor:
    return results()[at].detach() if detach else results()[at]
