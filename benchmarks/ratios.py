"""Ratios between jobs that no single comparison holds. All sides of one take their turns in the same run.

generated: a Keras twin generated from our torch model, against the hand-written one.
length: the tuned and fused arms at the reference size, against a tenth of its frames.
kernels: torch:fused on our FRAE given as a user's model, against the built-in one. On a GPU, that is the generated
Triton kernels against the hand-written ones.
"""

import argparse
import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.comparing import stages
from harness.comparing.request import Request
from harness.files import to_json, write_atomically
from harness.measure.schedule import Schedule
from harness.progress import silent
from harness.results.statistics import interval, paired_ratios

_TWINS = Path(__file__).with_name("twins.py")


def pairs(kind: str, device: str) -> Iterator[tuple[str, Request, Request]]:
    if kind == "generated":
        for name, batch in (("lstm-ae", 32), ("siamese", 20)):
            own = Request(name, settings={"batch_size": batch}, arms="tf:graph", device=device)
            yield name, dataclasses.replace(own, workload=f"{_TWINS}:{name.replace('-', '_')}"), own
    elif kind == "kernels":
        own = Request(settings={"window": 1000, "batch_size": 256}, arms="torch:fused", device=device)
        yield "frae", Request(f"{_TWINS}:frae", arms="torch:fused", device=device), own
    else:
        arms = ["tf:xla", "torch:compile", "torch:fused"]
        if device == "cuda":
            arms.append("torch:cudagraph")
        for arm in arms:
            long, short = (
                Request(settings={"window": window, "batch_size": 256}, arms=arm, device=device)
                for window in (3000, 300)
            )
            yield arm, long, short


def measure(requests: tuple[Request, Request], rounds: int) -> dict[str, object]:
    """Time the one arm of each request in the same rounds, and return the first's step time over the second's."""
    with contextlib.ExitStack() as stack:
        log_folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        runs = []
        for request in requests:
            comparison = stack.enter_context(stages.prepare(request))
            comparison.workspace.end_workers()
            runs += stack.enter_context(stages.arm_runs(comparison, log_folder))
        Schedule(rounds).run(runs, 0, silent)
    first, second = (run.row for run in runs)
    if reason := first.reason or second.reason:
        return {"reason": reason}
    return {
        "ratio": dataclasses.asdict(interval(paired_ratios(first, second))),
        "step_s": [[sample.step_s for sample in row.samples] for row in (first, second)],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=("generated", "length", "kernels"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options, rows = parser.parse_args(), {}
    for name, *requests in pairs(options.kind, options.device):
        rows[name] = measure((requests[0], requests[1]), options.rounds)
        print(name, rows[name].get("ratio", rows[name]), flush=True)
    if options.out:
        write_atomically(options.out, to_json(rows))


if __name__ == "__main__":
    main()
