"""Bytes to lines of text, gzipped or not, within the limits."""

import codecs
import gzip
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO, cast

import charset_normalizer

from harness.data import limits
from harness.errors import InputError

_SAMPLE_BYTES = 2**18
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]


def read_lines(path: Path, encoding: str | None) -> Iterator[str]:
    """Lines without their ends. Only CR and LF end a line: U+0085 and its kin occur inside real sentences."""
    with _open(path) as binary:
        encoding = _known(encoding) if encoding else _detected(binary.read(_SAMPLE_BYTES), path)
        binary.seek(0)
        text = io.TextIOWrapper(binary, encoding, errors="replace")
        while line := text.readline(limits.MAX_LINE_CHARACTERS + 1):
            if len(line) > limits.MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path} has a line of more than {limits.MAX_LINE_CHARACTERS:,} characters, which is the limit. "
                    "Write one row of the series on each line."
                )
            yield line.lstrip("\ufeff").rstrip("\n\x1a")


def _open(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return path.open("rb")
    # Unpacking alone is fast, so a bomb is refused before any of its lines is parsed.
    with gzip.open(path) as unpacked:
        while unpacked.read(2**24):
            limits.check_expansion(path.stat().st_size, unpacked.tell(), path)
    return cast(IO[bytes], gzip.open(path))


def _known(encoding: str) -> str:
    try:
        "".encode(encoding)
        return codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"Unknown --encoding '{encoding}'. Try utf-8, utf-16 or cp1252.") from None


def _detected(sample: bytes, path: Path) -> str:
    if len(sample) == _SAMPLE_BYTES and b"\0" not in sample:
        sample = sample[: sample.rfind(b"\n") + 1] or sample  # never cut a character in two
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0).best()
    if match is None or "\0" in str(match):
        raise InputError(
            f"{path} is not a text table. Give it the suffix of its real format, or name its encoding with --encoding."
        )
    return match.encoding
