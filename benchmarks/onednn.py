"""Does the tuned verdict hold whatever the environment says? Run each comparison with oneDNN off, and on.

Each result goes to OUT/CASE-0.json or OUT/CASE-1.json, and one that is there already is kept.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import harness
from harness.results.records import Result
from harness.results.storage import RESULT_FILE, load_result

# The arguments of `compare`. A case that names its arms has no search.
CASES: dict[str, dict[str, Any]] = {
    "frae": {"workload": "frae"},
    "landmarks": {"workload": "landmarks"},
    "lstm-ae": {"workload": "lstm-ae"},
    "siamese": {"workload": "siamese"},
    "ctc": {"workload": "landmarks", "settings": {"loss": "ctc", "sequences": 320}, "arms": "tf:graph,torch:eager"},
}


def measured(case: str, onednn: str, out: Path) -> Result:
    file = out / f"{case}-{onednn}.json"
    if not file.exists():
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = onednn
        with tempfile.TemporaryDirectory() as folder:
            if harness.compare(**CASES[case], out=folder).interrupted:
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
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--out", type=Path, default=Path("runs/onednn"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    for case in options.cases:
        results = [measured(case, onednn, options.out) for onednn in "01"]
        verdict_names = ("stock", "tuned") if results[0].tuning else ("stock",)
        for name in verdict_names:
            off, on = (lead_of_torch(result, name) for result in results)
            print(f"{case}, {name}: TensorFlow's step over torch's is {off:.2f} with oneDNN off, ", end="")
            print(f"and {on:.2f} with it on. They differ {max(off / on, on / off):.2f} times.", flush=True)


if __name__ == "__main__":
    main()
