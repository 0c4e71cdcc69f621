"""Does the tuned verdict hold whatever the environment says? Run the default comparison with oneDNN off, and on.

Each result goes to OUT/WORKLOAD-0.json or OUT/WORKLOAD-1.json, and one that is there already is kept.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import harness
from harness.results.records import Result
from harness.results.storage import RESULT_FILE, load_result


def measured(workload: str, onednn: str, out: Path) -> Result:
    file = out / f"{workload}-{onednn}.json"
    if not file.exists():
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = onednn
        with tempfile.TemporaryDirectory() as folder:
            if harness.compare(workload, out=folder).interrupted:
                raise SystemExit("Stopped.")
            shutil.copyfile(Path(folder, RESULT_FILE), file)
    return load_result(file)


def lead_of_torch(result: Result, verdict_name: str) -> float:
    """Return TensorFlow's step time over torch's, in that verdict."""
    verdict = result.verdicts[verdict_name]
    if verdict.ratio is None or verdict.confidence is None:
        raise SystemExit(verdict.summary)
    return verdict.ratio.median if str(verdict.faster).startswith("torch:") else 1 / verdict.ratio.median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=["frae", "landmarks"])
    parser.add_argument("--out", type=Path, default=Path("runs/onednn"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for workload in options.workloads:
        results = [measured(workload, onednn, options.out) for onednn in "01"]
        for name in ("stock", "tuned"):
            off, on = (lead_of_torch(result, name) for result in results)
            print(f"{workload}, {name}: TensorFlow's step over torch's is {off:.2f} with oneDNN off, ", end="")
            print(f"and {on:.2f} with it on. They differ {max(off / on, on / off):.2f} times.", flush=True)


if __name__ == "__main__":
    main()
