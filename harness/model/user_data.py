"""The user's data as inputs of a model: reading it, and cutting it to the shape of the model's example."""

import zipfile

import numpy as np

from harness.data.file_source import Source
from harness.data.formats import NUMPY_SUFFIXES, suffix_of
from harness.errors import InputError, listed
from harness.model.inputs import Axes
from harness.model.source import Interface, UserData
from harness.workloads.series import complete_series
from harness.workloads.signatures import Tensors

HELD_OUT = "your held-out data"
_MOST_ROWS = 1_000_000
_ARRAY_OPTIONS = {"columns", "series_by", "na", "array", "layout", "labels"}


def read_arrays(source: Source) -> UserData:
    """Read an .npy or .npz file as it is. Anything else, or with a reading option, is read as the rows of a table."""
    origin = ", ".join(source.given_paths())
    files = source.files()[0]
    if len(files) > 1 or suffix_of(files[0]) not in NUMPY_SUFFIXES or _ARRAY_OPTIONS & source.options().keys():
        return UserData(origin, {"rows": np.array(complete_series(source, None).values[:_MOST_ROWS])})
    try:
        stored = np.load(files[0])
        return UserData(origin, {"array": stored} if isinstance(stored, np.ndarray) else dict(stored))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(
            f"{files[0]} is damaged, or holds pickled objects. Save plain arrays with numpy.savez."
        ) from None


def verified_inputs(data: UserData, interface: Interface) -> dict[str, Tensors]:
    """Return, by title, the inputs on which files are verified: the held-out examples, or else pieces of the data."""
    if data.held_out:
        return {HELD_OUT: {name: data.held_out[name] for name in interface.example}}
    return {f"your data, part {number}": piece for number, piece in enumerate(cut_pieces(data, interface), 1)}


def cut_pieces(data: UserData, interface: Interface) -> list[Tensors]:
    """Return inputs of the example's shape, spread evenly over the data."""
    example, arrays = interface.example, named_as_inputs(data.arrays, interface)
    batch_axes = batch_axes_of(interface)
    pieces = {}
    for name, x in example.items():
        pieces[name] = _cut(arrays[name], x, batch_axes.get(name), data.pieces) if name in arrays else []
        if not pieces[name] or not _fits(pieces[name][0], x):
            wanted = listed(f"{name} {x.shape} {x.dtype}" for name, x in example.items())
            found = listed(f"{name} {array.shape}" for name, array in arrays.items())
            raise InputError(
                f"--data does not fit the model's inputs, {wanted}: it has {found}. "
                "Pass an .npz with an array of that name and shape for each input; the batch may be longer."
            )
    count = min(len(parts) for parts in pieces.values())
    return [{name: pieces[name][at].astype(x.dtype) for name, x in example.items()} for at in range(count)]


def named_as_inputs(arrays: Tensors, interface: Interface) -> Tensors:
    """Return the arrays by the names of the model's inputs. A single one, such as a table, needs no name."""
    if len(arrays) == len(interface.example) == 1:
        (name,), (array,) = interface.example, arrays.values()
        return {name: as_windows(array, interface.example, interface.axes)}
    return arrays


def batch_axes_of(interface: Interface) -> dict[str, int]:
    return dict(interface.axes.get("batch", [(name, 0) for name in interface.example]))


def as_windows(array: np.ndarray, example: Tensors, axes: Axes) -> np.ndarray:
    """Cut the rows of a series into windows, if the model's one input is a batch of those."""
    (x,) = example.values()
    if not (array.ndim == 2 and x.ndim == 3 and "batch" in axes):
        return array
    batch_axis = axes["batch"][0][1]
    time_axis = axes["time"][0][1] if "time" in axes else 1 - batch_axis  # a Keras model often fixes its length
    length = x.shape[time_axis]
    windows = array[: len(array) // length * length].reshape(-1, length, array.shape[1])
    return np.moveaxis(windows, (0, 1), (batch_axis, time_axis))


def _cut(array: np.ndarray, x: np.ndarray, batch_axis: int | None, count: int) -> list[np.ndarray]:
    if batch_axis is None or array.ndim != x.ndim or array.shape[batch_axis] < x.shape[batch_axis]:
        return [array] * count
    size = x.shape[batch_axis]
    starts = np.unique(np.linspace(0, array.shape[batch_axis] - size, count).astype(int))
    return [np.take(array, range(start, start + size), batch_axis) for start in starts]


def _fits(piece: np.ndarray, x: np.ndarray) -> bool:
    return piece.shape == x.shape and np.can_cast(piece.dtype, x.dtype, "same_kind")
