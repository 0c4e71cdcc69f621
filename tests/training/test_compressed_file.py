import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import InputError
from harness.training.codec_files import read_encoding
from harness.training.compressed_file import write_compressed
from harness.training.entropy_coding import compress, decompress
from tests.porting.checkpoints import checkpoint

# Version 1, as it was first written: the indices (i * i) % 7 for i below 200, in series of 50 and 150.
STORED = bytes.fromhex(
    "54574243013d78be7d3ccd5d1a03fda5a6e6c029af07000000c900000000000000cbba830831082506a9c497258f478e9e598e64"
    "856838ba38d893888a0b4b10b402f47eb042d3abf2328129bfe85e3a8bbc9f4a3f0d366bf45c7e7ba20bae4cbd"
)
STORED_INDICES = np.arange(200) ** 2 % 7


@pytest.fixture
def codec(tmp_path):
    return checkpoint(tmp_path, "frae", codebook_size=7)


@given(st.sampled_from([2, 5, 257, 65537]), st.integers(1, 3000), st.floats(0.01, 10), st.integers(0, 99))
def test_symbols_come_back_from_as_many_bytes_as_their_cross_entropy(alphabet, count, evenness, seed):
    generator = np.random.default_rng(seed)
    symbols = generator.choice(alphabet, count, p=generator.dirichlet(np.full(alphabet, evenness)))
    coded, bits = compress(symbols, alphabet)
    np.testing.assert_array_equal(decompress(coded, count, alphabet), symbols)
    assert bits / 8 - 4 <= len(coded) <= 1.002 * bits / 8 + 12


def test_learning_the_frequencies_costs_little_on_a_long_stream():
    shares = np.array([0.5, 0.25, 0.125, 0.125, 0])
    coded, _ = compress(np.random.default_rng(0).choice(5, 200_000, p=shares), 5)
    assert 8 * len(coded) / 200_000 == pytest.approx(1.75, rel=0.005)


@pytest.mark.parametrize("lengths", [[1], [1, 1, 1], [50, 150], [3] * 700])
def test_any_division_into_series_comes_back_within_the_reported_size(codec, lengths):
    offsets = np.cumsum([0, *lengths])
    indices = np.random.default_rng(0).integers(0, 7, offsets[-1])
    bits = write_compressed(Path("file"), indices, offsets, codec)
    encoding = read_encoding(Path("file"))
    assert (encoding.indices.tolist(), encoding.offsets.tolist()) == (indices.tolist(), offsets.tolist())
    assert Path("file").stat().st_size <= bits / 8 + 60 and encoding.is_from(codec)


def test_a_stored_file_still_reads_and_knows_that_another_codec_did_not_write_it(codec):
    Path("stored.twb").write_bytes(STORED)
    encoding = read_encoding(Path("stored.twb"))
    assert (encoding.indices.tolist(), encoding.offsets.tolist()) == (STORED_INDICES.tolist(), [0, 50, 200])
    assert not encoding.is_from(codec)


def test_every_flipped_bit_and_every_cut_is_refused():
    flipped = [STORED[:at] + bytes([STORED[at] ^ 1 << at % 8]) + STORED[at + 1 :] for at in range(len(STORED))]
    for content in (*flipped, *(STORED[:at] for at in range(len(STORED))), STORED + b"\0"):
        Path("bad.twb").write_bytes(content)
        with pytest.raises(InputError, match="damaged"):
            read_encoding(Path("bad.twb"))


@pytest.mark.parametrize(("at", "words"), [(4, "Upgrade twinbench"), (50, "does not decode to what was written")])
def test_a_whole_file_of_another_version_or_another_coder_is_refused(at, words):
    content = STORED[:at] + bytes([STORED[at] ^ 2]) + STORED[at + 1 : -4]
    Path("other.twb").write_bytes(content + struct.pack("<I", zlib.crc32(content)))
    with pytest.raises(InputError, match=words):
        read_encoding(Path("other.twb"))
