"""How much longer do 5,000 small files take to read than the same rows in one file?"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import harness
from harness.scratch import scratch_folder

FILES = 5000
CHANNELS = 6
REPEATS = 5


def write_plain(path: Path, values: np.ndarray) -> None:
    np.savetxt(path, values, "%.4f", delimiter=",")


def write_logged(path: Path, values: np.ndarray) -> None:
    """Write a table as a logger does, with a title, a header and a column of times."""
    rows = [f"2024-01-02 10:00:{at % 60:02}," + ",".join(f"{x:.4f}" for x in row) for at, row in enumerate(values)]
    path.write_text("\n".join([f"Export {path.stem}", "time,a,b,c,d,e,f", *rows]))


def write_parquet(path: Path, values: np.ndarray) -> None:
    pyarrow.parquet.write_table(pa.table(dict(zip("abcdef", values.T, strict=True))), path)


FORMS: dict[str, Callable[[Path, np.ndarray], None]] = {
    "plain.csv": write_plain,
    "logged.csv": write_logged,
    "npy": np.save,
    "parquet": write_parquet,
}


def run_command(path: Path) -> None:
    subprocess.run([sys.executable, "-m", "twinbench", "data", path], check=True, stdout=subprocess.DEVNULL)


def seconds(read: Callable[[Path], object], path: Path) -> float:
    start = time.perf_counter()
    read(path)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[20, 100], help="the rows of each small file")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    options = parser.parse_args()
    for form in options.forms:
        for rows in options.rows:
            values = np.random.default_rng(0).standard_normal((FILES, rows, CHANNELS), np.float32)
            with scratch_folder() as folder:
                one, many = folder / f"all.{form}", folder / "many"
                many.mkdir()
                FORMS[form](one, values.reshape(-1, CHANNELS))
                for number, series in enumerate(values):
                    FORMS[form](many / f"{number}.{form}", series)
                if harness.read_data(one).sha256() != harness.read_data(many).sha256():
                    sys.exit(f"{form}: the small files give other values than the large one.")
                for title, read in (("read_data", harness.read_data), ("twinbench data", run_command)):
                    pairs = [(seconds(read, many), seconds(read, one)) for _ in range(REPEATS)]
                    ratio = statistics.median(slow / quick for slow, quick in pairs)
                    print(f"{form}, {rows} rows each, {title}: {ratio:.2f} times ({pairs[-1][0]:.2f} s)", flush=True)


if __name__ == "__main__":
    main()
