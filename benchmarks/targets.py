"""The comparisons behind the published ratios of pipelines. Each is one run, whose result goes to OUT/CASE.json."""

import argparse
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import harness
from harness.results.records import Result
from harness.results.statistics import interval
from harness.results.views.compare import print_comparison


@dataclass(frozen=True)
class Case:
    workload: str
    settings: dict[str, Any]
    ratios: list[tuple[str, str]]
    """Pairs of an arm and its baseline."""


def variants(base: str, *changes: str) -> list[tuple[str, str]]:
    return [(f"{arm}{change}", f"{arm}{base}") for arm in ("tf:graph", "torch:eager") for change in changes]


CASES = {
    "windows": Case(
        "windows",
        {},
        [("tf:gather", "tf:materialised"), ("tf:gather", "tf:per-item"), ("torch:gather", "torch:per-item")],
    ),
    "windows-in-order": Case("windows", {"shuffle": "never"}, [("tf:gather", "tf:timeseries")]),
    "lstm-ae-pipelines": Case("lstm-ae", {}, variants("@pipeline=materialised", "", "@pipeline=per-item")),
}


def print_ratios(case: Case, result: Result) -> None:
    samples = {arm.id: arm.samples for arm in result.arms}
    for arm, baseline in case.ratios:
        if samples[arm] and samples[baseline]:
            ratio = interval(
                [base.step_s / own.step_s for own, base in zip(samples[arm], samples[baseline], strict=True)]
            )
            print(f"Throughput of {arm} over {baseline}: {ratio.median:.3g} ({ratio.low:.3g} to {ratio.high:.3g})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--myo", type=Path, help="a folder of Myo recordings; synthetic data stands in without one")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    options = parser.parse_args()
    case = CASES[options.case]
    data = harness.Source(options.myo, columns="0-7") if options.myo else None
    arms = list(dict.fromkeys(arm for pair in case.ratios for arm in pair))
    with tempfile.TemporaryDirectory() as folder:
        result = harness.compare(case.workload, data=data, settings=case.settings, arms=arms, out=folder)
        if result.interrupted:
            raise SystemExit("Stopped.")
        options.out.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(Path(folder, "result.json"), options.out / f"{options.case}.json")
    print_comparison(result)
    print_ratios(case, result)


if __name__ == "__main__":
    main()
