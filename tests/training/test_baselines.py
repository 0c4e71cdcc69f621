import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

from harness.data.recordings import STRETCH_FRAMES, Recordings
from harness.data.windows import Windows
from harness.training.baselines import LinearCodec, fit_baselines, largest_pole, stable
from harness.training.codebook import weights_of
from harness.workloads.builtin.frae import search_reference
from tests.gate import tiny_job


def windows_of(values, lengths):
    lengths = np.array(lengths)
    return Windows(np.asarray(values, np.float32), np.cumsum(lengths) - lengths, lengths, 1, 1)


def test_the_baselines_reach_what_theory_gives_for_a_gauss_markov_source():
    """Lloyd-Max with 8 levels leaves 0.0345 of a normal variance. Prediction leaves that share of the innovation."""
    signal = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], np.random.default_rng(0).normal(size=20_000))
    windows = windows_of(signal[:, None] / signal.std(), [2000] * 10)
    fitted = fit_baselines(windows, size=8, history=1, seed=0)
    k_means, predictive = (Recordings.of(windows).code(each.frames, 8).distortion for each in fitted.values())
    assert k_means == pytest.approx(0.0345, rel=0.1)
    assert predictive == pytest.approx(0.0345 * 0.19 / (1 - 0.0345 * 0.81), rel=0.15)


@given(st.integers(1, 4), st.integers(1, 4), st.integers(0, 99))
def test_any_predictor_is_made_stable_and_a_stable_one_is_left_alone(channels, history, seed):
    predictor = stable(np.random.default_rng(seed).normal(0, 2, (history * channels, channels)).astype(np.float32))
    assert largest_pole(predictor) <= 0.995 and stable(predictor) is predictor


@pytest.mark.parametrize("changes", [{"adaptive_gain": True}, {"hidden": ""}])
def test_a_searching_codec_starts_as_its_baseline(tmp_path, changes):
    job = tiny_job(tmp_path, encoder="search", codebook_size=5, channels=2, history=2, **changes)
    generator, x = np.random.default_rng(0), job.first_batch()["x"]
    baseline = LinearCodec(*(generator.normal(0, 0.3, shape).astype(np.float32) for shape in ((4, 2), (5, 2))))
    frames = search_reference.frames(job.settings, weights_of(baseline, job), x)
    for frame, (output, indices) in zip(frames, baseline.frames(x), strict=True):
        np.testing.assert_allclose(frame.output, output, atol=1e-6)
        np.testing.assert_array_equal(frame.indices, indices)


def test_recordings_of_any_lengths_are_each_coded_as_if_alone():
    generator, lengths = np.random.default_rng(0), [9, 1, 40, 12, 33, 8]
    recordings = Recordings.of(windows_of(generator.normal(size=(sum(lengths), 2)), lengths))
    codec = LinearCodec(np.eye(2, dtype=np.float32) / 2, generator.normal(size=(4, 2)).astype(np.float32))
    for series, (_, indices) in zip(recordings.series, recordings.coded(codec.frames, 4), strict=True):
        assert indices.tolist() == [index[0] for _, index in codec.frames(series[None])]


def test_of_much_data_long_stretches_are_sampled_from_all_over():
    recordings = Recordings.of(windows_of(np.arange(10**6)[:, None], [10**6]))
    starts = [series[0, 0] for series in recordings.series]
    assert not recordings.is_whole and {len(series) for series in recordings.series} == {STRETCH_FRAMES}
    assert recordings.frames == 100_000 and np.ptp(starts) > 500_000
