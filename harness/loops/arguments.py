"""The checks that both frameworks' `scan` makes of its arguments and of its step."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.errors import InputError


def check_axis(axis: int, ranks: Sequence[int]) -> None:
    if not ranks or not all(0 <= axis < rank for rank in ranks):
        raise InputError(
            f"Each input of scan needs an axis {axis}, counted from the front. To only count frames, pass a range."
        )


def check_lengths(axis: int, lengths: Sequence[int | None]) -> None:
    known = sorted({length for length in lengths if length is not None})
    if len(known) > 1 or 0 in known:
        raise InputError(f"The inputs of scan must have one length above 0 along axis {axis}, and have {known}.")


def step_result(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError("The step of scan must return (state, output). The output may be None.")
    return result[0], result[1]


def ordered_like(state: Any, new: Any) -> Any:
    """Return the new state with the keys of its dicts in the order that they have in the first one."""
    if isinstance(state, Mapping) and isinstance(new, Mapping):
        if state.keys() != new.keys():
            raise InputError(f"The step of scan must keep the state's keys. It turns {[*state]} into {[*new]}.")
        return type(state)((key, ordered_like(state[key], new[key])) for key in state)  # type: ignore[call-arg]
    if isinstance(state, tuple | list) and isinstance(new, tuple | list) and len(state) == len(new):
        return list(map(ordered_like, state, new))
    return new


def changed_state(before: Sequence[Any], after: Sequence[Any]) -> InputError:
    shapes = [[tuple(shape) for shape in each] for each in (before, after)]
    return InputError(f"The step of scan must keep the state's shapes. It turns {shapes[0]} into {shapes[1]}.")
