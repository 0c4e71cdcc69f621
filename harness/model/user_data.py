"""A user's own data as inputs of a user's own model."""

import zipfile
from pathlib import Path

import numpy as np

from harness.data.file_source import Source
from harness.errors import InputError, listed
from harness.model.inputs import Axes, size_of
from harness.workloads.description import Tensors
from harness.workloads.series import complete_series

_PARTS = 32


def stage_data(source: Source, path: Path) -> None:
    """In the parent, which has the readers: an .npy or .npz as it is, or else the rows of a table."""
    files = source.files()[0]
    if len(files) > 1 or files[0].suffix not in (".npy", ".npz") or source.columns:
        np.savez(path, np.asarray(complete_series(source, None).values[:1_000_000]))
        return
    try:
        stored = np.load(files[0])
        np.savez(path, **({"arr_0": stored} if isinstance(stored, np.ndarray) else stored))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(
            f"{files[0]} is damaged, or holds pickled objects. Save plain arrays with numpy.savez."
        ) from None


def given_inputs(path: Path, example: Tensors, axes: Axes) -> list[Tensors]:
    """Pieces of the example's shape, spread over the data."""
    arrays = dict(np.load(path))
    if len(arrays) == len(example) == 1:
        (name, x), (array,) = next(iter(example.items())), arrays.values()
        if array.ndim == x.ndim - 1 == 2 and "time" in axes and "batch" in axes:  # rows of a series
            length = size_of(example, axes["time"])
            windows = array[: len(array) // length * length].reshape(-1, length, array.shape[1])
            array = np.moveaxis(windows, (0, 1), (axes["batch"][0][1], axes["time"][0][1]))
        arrays = {name: array}
    along = dict(axes.get("batch", [(name, 0) for name in example]))
    pieces: dict[str, list[np.ndarray]] = {}
    for name, x in example.items():
        array, axis = arrays.get(name), along.get(name)
        if array is not None and axis is not None and array.ndim == x.ndim and array.shape[axis] >= x.shape[axis]:
            last = array.shape[axis] - x.shape[axis]
            starts = np.unique(np.linspace(0, last, _PARTS).astype(int))
            pieces[name] = [np.take(array, range(start, start + x.shape[axis]), axis) for start in starts]
        else:
            pieces[name] = [] if array is None else [array] * _PARTS
        if (
            not pieces[name]
            or pieces[name][0].shape != x.shape
            or not np.can_cast(pieces[name][0].dtype, x.dtype, "same_kind")
        ):
            wanted = listed(f"{name} {x.shape} {x.dtype}" for name, x in example.items())
            raise InputError(
                f"--data does not fit the model's inputs, {wanted}: "
                f"it has {listed(f'{key} {each.shape}' for key, each in arrays.items())}. "
                "Pass an .npz with an array of that name and shape for each input; the batch may be longer."
            )
    return [
        {name: part.astype(example[name].dtype) for name, part in zip(pieces, parts, strict=True)}
        for parts in zip(*pieces.values(), strict=False)
    ]
