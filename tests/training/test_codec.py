import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.data.recordings import CodecTotals
from harness.model.checkpoint import load_checkpoint
from harness.training.codec_figures import codec_figures

SIGNAL = 50 + 9 * np.sin(np.arange(1200)[:, None] * [0.3, 0.41])


@pytest.fixture(scope="module")
def codecs(tmp_path_factory):
    """A folder with the data and codecs of 4 and 32 vectors, and the report of both."""
    folder = tmp_path_factory.mktemp("codecs")
    np.savetxt(folder / "data.csv", SIGNAL, delimiter=",", header="=left,right", comments="")
    return folder, harness.train(
        "frae", data=folder / "data.csv", settings={"codebook_size": "32,4"}, epochs=4, out=folder
    )


def test_with_no_setting_but_its_size_it_beats_both_baselines(codecs):
    folder, report = codecs
    small, large = (size["codec"] for size in report["rate_distortion"]["sizes"])
    assert (small["bits_per_frame"]["fixed"], large["bits_per_frame"]["fixed"]) == (2, 5)
    assert large["distortion"] < small["distortion"] / 3
    for codec in (small, large):
        k_means, predictive = (codec["baselines"][name]["distortion"] for name in ("k-means", "linear prediction"))
        assert codec["beats_baselines"] and codec["distortion"] < min(k_means, predictive)
        assert codec["loss_when_fitted"] == pytest.approx(min(k_means, predictive), rel=1e-3)
    assert large["distortion"] == report["best_loss"]
    assert large["measured_on"] == {"held_out": True, "whole": True, "recordings": 1, "frames": 240}
    assert "beats both baselines at every size" in report._repr_html_()
    assert (folder / "rate-distortion.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads((folder / "rate-distortion.json").read_text())["sizes"][0]["codec"] == small


def test_the_reported_distortion_is_that_of_the_held_out_rows_through_encode(codecs):
    folder, report = codecs
    np.save("held-out.npy", SIGNAL[960:])
    encoded = harness.encode(folder / "32/best.safetensors", "held-out.npy")
    assert encoded["distortion"] == pytest.approx(report["codec"]["distortion"], rel=0.05) and not encoded["warnings"]


def test_an_encoder_network_gets_its_codebook_half_way_and_is_told_that_it_loses(twinbench, codecs):
    network = "train frae --window 10 --stride 10 --set steps_per_epoch=2 --set latent=3 --data"
    data = codecs[0] / "data.csv"
    ran = twinbench(network, data, "--set", "codebook_size=16", "--epochs", "2", "--arm", "torch:eager", "--out", "new")
    assert "The codec loses to" in ran.out and not load_checkpoint("new").searches
    twinbench(network, data, "--epochs", "1", "--arm", "torch:eager", "--out", "plain")
    resumed = twinbench("train --resume plain --set codebook_size=16 --arm tf:graph --epochs 2 --json").json["codec"]
    new = json.loads(Path("new/history.json").read_text())["codec"]
    assert resumed["after_epoch"] == new["after_epoch"] == 1 and not resumed["beats_baselines"]
    assert resumed["distortion"] == pytest.approx(new["distortion"], rel=1e-3)


def test_indices_alone_rebuild_the_series_in_either_framework_and_frame_by_frame(twinbench, codecs):
    folder, _ = codecs
    shutil.copytree(folder / "32", "codec")
    for number, rows in enumerate((SIGNAL[:70], SIGNAL[100:130])):
        np.savetxt(f"{number}.csv", rows[:, ::-1], delimiter=",", header="RIGHT,=left", comments="")
    report = twinbench("encode codec --data [01].csv --out whole --json").json
    twinbench("encode codec [01].csv --framework tf --chunk 1 --out single")
    np.testing.assert_array_equal(np.load("whole/indices.npz")["indices"], np.load("single/indices.npz")["indices"])
    twinbench("decode codec whole --framework tf --out whole")
    twinbench("decode codec single/compressed.twb --chunk 1 --out single")
    whole, single = (
        harness.read_data(harness.Source(f"{name}/decoded.csv", series_by="series")) for name in ("whole", "single")
    )
    assert (whole.lengths.tolist(), whole.columns) == ([70, 30], ["'=left", "right"])
    np.testing.assert_allclose(whole.values, single.values, rtol=1e-5)
    error = (whole.values - np.concatenate([SIGNAL[:70], SIGNAL[100:130]])) / load_checkpoint(
        "codec"
    ).preprocessing.scaling.scale
    assert np.mean(error**2) == pytest.approx(report["distortion"], rel=1e-3) and report["distortion"] < 0.2


def test_a_long_recording_decodes_alike_in_the_other_framework_from_a_file_of_the_reported_size(codecs):
    signal = 50 + 9 * np.sin(np.arange(4000)[:, None] * [0.3, 0.41])
    np.save("long.npy", signal)
    codec = codecs[0] / "32"
    report = harness.encode(codec, "long.npy", framework="torch", out="coded")
    ideal = report["bits_per_frame"]["cross_entropy"] * 4000 / 8
    assert ideal < report["compressed_bytes"] == Path("coded/compressed.twb").stat().st_size < ideal + 60
    Path("coded/indices.npz").unlink()
    decoded = harness.read_data(harness.decode(codec, "coded", framework="tf")["file"]).values
    error = (decoded - signal) / load_checkpoint(codec).preprocessing.scaling.scale
    assert np.mean(error**2) == pytest.approx(report["distortion"], rel=1e-3)
    assert report["distortion"] <= 1.05 * codecs[1]["validation_losses"][-1]


def test_the_ported_halves_give_the_indices_and_values_of_encode_and_decode(codecs):
    codec = codecs[0] / "32"
    np.save("rows.npy", SIGNAL[:100])
    indices = np.load(harness.encode(codec, "rows.npy", out="coded")["file"])["indices"]
    values = harness.read_data(harness.decode(codec, "coded")["file"]).values
    example = harness.port(codec, to="tflite", out="ported")["python"]
    loop = example.replace("np.zeros((100, 2), np.float32)", "rows") + "    seen.append((index[0], output))\n"
    names = {"rows": SIGNAL[:100].astype(np.float32), "seen": []}
    exec(loop, names)
    assert "ported/encoder.tflite" in example and "ported/decoder.tflite" in example
    assert [index for index, _ in names["seen"]] == indices.tolist()
    np.testing.assert_allclose([output for _, output in names["seen"]], values, rtol=1e-5)


def test_what_was_encoded_still_decodes_after_the_run_has_gone_on_in_place(twinbench, codecs):
    shutil.copytree(codecs[0] / "32", "codec")
    np.save("rows.npy", SIGNAL[:50])
    twinbench("encode codec rows.npy --out coded")
    before = Path(harness.decode("codec", "coded")["file"]).read_text()
    report = twinbench("train --resume codec --epochs 5 --arm torch:fused --json").json
    assert report["chosen"] == {"schedule_steps": 150} and report["arm"] == "torch:eager"
    for file in ("compressed.twb", "indices.npz"):
        decoded = harness.decode("codec", f"coded/{file}")
        assert Path(decoded["file"]).read_text() == before and "encoded with codec/" in decoded["notes"][0]


def test_each_command_that_takes_a_worse_last_checkpoint_names_the_best(twinbench, codecs):
    shutil.copytree(codecs[0] / "4", "my codec")
    np.save("rows.npy", SIGNAL[:50])
    resume = {"resume": "my codec", "settings": {"learning_rate": 3, "schedule": "constant"}}
    spoilt = harness.train(epochs=5, **resume)
    assert spoilt["validation_losses"][0] > 2 * spoilt["best_loss"] and spoilt["continue_with"] is None
    for sentences in (
        spoilt["warnings"],
        harness.encode("my codec", "rows.npy")["warnings"],
        harness.port("my codec", to="torch")["notes"],
        harness.train(epochs=5, out="other", **resume)["warnings"],
    ):
        assert any("name my codec/best.safetensors" in sentence for sentence in sentences)
    assert "best.safetensors" not in twinbench("encode", "my codec/best.safetensors", "rows.npy").out


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (SIGNAL[:200] + np.array([0, 100]), "standard deviations from the training mean, in column right"),
        (np.random.default_rng(0).normal(50, 6, (200, 2)), "in training"),
        (50 + (SIGNAL[:200] - 50) / 1000, "varies so little"),
    ],
)
def test_data_far_from_the_training_data_gets_a_warning(codecs, rows, words):
    np.save("rows.npy", rows)
    (warning,) = harness.encode(codecs[0] / "32/best.safetensors", "rows.npy")["warnings"]
    assert words in warning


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
        ("decode codec cut.twb", "damaged or cut short"),
        ("train frae --set codebook_size=1,024", "without a comma"),
        ("train frae --set codebook_size=4,x", "whole number"),
        ("train frae --set encoder=search", "needs a codebook"),
        ("train frae --data wide.npy --set codebook_size=64", "cannot be fitted on"),
        ("encode . wide.npy", "Name one of its runs: codec"),
    ],
)
def test_bad_requests_are_refused(twinbench, codecs, arguments, words):
    shutil.copytree(codecs[0] / "32", "codec")
    np.save("wide.npy", np.ones((9, 3)))
    np.save("outside.npy", [0, 32])
    np.savez("other.npz", format=1, indices=[0], offsets=[0, 1], model="0" * 64)
    Path("decoded.csv").touch()
    Path("cut.twb").write_bytes(b"TWB")
    ran = twinbench(arguments)
    assert ran.status == 2 and words in ran.err
