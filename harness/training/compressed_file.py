"""The one compressed file that `encode` writes. docs/formats.md has its layout."""

import hashlib
import json
import struct
import zlib
from pathlib import Path

import numpy as np

from harness.errors import InputError
from harness.files import write_atomically
from harness.model.checkpoint import Checkpoint
from harness.training.entropy_coding import compress, decompress

COMPRESSED_FILE = "compressed.twb"
MAGIC, VERSION = b"TWBC", 1

_HEADER = struct.Struct("<4sB16sIQI")
"""The magic, the version, the codec's identity and size, the number of symbols, and their CRC-32."""
_CHECKSUM = struct.Struct("<I")


def identity_of(model: Checkpoint) -> bytes:
    """Return a hash of the weights and the scaling, which together decide what an index stands for."""
    scaling = model.preprocessing.scaling
    assert scaling is not None
    return hashlib.sha256(json.dumps([model.weights_sha256(), scaling.mean, scaling.scale]).encode()).digest()[:16]


def write_compressed(path: Path, indices: np.ndarray, offsets: np.ndarray, model: Checkpoint) -> float:
    """Write the file, and return the cross-entropy of its content in bits. A further symbol parts the series."""
    size = model.settings.codebook_size
    symbols = np.insert(indices.astype(np.int32), offsets[1:-1], size)
    coded, bits = compress(symbols, size + 1)
    content = _HEADER.pack(MAGIC, VERSION, identity_of(model), size, len(symbols), _crc(symbols)) + coded
    write_atomically(path, content + _CHECKSUM.pack(zlib.crc32(content)))
    return bits


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC or path.suffix == Path(COMPRESSED_FILE).suffix


def read_compressed(path: Path) -> tuple[np.ndarray, np.ndarray, bytes]:
    """Return the indices, the offsets of their series, and the identity of the codec that wrote them."""
    whole = path.read_bytes()
    content, checksum = whole[: -_CHECKSUM.size], whole[-_CHECKSUM.size :]
    if len(content) < _HEADER.size or checksum != _CHECKSUM.pack(zlib.crc32(content)):
        raise InputError(f"{path} is damaged or cut short: its checksum is wrong. Copy it again, or encode it again.")
    _, version, identity, size, count, crc = _HEADER.unpack_from(content)
    if version != VERSION:
        raise InputError(f"{path} has version {version}, and this twinbench reads {VERSION}. Upgrade twinbench.")
    symbols = decompress(content[_HEADER.size :], count, size + 1)
    if _crc(symbols) != crc:
        raise InputError(f"{path} does not decode to what was written. Use the version of constriction that wrote it.")
    ends = np.flatnonzero(symbols == size)
    offsets = np.array([0, *(ends - np.arange(len(ends))), len(symbols) - len(ends)])
    return symbols[symbols != size], offsets, identity


def _crc(symbols: np.ndarray) -> int:
    return zlib.crc32(symbols.astype("<i4").tobytes())
