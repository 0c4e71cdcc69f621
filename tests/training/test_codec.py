import shutil
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.model.checkpoint import load_checkpoint
from harness.training.codebook import codec_figures
from harness.training.codec_tasks import CodecTotals

SIGNAL = 50 + 9 * np.sin(np.arange(1200)[:, None] * [0.3, 0.41])


@pytest.fixture(scope="module")
def codecs(tmp_path_factory):
    """A folder with the data and a codec of 32 vectors, and that codec's report."""
    folder = tmp_path_factory.mktemp("codecs")
    np.savetxt(folder / "data.csv", SIGNAL, delimiter=",", header="=left,right", comments="")
    settings = {"window": 10, "batch_size": 8, "learning_rate": 0.005, "latent": 3, "codebook_size": 32}
    return folder, harness.train("frae", data=folder / "data.csv", settings=settings, epochs=12, out=folder / "32")


def test_a_larger_codebook_costs_more_bits_and_distorts_less(twinbench, codecs):
    folder, large = codecs
    plain = "train frae --window 10 --batch-size 8 --set learning_rate=0.005 --set latent=3 --epochs 6 --out 3 --data"
    twinbench(plain, folder / "data.csv")
    small = twinbench("train --resume 3 --set codebook_size=3 --arm tf:graph --epochs 12 --json").json["codec"]
    assert (small["bits_per_frame"]["fixed"], large["codec"]["bits_per_frame"]["fixed"]) == (2, 5)
    assert 0 < small["bits_per_frame"]["entropy"] <= np.log2(3) < large["codec"]["bits_per_frame"]["entropy"] <= 5
    assert large["codec"]["distortion"] == pytest.approx(large["best_loss"], rel=1e-4)
    assert large["codec"]["distortion"] < small["distortion"] / 3
    assert large["validation_losses"][-1] < large["codec"]["loss_when_fitted"]
    assert small["after_epoch"] == large["codec"]["after_epoch"] == 6 and len(large["losses"]) == 12


def test_indices_alone_rebuild_the_series_in_either_framework_and_frame_by_frame(twinbench, codecs):
    folder, _ = codecs
    shutil.copytree(folder / "32", "codec")
    for number, rows in enumerate((SIGNAL[:70], SIGNAL[100:130])):
        np.savetxt(f"{number}.csv", rows[:, ::-1], delimiter=",", header="RIGHT,=left", comments="")
    report = twinbench("encode codec --data [01].csv --out whole --json").json
    twinbench("encode codec [01].csv --framework tf --chunk 1 --out single")
    np.testing.assert_array_equal(np.load("whole/indices.npz")["indices"], np.load("single/indices.npz")["indices"])
    twinbench("decode codec whole --framework tf --out whole")
    twinbench("decode codec single/indices.npz --chunk 1 --out single")
    whole, single = (
        harness.read_data(harness.Source(f"{name}/decoded.csv", series_by="series")) for name in ("whole", "single")
    )
    assert (whole.lengths.tolist(), whole.columns) == ([70, 30], ["'=left", "right"])
    np.testing.assert_allclose(whole.values, single.values, rtol=1e-5)
    error = (whole.values - np.concatenate([SIGNAL[:70], SIGNAL[100:130]])) / load_checkpoint(
        "codec"
    ).preprocessing.scaling.scale
    assert np.mean(error**2) == pytest.approx(report["distortion"], rel=1e-3) and report["distortion"] < 0.2


def test_entropy_counts_the_vectors_as_they_are_used():
    totals = CodecTotals([2, 1, 1, 0, 0], 1, 100, 4)
    assert codec_figures(totals)["bits_per_frame"] == {"fixed": 3, "entropy": 1.5}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("encode codec wide.npy", "takes the 2 columns"),
        ("encode codec", "--data"),
        ("encode codec wide.npy --framework jax", "tf, torch"),
        ("decode codec other.npz", "other weights"),
        ("decode codec outside.npy", "from 0 to 31"),
        ("decode codec wide.npy", "one whole number"),
        ("decode codec codec/history.json", "holds no indices"),
        ("decode codec outside.npy --out .", "--overwrite"),
        ("train --resume codec --set codebook_size=8", "already has a codebook"),
    ],
)
def test_bad_requests_are_refused(twinbench, codecs, arguments, words):
    shutil.copytree(codecs[0] / "32", "codec")
    np.save("wide.npy", np.ones((9, 3)))
    np.save("outside.npy", [0, 32])
    np.savez("other.npz", format=1, indices=[0], offsets=[0, 1], model="0" * 64)
    Path("decoded.csv").touch()
    ran = twinbench(arguments)
    assert ran.status == 2 and words in ran.err
