"""How a user's batch is nested, so that it can travel as flat named arrays and be put together again."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from harness.errors import InputError

Tree = Any
"""Tuples, lists and dicts, with anything else as leaves."""


class Key(str):
    """A leaf that stands for the array of this name. Any other leaf stands for itself."""


@dataclass(frozen=True)
class BatchLayout:
    inputs: Tree
    targets: Tree
    sample_weights: Tree = None

    @classmethod
    def of(cls, batch: Tree, framework: str) -> "BatchLayout":
        """Return the layout of a batch. One without targets is its own target, as an autoencoder's is.

        Of three parts, the last is the sample weights to Keras. In torch, all parts but the last are inputs.
        """
        parts = list(batch) if isinstance(batch, tuple | list) else [batch]
        if framework == "torch" and len(parts) > 2:
            parts = [tuple(parts[:-1]), parts[-1]]
        if not 1 <= len(parts) <= 3:
            raise InputError(f"A batch has {len(parts)} parts. Give each as (inputs, targets), and nest the rest.")
        keyed = [keys_for(part, role) for part, role in zip(parts, ("input", "target", "weight"), strict=False)]
        if len(keyed) == 1 or keyed[1] is None:
            return cls(keyed[0], only_part(keyed[0]), *keyed[2:])
        return cls(*keyed)

    @property
    def input_keys(self) -> list[str]:
        return [str(leaf) for leaf in leaves(self.inputs) if isinstance(leaf, Key)]

    @property
    def keys(self) -> list[str]:
        """The names of all arrays, in the order of a batch's leaves."""
        found = leaves((self.inputs, self.targets, self.sample_weights))
        return list(dict.fromkeys(str(leaf) for leaf in found if isinstance(leaf, Key)))


def leaves(tree: Tree) -> Iterator[Any]:
    """Yield the leaves that are not None. A dict's come in the order of its sorted keys, as they do in Keras."""
    if isinstance(tree, tuple | list):
        for part in tree:
            yield from leaves(part)
    elif isinstance(tree, Mapping):
        for key in sorted(tree):
            yield from leaves(tree[key])
    elif tree is not None:
        yield tree


def mapped(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Return the tree with the function applied to each of its `leaves`, in their order."""
    if isinstance(tree, tuple | list):
        parts = [mapped(function, part) for part in tree]
        return parts if isinstance(tree, list) else tuple(parts)
    if isinstance(tree, Mapping):
        return {key: mapped(function, tree[key]) for key in sorted(tree)}
    return None if tree is None else function(tree)


def keys_for(tree: Tree, role: str, is_array: Callable[[Any], bool] = lambda leaf: True) -> Tree:
    """Return the tree with a key for each array: `role` for a single one, else `role_0` and so on."""
    is_single = sum(map(is_array, leaves(tree))) == 1
    numbers = itertools.count()

    def key(leaf: Any) -> Any:
        return Key(role if is_single else f"{role}_{next(numbers)}") if is_array(leaf) else leaf

    return mapped(key, tree)


def filled(tree: Tree, arrays: Mapping[str, Any]) -> Tree:
    """Return the tree with these arrays in the places of its keys."""
    if isinstance(tree, Key):  # the usual case, and a step pays for it
        return arrays[tree]
    return mapped(lambda leaf: arrays[leaf] if isinstance(leaf, Key) else leaf, tree)


def only_part(tree: Tree) -> Tree:
    """Return what a tuple or list of one holds, or else the tree."""
    return tree[0] if isinstance(tree, tuple | list) and len(tree) == 1 else tree
