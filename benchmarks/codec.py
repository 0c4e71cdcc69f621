"""Trains codecs with no setting but their size, and measures what comes out of their compressed files.

Each is encoded with torch and decoded with TensorFlow, from the run's last checkpoint, as the folder's commands do.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

import harness
from harness.files import to_json, write_atomically
from harness.model.checkpoint import Checkpoint, load_checkpoint
from harness.scratch import scratch_folder

LONG_WINDOWS = 100


def sources(public: Path, scratch: Path) -> dict[str, tuple[harness.Source, list[int]]]:
    """Return each dataset with the sizes to try. Two are made up: a smooth signal, and noise with no memory."""
    generator, times = np.random.default_rng(0), np.arange(12_000)[:, None]
    waves = np.sin(times * generator.uniform(0.02, 0.1, 4)) + np.sin(times * generator.uniform(0.005, 0.03, 4)) / 2
    np.save(scratch / "smooth.npy", waves + generator.normal(0, 0.005, waves.shape))
    np.save(scratch / "noise.npy", generator.normal(size=(8_000, 4)))
    air = harness.Source(public / "AirQualityUCI.csv", na=["-200"], missing="interpolate")
    return {
        "myo": (harness.Source(public / "myo", columns="0-7"), [16, 64, 256]),
        "daphnet": (harness.Source(public / "daphnet_S06R02E0.csv"), [16, 64, 256]),
        "air-quality": (air, [64]),
        "vowels": (harness.Source(public / "JapaneseVowels_TRAIN.ts"), [64]),
        "smooth": (harness.Source(scratch / "smooth.npy"), [64]),
        "noise": (harness.Source(scratch / "noise.npy"), [64]),
    }


def round_trip(run: Path, model: Checkpoint, series: list[np.ndarray]) -> dict[str, float]:
    """Return the distortion of these series after a trip through the compressed file, and that file's size."""
    scaling = model.preprocessing.scaling
    assert scaling is not None
    with scratch_folder() as folder:
        rows = np.concatenate(series)
        numbers = np.repeat(np.arange(len(series)), [len(each) for each in series])
        names = [f"channel_{name}" if name.isdigit() else name for name in model.preprocessing.columns]
        header = ",".join(["series", *names])
        np.savetxt(folder / "rows.csv", np.column_stack([numbers, rows]), "%.9g", ",", header=header, comments="")
        source = harness.Source(folder / "rows.csv", series_by="series", inherit=False)
        encoded = harness.encode(run, source, framework="torch", out=folder / "coded")
        decoded = harness.decode(run, encoded["compressed_file"], framework="tf", out=folder / "coded")
        restored = np.loadtxt(decoded["file"], delimiter=",", skiprows=1)[:, -rows.shape[1] :]
    return {
        "distortion": float(np.mean(np.square((restored - rows) / scaling.scale))),
        "bytes": encoded["compressed_bytes"],
        "cross_entropy_bytes": encoded["bits_per_frame"]["cross_entropy"] * len(rows) / 8,
    }


def measure(source: harness.Source, size: int, seed: int, run: Path) -> dict[str, Any]:
    started = time.perf_counter()
    settings = {"codebook_size": size} | ({"seed": seed} if seed else {})
    report = harness.train("frae", data=source, settings=settings, out=run)
    seconds = time.perf_counter() - started
    model, codec = load_checkpoint(run), report["codec"]
    assert codec is not None
    held_out = model.workload.examples(model.settings, source, model.preprocessing).validation
    series = [held_out.values[at : at + n] for at, n in zip(held_out.starts, held_out.lengths, strict=True)]
    figures = {
        "size": size,
        "seconds": seconds,
        "best": codec["distortion"],
        "last": round_trip(run, model, series),
        "baselines": {name: each["distortion"] for name, each in codec["baselines"].items()},
    }
    store, window = harness.read_data(source), model.settings.window
    long = store.series(len(store) - 1)[-LONG_WINDOWS * window :]
    if len(long) == LONG_WINDOWS * window:
        whole, cut = (round_trip(run, model, parts) for parts in ([long], np.split(long, LONG_WINDOWS)))
        figures["long_over_windows"] = whole["distortion"] / cut["distortion"]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("public", type=Path, help="a folder with the public files that `sources` names")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="the datasets to run; all by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    rows = []
    with scratch_folder() as scratch:
        for name, (source, sizes) in sources(options.public, scratch).items():
            for size in sizes if name in (options.only or [name]) else ():
                row = {"data": name, **measure(source, size, options.seed, scratch / f"{name}-{size}")}
                rows.append(row)
                last = row["last"]
                shares = ", ".join(
                    f"{last['distortion'] / value:.3f} of {key}" for key, value in row["baselines"].items()
                )
                print(
                    f"{name}, {size}: {last['distortion']:.4g} ({shares}); best {row['best']:.4g}; "
                    f"long over windows {row.get('long_over_windows', np.nan):.3f}; {last['bytes']:,} bytes for "
                    f"{last['cross_entropy_bytes']:,.0f}; {row['seconds']:.0f} s",
                    flush=True,
                )
    if options.out:
        write_atomically(options.out, to_json(rows))


if __name__ == "__main__":
    main()
