"""Finding the tensors in what a model takes and gives, also inside objects such as a decoder's cache."""

import copy
import dataclasses
import enum
import re
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from models_torch import compat

Path = tuple[str, ...]
_NUMBERS: Any = (bool, int, float, torch.SymInt, torch.SymFloat, torch.SymBool)
_WITHOUT_DATA = (str, bytes, type(None), enum.Enum, torch.dtype, torch.device)


def tensors_with_paths(
    value: Any, path: Path = (), seen: frozenset[int] = frozenset()
) -> Iterator[tuple[Path, Tensor]]:
    """Yield each tensor in containers and in the attributes of objects, with the keys that lead to it."""
    for keys, leaf in _leaves(value):
        if isinstance(leaf, Tensor):
            yield (*path, *keys), leaf
        elif id(leaf) not in seen:
            yield from tensors_with_paths(_attributes(leaf), (*path, *keys), seen | {id(leaf)})


def with_tensors(value: Any, old: Sequence[Tensor], new: Sequence[Tensor]) -> Any:
    """Return an object like this one with other tensors. The model may change it, as it does a cache."""
    return copy.deepcopy(value, {id(before): after for before, after in zip(old, new, strict=True)})


def outputs_in(result: Any) -> Iterator[tuple[Path, Tensor]]:
    """Yield all that a model returns as real tensors: the plain ones first, and then numbers and what objects hold.

    A complex tensor gets a last axis for its two parts.
    """
    for keys, leaf in sorted(_leaves(result), key=lambda item: not isinstance(item[1], Tensor)):
        if isinstance(leaf, _NUMBERS):
            is_whole = isinstance(leaf, int | torch.SymInt)
            yield keys, torch.full((), leaf, dtype=torch.int64 if is_whole else torch.float32)
            continue
        for path, x in tensors_with_paths(leaf, keys):
            yield path, torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def lost_outputs_in(result: Any) -> list[str]:
    """Name the parts of a result that hold data and can be no output, such as NumPy arrays."""
    lost = []
    for keys, leaf in _leaves(result):
        if not isinstance(leaf, (Tensor, *_NUMBERS, *_WITHOUT_DATA)) and not any(tensors_with_paths(leaf)):
            lost.append(f"{type(leaf).__name__} as {'.'.join(keys) or 'its result'}")
    return lost


def _leaves(value: Any) -> Iterator[tuple[Path, Any]]:
    for keys, leaf in compat.tree_flatten_with_path(value)[0]:
        yield tuple(map(key_name, keys)), leaf


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, nn.Module | ModuleType | type | enum.Enum) or callable(value):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(getattr(value, "__dict__", {}))


def key_name(key: Any) -> str:
    """Return a key or an attribute's name as part of an identifier."""
    return re.sub(r"[^0-9A-Za-z]+", "_", str(key)).strip("_") or "x"
