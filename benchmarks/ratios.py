"""Ratios between jobs that no single comparison holds. All sides of one take their turns in the same run.

generated: a Keras twin generated from our torch model, against the hand-written one.
length: the tuned and fused arms at the reference size, against a tenth of its frames.
"""

import argparse
import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

from safetensors.numpy import save_file

from harness.comparing.compare import Request
from harness.files import to_json, write_atomically
from harness.measure.arm_run import ArmRun
from harness.measure.parity import initial_weights
from harness.measure.schedule import Schedule
from harness.results.records import ArmResult
from harness.results.statistics import interval

_TWINS = Path(__file__).with_name("twins.py")


def pairs(kind: str, device: str) -> Iterator[tuple[str, Request, Request]]:
    if kind == "generated":
        for name, batch in (("lstm-ae", 32), ("siamese", 20)):
            own = Request(name, settings={"batch_size": batch}, arms="tf:graph", device=device)
            yield name, dataclasses.replace(own, workload=f"{_TWINS}:{name.replace('-', '_')}"), own
    else:
        for arm in ("tf:xla", "torch:compile", "torch:fused", *["torch:cudagraph"] * (device == "cuda")):
            long, short = (
                Request(settings={"window": window, "batch_size": 256}, arms=arm, device=device)
                for window in (3000, 300)
            )
            yield arm, long, short


def measure(requests: tuple[Request, Request], rounds: int) -> dict[str, object]:
    with contextlib.ExitStack() as stack:
        cache, arm_runs = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for request in requests:
            comparison = stack.enter_context(request.prepared())
            job, (arm,) = comparison.job, comparison.arms
            save_file(initial_weights(job), weights := job.folder / "weights.safetensors")
            arm_runs.append(
                ArmRun(arm, job, comparison.launcher, weights, cache, ArmResult(arm.id, arm.name, arm.role))
            )
        Schedule(rounds).run(arm_runs, 0, lambda activity, share: None)
    if failed := [each.row.reason for each in arm_runs if each.row.reason]:
        return {"reason": failed[0]}
    steps = [[sample.step_s for sample in each.row.samples] for each in arm_runs]
    return {
        "ratio": dataclasses.asdict(interval([first / second for first, second in zip(*steps, strict=True)])),
        "step_s": steps,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=("generated", "length"))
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
