"""Limits on the size of inputs. A larger input is refused before it can exhaust memory or disk."""

from harness.errors import InputError

MAX_CHANNELS = 20_000
MAX_LINE_CHARACTERS = 4_000_000
CHUNK_FRAMES = 1000
"""How many frames the codec holds at once, unless told otherwise."""
MAX_WINDOW = 1_000_000
MAX_EXPANSION = 200
"""A compressed file may unpack to this many times its size, or to `EXPANSION_ALWAYS_ALLOWED` bytes if that is more."""
EXPANSION_ALWAYS_ALLOWED = 64 * 2**20
MAX_WORKBOOK_BYTES = 2**30


def check_channels(count: int, name: object) -> None:
    """Raise if the file called `name` has too many columns."""
    if count > MAX_CHANNELS:
        raise InputError(
            f"{name} has {count:,} columns; the limit is {MAX_CHANNELS:,}. "
            "Rows must be time and columns channels. For an array that lies the other way, "
            "pass --layout channels-first or --layout rows."
        )


def check_expansion(packed_bytes: int, unpacked_bytes: int, name: object) -> None:
    """Raise if the file called `name` unpacks to far more than its size, as a decompression bomb does."""
    if unpacked_bytes > max(EXPANSION_ALWAYS_ALLOWED, MAX_EXPANSION * packed_bytes):
        raise InputError(
            f"{name} expands to more than {MAX_EXPANSION} times its size, which is the limit for compressed files. "
            "If it is real data, save it uncompressed."
        )
