"""The reader of WAV and FLAC files. Whole numbers are scaled to lie from -1 to 1."""

import re
from collections.abc import Iterator
from pathlib import Path

import soundfile

from harness.data import limits
from harness.data.file_source import Source
from harness.data.readers import columns
from harness.data.readers.rows import Findings, Rows, as_floats, refuse_table_options
from harness.data.store import BLOCK_BYTES

# How libsndfile logs that the header promises more samples than the file has.
_CUT_SHORT = re.compile(r"^data : [0-9]+ \(should be", re.MULTILINE)


def read(path: Path, source: Source, findings: Findings) -> Iterator[Rows]:
    """Yield the recording as one series."""
    refuse_table_options(source, path)
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            limits.check_expansion(path.stat().st_size, sound.frames * sound.channels * 2, path)
            findings.sample_rates.add(sound.samplerate)
            if _CUT_SHORT.search(sound.extra_info):
                findings.note(f"{path} is shorter than its header says, and may have been cut off.")
            chosen = columns.select(columns.positional_names(sound.channels), source.columns, path)
            for block in sound.blocks(BLOCK_BYTES // (4 * sound.channels), dtype="float32", always_2d=True):
                yield Rows(str(path), [str(at) for at in chosen], as_floats(block[:, chosen], source, path))
    except soundfile.LibsndfileError as error:
        raise ValueError(error.error_string) from None
