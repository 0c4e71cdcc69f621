"""Arrays for the kernels. The large ones are used again, since the system clears each fresh page."""

import collections
import contextlib
import weakref

import numpy as np

from models_torch.loops.cpu.lanes import LANES

_ALIGNMENT = 64
# malloc keeps smaller blocks by itself.
_FEWEST_FLOATS_KEPT = 2**22
_spares: collections.deque[np.ndarray] = collections.deque(maxlen=4)


def empty(count: int) -> np.ndarray:
    """Return a flat array that starts at a line of the cache. A vector across two is slow to load."""
    block = _block(count + LANES)
    start = (-block.ctypes.data % _ALIGNMENT) // block.itemsize
    # Through a memoryview, so that views of the array keep it alive, and not just its block.
    array = np.frombuffer(block.data, np.float32, count, start * block.itemsize)
    if count >= _FEWEST_FLOATS_KEPT:
        weakref.finalize(array, _spares.append, block)
    return array


def _block(count: int) -> np.ndarray:
    if count >= _FEWEST_FLOATS_KEPT:
        with contextlib.suppress(IndexError):  # another thread has taken one
            for _ in range(len(_spares)):
                spare = _spares.popleft()
                if count <= len(spare) < 2 * count:
                    return spare
                _spares.append(spare)
    return np.empty(count, np.float32)  # NumPy asks for huge pages
