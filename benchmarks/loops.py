"""How fast a torch model's own loop runs in each arm, at the example's length and at ten times that.

Each factory returns a model and one input of (batch, time, ...). All arms of a model take their turns in the same
rounds, once they have passed parity at the example's length. TensorFlow's stock arm runs with oneDNN off and on.
"""

import argparse
import contextlib
import dataclasses
import multiprocessing
import runpy
import tempfile
import timeit
from pathlib import Path
from typing import Any

from harness.comparing import stages
from harness.comparing.request import Request
from harness.files import to_json, write_atomically
from harness.measure.arm_run import ArmRun
from harness.measure.schedule import Schedule
from harness.progress import silent
from harness.results.records import ArmResult
from harness.results.statistics import interval, paired_ratios
from harness.workloads.switches import Setting, offered_choices

BASELINES = {"tf:xla": "tf:graph", "torch:compile": "torch:eager", "torch:fused": "torch:eager"}
ONEDNN = {choice.value: choice for choice in offered_choices("tf", "cpu", 1) if choice.switch == "onednn"}
_LONGER = """

def ten_times_as_long():
    model, (x,) = {factory}()
    return model, (x.repeat_interleave(10, 1),)
"""


def peak_flops() -> float:
    """Return the best rate of a large float32 matrix product in torch, on all cores."""
    import torch

    matrix = torch.randn(2048, 2048)
    return 2 * len(matrix) ** 3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))


def step_flops(file: Path, factory: str) -> int:
    """Return three times the operations in the forward pass's products, as a comparison counts a step's."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    model, example = runpy.run_path(str(file))[factory]()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(*example)
    return 3 * counter.get_total_flops()


def in_own_process(function: Any, *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def timed_rows(file: Path, factory: str, rounds: int) -> tuple[list[ArmResult], list[ArmResult]]:
    """Return the rows at the example's length, and the tuned arms' at ten times that."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        longer = folder / file.name
        longer.write_text(file.read_text() + _LONGER.format(factory=factory))

        def runs_of(workload: str, arms: list[str], with_parity: bool) -> list[ArmRun]:
            comparison = stack.enter_context(stages.prepare(Request(workload, arms=arms)))
            runs: list[ArmRun] = stack.enter_context(stages.arm_runs(comparison, folder))
            for run, onednn in zip([run for run in runs if run.arm.name == "tf:graph"], ("off", "on"), strict=False):
                run.launcher = dataclasses.replace(run.launcher, setting=Setting((ONEDNN[onednn],)))
                run.row.id = f"tf:graph, oneDNN {onednn}"
            if with_parity:
                comparison.subject.parity(runs)
            comparison.workspace.end_workers()
            return runs

        short = runs_of(f"{file}:{factory}", ["tf:graph", "tf:graph", "torch:eager", *BASELINES], with_parity=True)
        long = runs_of(f"{longer}:ten_times_as_long", list(BASELINES), with_parity=False)
        Schedule(rounds).run(short + long, 0, silent)
        for run in short + long:
            if run.row.reason:
                raise SystemExit(f"{factory}, {run.row.id}: {run.row.reason}")
            run.summarise()
    return [run.row for run in short], [run.row for run in long]


def ratio(slower: ArmResult, faster: ArmResult) -> dict[str, float]:
    return dataclasses.asdict(interval(paired_ratios(slower, faster)))


def median_s(row: ArmResult) -> float:
    assert row.step_s
    return row.step_s.median


def figures(short: list[ArmResult], long: list[ArmResult], flops: int) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for row in short:
        found[row.id] = {
            "step_s": median_s(row),
            "gflops": flops / median_s(row) / 1e9,
            "setup_s": row.setup_s,
            "first_step_s": row.first_step_s,
            "samples": [sample.step_s for sample in row.samples],
        }
    for longer in long:
        row = next(row for row in short if row.name == longer.name)
        baseline = min((other for other in short if other.name == BASELINES[row.name]), key=median_s)
        found[row.id] |= {"baseline": baseline.id, "gain": ratio(baseline, row)}
        found[row.id]["ten_times"] = {
            "ratio": ratio(longer, row),
            "step_s": median_s(longer),
            "setup_s": longer.setup_s,
            "first_step_s": longer.first_step_s,
        }
    return found


def line(name: str, arm: dict[str, Any]) -> str:
    text = (
        f"  {name}: {arm['step_s'] * 1000:.3g} ms, {arm['gflops']:.1f} GFLOP/s, first step {arm['first_step_s']:.1f} s"
    )
    if "gain" in arm:
        gain, long = arm["gain"], arm["ten_times"]
        text += f"; {gain['median']:.2f} times {arm['baseline']} ({gain['low']:.2f} to {gain['high']:.2f})"
        text += f"; ten times the frames: {long['ratio']['median']:.1f} times, first step {long['first_step_s']:.1f} s"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("factories", nargs="+")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    results: dict[str, Any] = {"peak_gflops": in_own_process(peak_flops) / 1e9, "models": {}}
    print(f"A large matrix product: {results['peak_gflops']:.0f} GFLOP/s", flush=True)
    for factory in options.factories:
        flops = in_own_process(step_flops, options.file, factory)
        found = results["models"][factory] = figures(*timed_rows(options.file, factory, options.rounds), flops)
        print(factory, *(line(*pair) for pair in found.items()), sep="\n", flush=True)
        if options.out:
            write_atomically(options.out, to_json(results))


if __name__ == "__main__":
    main()
