"""The codec's plain files, the indices and the decoded table, and reading whichever file `decode` is given."""

import csv
import io
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.data.store import SeriesStore, blocks
from harness.errors import InputError
from harness.files import replacing, spreadsheet_text, write_atomically
from harness.model.checkpoint import Checkpoint
from harness.results.records import FORMAT
from harness.training.compressed_file import COMPRESSED_FILE, identity_of, is_compressed, read_compressed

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


class Encoding(NamedTuple):
    indices: np.ndarray
    offsets: np.ndarray
    """Where each series starts, and where the last one ends."""
    is_from: Callable[[Checkpoint], bool]
    """Whether this codec wrote it. A plain .npy file does not say, so any may have."""


def encoded_file(path: Path) -> Path:
    """Return the file itself, or the one to read in a folder that `encode` wrote."""
    if not path.is_dir():
        return path
    has_only_compressed = (path / COMPRESSED_FILE).exists() and not (path / INDICES_FILE).exists()
    return path / (COMPRESSED_FILE if has_only_compressed else INDICES_FILE)


def read_encoding(path: Path) -> Encoding:
    """Read a file that `encode` wrote, or a plain .npy of one series' indices."""
    try:
        if not is_compressed(path):
            return _read_arrays(path)
        indices, offsets, identity = read_compressed(path)
    except (OSError, ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is missing, damaged or holds no indices. "
            f"Name the {COMPRESSED_FILE} or the {INDICES_FILE} from 'twinbench encode'."
        ) from None
    return Encoding(indices, offsets, lambda model: identity_of(model) == identity)


def check_indices(encoding: Encoding, size: int, path: Path) -> None:
    indices = encoding.indices
    are_whole = indices.ndim == 1 and indices.dtype.kind in "iu" and len(indices) > 0
    is_divided = _are_offsets(encoding.offsets, indices.size)
    if not (are_whole and is_divided and indices.min() >= 0 and indices.max() < size):
        raise InputError(f"{path} must hold one whole number from 0 to {size - 1} for each frame, along one axis.")


def _read_arrays(path: Path) -> Encoding:
    stored = np.load(path)
    if isinstance(stored, np.ndarray):
        return Encoding(stored, np.array([0, stored.size]), lambda model: True)
    with stored:
        indices, offsets = stored["indices"], stored["offsets"]
        if int(stored["format"]) != FORMAT:
            raise InputError(
                f"{path} has format {stored['format']}, and this twinbench reads {FORMAT}. Upgrade twinbench."
            )
        weights = str(stored["model"])
    return Encoding(indices, offsets, lambda model: model.weights_sha256() == weights)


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
