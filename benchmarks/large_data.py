"""Train on a data set twice as large as the memory that each process may own. Linux only.

The cap is RLIMIT_DATA, which counts private memory and not mapped files. It needs three times --gigabytes of disk.
"""

import argparse
import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from harness.data.store import blocks
from harness.scratch import cache_folder

CHANNELS = 8


def write_data(path: Path, rows: int) -> None:
    """Write an `.npy` file of sine waves, a block at a time."""
    values = np.lib.format.open_memmap(path, "w+", np.float32, (rows, CHANNELS))
    generator = np.random.default_rng(0)
    for block in blocks(values):
        frequencies = generator.uniform(0.05, 0.3, CHANNELS).astype(np.float32)
        block[:] = np.sin(np.arange(len(block), dtype=np.float32)[:, None] * frequencies)
    values.flush()


def private_bytes(process: psutil.Process) -> int:
    """Return the resident memory of the process and its descendants, without mapped files."""
    uses = [each.memory_info() for each in (process, *process.children(recursive=True))]
    return sum(use.rss - use.shared for use in uses)


def train(arm: str, folder: Path, cap: int) -> tuple[dict[str, float], int]:
    """Train with each process capped at `cap` bytes. Return the report, and the peak private memory of all together."""
    command = [sys.executable, "-m", "harness", "train", "frae", "--arm", arm, "--data", str(folder / "data.npy")]
    command += ["--window", "100", "--stride", "1", "--epochs", "2", "--out", str(folder / arm), "--json"]
    command += ["--set", "steps_per_epoch=40", "--set", "validation=0.00001"]
    with (folder / "report.json").open("w") as report:
        process = psutil.Popen(
            command,
            stdout=report,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "TWINBENCH_CACHE": str(folder / "cache")},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)),
        )
    peak = 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, private_bytes(process))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"{arm} failed with status {process.returncode}: {' '.join(command)}")
    return json.loads((folder / "report.json").read_text()), peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--cap-gigabytes", type=float, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=cache_folder()) as folder:
        write_data(Path(folder, "data.npy"), int(options.gigabytes * 1e9) // (4 * CHANNELS))
        for arm in ("torch:eager", "tf:graph"):
            report, peak = train(arm, Path(folder), int(options.cap_gigabytes * 1e9))
            print(
                f"{arm}: {options.gigabytes:g} GB of data, losses {report['losses']}, at most {peak / 1e6:.0f} MB owned"
            )


if __name__ == "__main__":
    main()
