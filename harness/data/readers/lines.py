"""Reading a file's lines of text, whatever its encoding and whether or not it is gzipped."""

import codecs
import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import charset_normalizer

from harness.data import limits
from harness.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_SAMPLE_BYTES = 2**18
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Yield the lines without their ends. If no encoding is given, it is detected.

    Only CR and LF end a line, since Unicode's other line breaks, such as U+0085, occur inside real sentences.
    """
    with _open_unpacked(path) as binary:
        text = io.TextIOWrapper(binary, encoding_of(path, encoding), errors="replace")
        while line := text.readline(limits.MAX_LINE_CHARACTERS + 1):
            if len(line) > limits.MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path} has a line of more than {limits.MAX_LINE_CHARACTERS:,} characters, which is the limit. "
                    "Write one row of the series on each line."
                )
            yield line.lstrip("\ufeff").rstrip("\n\x1a")


def encoding_of(path: Path, given: str | None) -> str:
    """Return the encoding that the user gave, or else the one that the start of the file has."""
    if given:
        return _checked_encoding(given)
    with (gzip.open if _is_gzipped(path) else open)(path, "rb") as binary:
        return _detect_encoding(binary.read(_SAMPLE_BYTES), path)


def _is_gzipped(path: Path) -> bool:
    with open(path, "rb", buffering=0) as file:
        return file.read(2) == _GZIP_MAGIC


def _open_unpacked(path: Path) -> IO[bytes]:
    if not _is_gzipped(path):
        return open(path, "rb")
    # Unpacking alone is fast, so a bomb is refused before any of its lines is parsed.
    with gzip.open(path) as unpacked:
        while unpacked.read(2**24):
            limits.check_expansion(path.stat().st_size, unpacked.tell(), path)
    return cast(IO[bytes], gzip.open(path))


def _checked_encoding(encoding: str) -> str:
    """Return the standard name of the text encoding that the user gave, or raise if there is none."""
    try:
        "".encode(encoding)  # unlike the look-up, this also refuses codecs such as base64
        return codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"Unknown --encoding '{encoding}'. Try utf-8, utf-16 or cp1252.") from None


def _detect_encoding(sample: bytes, path: Path) -> str:
    if len(sample) == _SAMPLE_BYTES and b"\0" not in sample:
        last_line_end = sample.rfind(b"\n")
        if last_line_end >= 0:
            sample = sample[: last_line_end + 1]  # never cut a character in two
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0)
    # The library ranks by how much the text looks like prose, which says nothing of a table.
    match = min(matches, key=lambda match: ("\0" in str(match), match.encoding != "utf_8"), default=None)
    if match is None or "\0" in str(match):
        raise InputError(
            f"{path} is not a text table. Give it the suffix of its real format, or name its encoding with --encoding."
        )
    return match.encoding
