"""Check every GPU arm that the installed frameworks allow: first its parity, and then the suite results/gpu.toml.

The work comes in parts of under 8 minutes, each with its own result in --out. Parts that have succeeded are skipped, so
the check can be stopped and continued.
"""

import argparse
import dataclasses
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import harness
from harness.comparing.compare import run_request
from harness.comparing.request import Request
from harness.errors import TwinbenchError
from harness.progress import silent
from harness.results.documents import InfoDocument
from harness.results.records import Result
from harness.results.statistics import interval, paired_ratios
from harness.results.statuses import ArmStatus
from harness.results.storage import RESULT_FILE, load_result
from harness.results.views.compare import print_comparison
from harness.sweeping.grid import grid_of
from harness.sweeping.suite import read_tables

SUITE = Path(__file__).resolve().parents[1] / "results/gpu.toml"
# The rounds end by themselves within the budget. The alarm is for a part whose parity or first round is slow.
ROUNDS_S, ALARM_S = 270, 460
TARGETS = {"torch:cudagraph": 6, "torch:fused": 300}
"""How many times as fast as torch:eager these should be, on the FRAE at batch 256 and 3,000 frames."""
_PARITY_SETTINGS: dict[str, list[dict[str, str]]] = {
    "landmarks": [{}, {"loss": "ctc"}],
    "windows": [{"shuffle": "never"}],
}


def available_arms(info: InfoDocument, workload: str) -> list[str]:
    return [arm["name"] for arm in info["workloads"][workload]["arms"] if arm["available"]]


def parity_parts(info: InfoDocument, device: str, python: Mapping[str, str]) -> Iterator[tuple[str, Request]]:
    for workload in info["workloads"]:
        for settings in _PARITY_SETTINGS.get(workload, [{}]):
            arms = available_arms(info, workload)
            label = " ".join(["parity", workload, *settings.values()])
            yield label, Request(workload, settings=settings, arms=arms, device=device, quick=True, python=python)


def suite_parts(info: InfoDocument, suite: Path, python: Mapping[str, str]) -> Iterator[tuple[str, Request]]:
    """Yield each case of the suite, with those of its arms that can run here."""
    for table in read_tables(suite):
        for label, request in grid_of(table, suite.parent):
            offered = info["workloads"][str(request.workload)]["arms"]
            wanted = request.arms or [arm["name"] for arm in offered if arm["default"]]
            arms = [arm for arm in wanted if arm.partition("@")[0] in available_arms(info, str(request.workload))]
            yield label, dataclasses.replace(request, arms=arms, budget=ROUNDS_S, python=python)


def has_passed(result: Result) -> bool:
    """Return whether every arm ran to its end, apart from those that this job rules out."""
    return result.succeeded and all(arm.status in (ArmStatus.OK, ArmStatus.UNAVAILABLE) for arm in result.arms)


def run_part(request: Request, folder: Path) -> Result:
    """Return the part's stored result if that has passed, or else run it."""
    if (folder / RESULT_FILE).exists() and has_passed(stored := load_result(folder / RESULT_FILE)):
        return stored
    signal.signal(signal.SIGALRM, signal.default_int_handler)  # as Ctrl-C does, which saves the finished rounds
    signal.alarm(ALARM_S)
    try:
        result = run_request(request, folder, silent, overwrite=True)
    finally:
        seconds_left = signal.alarm(0)
    if result.interrupted and seconds_left:
        sys.exit("Stopped.")
    return result


def target_lines(result: Result) -> Iterator[str]:
    """Yield a line for each target that this result can be held to."""
    workload = result.workload
    arms = {arm.id: arm for arm in result.arms if arm.measured}
    if (workload["name"], workload["window"], workload["batch_size"]) != ("frae", 3000, 256):
        return
    for name, target in TARGETS.items():
        ratios = paired_ratios(arms["torch:eager"], arms[name]) if {"torch:eager", name} <= arms.keys() else []
        if len(ratios) < 2:
            yield f"Target for {name}: not measured."
            continue
        ratio = interval(ratios)
        outcome = "met" if ratio.median >= target else "MISSED"
        reached = f"{ratio.median:.3g} ({ratio.low:.3g} to {ratio.high:.3g})"
        yield f"Target for {name}, {target} times as fast as eager: {outcome}, at {reached}."


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", type=int, action="append", help="run only this part; may be repeated")
    parser.add_argument("--list", action="store_true", help="only list the parts")
    parser.add_argument("--python", action="append", default=[], metavar="FRAMEWORK=PATH")
    parser.add_argument("--device", default="cuda", help="with cpu, this script itself can be tried without a GPU")
    parser.add_argument("--suite", type=Path, default=SUITE)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu-check"))
    options = parser.parse_args(arguments)
    python = dict(pair.split("=", 1) for pair in options.python)
    info = harness.info(device=options.device, python=python)
    if not info["environment"]["frameworks"]:
        reasons = {arm["reason"] or "" for workload in info["workloads"].values() for arm in workload["arms"]}
        print("No framework can use the device, so nothing was checked.", *sorted(reasons), sep="\n", file=sys.stderr)
        return 1
    parts = [*parity_parts(info, options.device, python), *suite_parts(info, options.suite, python)]
    parts = [(label, dataclasses.replace(request, device=options.device)) for label, request in parts if request.arms]
    if not set(options.part or []) <= set(range(1, len(parts) + 1)):
        parser.error(f"--part must be from 1 to {len(parts)}")
    failed = []
    for number, (label, request) in enumerate(parts, 1):
        if options.part and number not in options.part:
            continue
        print(f"Part {number} of {len(parts)}, {label}: {', '.join(request.arms or [])}", flush=True)
        if options.list:
            continue
        try:
            result = run_part(request, options.out / re.sub(r"\W+", "-", label))
        except (TwinbenchError, ModuleNotFoundError) as error:
            print(f"It could not run: {error}")
            failed.append(number)
            continue
        print_comparison(result)
        print(*target_lines(result), sep="\n", flush=True)
        if not has_passed(result):
            failed.append(number)
    if failed:
        print(f"These parts did not pass: {', '.join(map(str, failed))}.", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
