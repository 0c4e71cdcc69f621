"""The codec's two files: the indices that `encode` writes, and the table that `decode` writes."""

import csv
import io
import zipfile
import zlib
from pathlib import Path

import numpy as np

from harness.data.store import SeriesStore, blocks
from harness.errors import InputError
from harness.files import replacing, spreadsheet_text, write_atomically
from harness.model.checkpoint import Checkpoint
from harness.results.records import FORMAT

INDICES_FILE = "indices.npz"
DECODED_FILE = "decoded.csv"


def write_indices(path: Path, indices: np.ndarray, store: SeriesStore, model: Checkpoint) -> None:
    archive = io.BytesIO()
    np.savez_compressed(
        archive,
        format=FORMAT,
        indices=indices.astype(np.min_scalar_type(model.settings.codebook_size - 1)),
        offsets=store.offsets,
        names=store.names,
        model=model.weights_sha256(),
    )
    write_atomically(path, archive.getvalue())


def read_indices(path: Path, model: Checkpoint) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and the offsets of their series, from what `encode` wrote or a plain .npy of one series."""
    try:
        indices, offsets = _read_arrays(path, model)
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is missing, damaged or holds no indices. Name the {INDICES_FILE} from 'twinbench encode'."
        ) from None
    size = model.settings.codebook_size
    are_whole = indices.ndim == 1 and indices.dtype.kind in "iu" and len(indices) > 0
    if not (are_whole and _are_offsets(offsets, indices.size) and indices.min() >= 0 and indices.max() < size):
        raise InputError(f"{path} must hold one whole number from 0 to {size - 1} for each frame, along one axis.")
    return indices, offsets


def _read_arrays(path: Path, model: Checkpoint) -> tuple[np.ndarray, np.ndarray]:
    stored = np.load(path)
    if isinstance(stored, np.ndarray):
        return stored, np.array([0, stored.size])
    with stored:
        indices, offsets = stored["indices"], stored["offsets"]
        if int(stored["format"]) != FORMAT:
            raise InputError(
                f"{path} has format {stored['format']}, and this twinbench reads {FORMAT}. Upgrade twinbench."
            )
        if str(stored["model"]) != model.weights_sha256():
            raise InputError(f"{path} was encoded with other weights. Decode it with the checkpoint that encoded it.")
    return indices, offsets


def _are_offsets(offsets: np.ndarray, frames: int) -> bool:
    if offsets.ndim != 1 or len(offsets) < 2:
        return False
    return bool(offsets[0] == 0 and offsets[-1] == frames and (np.diff(offsets) > 0).all())


def write_table(path: Path, values: np.ndarray, offsets: np.ndarray, model: Checkpoint) -> None:
    """Write standardised rows as CSV in their own units. With several series, a first column numbers them."""
    scaling = model.preprocessing.scaling
    assert scaling is not None
    names = [f"channel_{name}" if name.isdigit() else spreadsheet_text(name) for name in model.preprocessing.columns]
    row_format = ",".join(["%.9g"] * len(names))
    is_numbered = len(offsets) > 2
    with replacing(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerow(["series", *names] if is_numbered else names)
        for number in range(len(offsets) - 1):
            for block in blocks(values[offsets[number] : offsets[number + 1]]):
                np.savetxt(file, scaling.invert(block), f"{number},{row_format}" if is_numbered else row_format)
