"""Seeded random orders that can be read at any position, in constant memory."""

from functools import lru_cache

import numpy as np

TABLE_LIMIT = 2**20
"""A permutation of up to this size is held whole. A larger one is computed entry by entry."""
_ROUNDS = 6

Key = tuple[int, ...]
"""The numbers that seed one order."""


def permuted(positions: np.ndarray, size: int, key: Key) -> np.ndarray:
    """Return the entries at `positions` of the permutation of `range(size)` that `key` seeds."""
    if size <= TABLE_LIMIT:
        return _table(size, key)[positions]
    # A Feistel network permutes a power of four; repeating it on what lands outside permutes any size.
    half_bits = ((size - 1).bit_length() + 1) // 2
    round_keys = np.random.SeedSequence(key).generate_state(_ROUNDS, np.uint64)
    entries = _feistel(positions.astype(np.uint64), half_bits, round_keys)
    while (outside := entries >= size).any():
        entries[outside] = _feistel(entries[outside], half_bits, round_keys)
    return entries.astype(np.int64)


def permuted_range(start: int, stop: int, size: int, key: Key) -> np.ndarray:
    """Return `permuted` at the positions from `start` to `stop`. It may be a view, which must only be read."""
    return _table(size, key)[start:stop] if size <= TABLE_LIMIT else permuted(np.arange(start, stop), size, key)


def drawn(positions: np.ndarray, size: int, key: Key) -> np.ndarray:
    """Return the entries at `positions` of an endless run of independent draws from `range(size)`."""
    salt = np.random.SeedSequence(key).generate_state(1, np.uint64)
    return (_mix(_mix(positions.astype(np.uint64)) ^ salt) % np.uint64(size)).astype(np.int64)


@lru_cache(maxsize=4)
def _table(size: int, key: Key) -> np.ndarray:
    return np.random.default_rng(key).permutation(size)


def _feistel(values: np.ndarray, half_bits: int, round_keys: np.ndarray) -> np.ndarray:
    """Return the values under a keyed one-to-one map of the numbers of `2 * half_bits` bits."""
    shift = np.uint64(half_bits)
    mask = np.uint64((1 << half_bits) - 1)
    left, right = values >> shift, values & mask
    for round_key in round_keys:
        left, right = right, left ^ (_mix(right ^ round_key) & mask)
    return (left << shift) | right


def _mix(values: np.ndarray) -> np.ndarray:
    """Return a hash of each value, by SplitMix64's finaliser."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
