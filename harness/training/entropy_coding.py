"""Range coding of symbols under frequencies that both sides learn as they go, so that no table is stored."""

from collections.abc import Iterator

import constriction
import numpy as np

# These are part of the compressed file's format.
_FIRST_COUNT = 0.5
_SHORTEST_BLOCK, _LONGEST_BLOCK, _GROWTH = 16, 2**16, 16


def compress(symbols: np.ndarray, alphabet: int) -> tuple[bytes, float]:
    """Return the coded symbols, which lie below `alphabet`, and their cross-entropy under the model, in bits."""
    encoder = constriction.stream.queue.RangeEncoder()
    bits = 0.0
    for block, shares in _blocks(symbols, alphabet):
        encoder.encode(block.astype(np.int32), constriction.stream.model.Categorical(shares, perfect=False))
        bits -= float(np.log2(shares[block]).sum())
    return encoder.get_compressed().astype("<u4").tobytes(), bits


def decompress(coded: bytes, count: int, alphabet: int) -> np.ndarray:
    decoder = constriction.stream.queue.RangeDecoder(np.frombuffer(coded, "<u4").astype(np.uint32))
    symbols = np.zeros(count, np.int32)
    for block, shares in _blocks(symbols, alphabet):
        block[:] = decoder.decode(constriction.stream.model.Categorical(shares, perfect=False), len(block))
    return symbols


def _blocks(symbols: np.ndarray, alphabet: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield views of growing blocks, each with the symbols' shares in all before it. The caller may fill a block."""
    counts = np.full(alphabet, _FIRST_COUNT)
    start = 0
    while start < len(symbols):
        block = symbols[start : start + min(max(_SHORTEST_BLOCK, start // _GROWTH), _LONGEST_BLOCK)]
        yield block, counts / counts.sum()
        counts += np.bincount(block, minlength=alphabet)
        start += len(block)
