"""Port torch's own samples of its ops and modules to Keras and TFLite, and write the table of what is covered.

Each bundle of samples is an ordinary port, and an op is covered if all its bundles pass. An op's first bundle takes
the samples as inputs, and so meets the hard inputs too. The few ops that have more hold the others as constants.
"""

import argparse
import contextlib
import functools
import multiprocessing
import random
import re
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import harness
from benchmarks import op_samples
from harness.errors import TwinbenchError
from harness.files import write_atomically
from harness.results.views.port import problems
from harness.workers.fork_server import fork_servers

KNOWN_GAPS = {
    "as_strided.partial_views": "it reads memory outside its input",
    "resize_": "it shows memory that the graph knows nothing of",
}
"""By op: why it does not port. The table gives the port's own message for any other."""
_SAMPLES_IN_A_BUNDLE = 64  # fewer for attention: the converter's time grows faster than a model's size
_LONGEST_REASON = 240
_FORK_SERVERS = contextlib.ExitStack()


class Coverage(NamedTuple):
    name: str
    samples: int
    gap: str | None
    """Why a sample did not port."""

    @property
    def is_module(self) -> bool:
        return self.name.startswith("nn.") and not self.name.startswith("nn.functional.")


def gap_in(calls: Sequence[op_samples.Call], as_inputs: bool = True) -> str | None:
    """Port the calls as one model, and return why that fails, if it does."""
    made = op_samples.bundled(calls)
    with tempfile.TemporaryDirectory() as folder:
        try:
            report = harness.port(made if as_inputs else op_samples.switched(*made), out=folder)
        except TwinbenchError as error:
            return str(error)
    return None if report["passed"] else problems(report)[0]


def coverage_of(name: str, most: int | None) -> Coverage:
    calls = op_samples.calls_of(name)
    calls = random.Random(0).sample(calls, len(calls))[:most]
    size = _SAMPLES_IN_A_BUNDLE // 8 if "Transformer" in name or "Multihead" in name else _SAMPLES_IN_A_BUNDLE
    gaps = (gap_in(calls[start : start + size], as_inputs=start == 0) for start in range(0, len(calls), size))
    row = Coverage(name, len(calls), next(filter(None, gaps), None))
    print(*row, flush=True)
    return row


def _start_process() -> None:
    _FORK_SERVERS.enter_context(fork_servers())  # all of its ports share them, and they end with it


def table(rows: Sequence[Coverage]) -> Iterator[str]:
    """Yield the lines of the Markdown page."""
    yield "# Which ops port"
    yield ""
    yield "`python -m benchmarks.op_coverage` wrote this page. [Its method](README.md#which-models-port)."
    for title, is_module in (("Ops", False), ("Modules", True)):
        own = sorted(row for row in rows if row.is_module == is_module)
        covered = [row for row in own if row.gap is None]
        yield from ("", f"## {title}: {len(covered)} of {len(own)}", "")
        if len(covered) < len(own):
            yield from ("| Not covered | Samples | Reason |", "|---|---|---|")
            yield from (
                f"| `{row.name}` | {row.samples} | {KNOWN_GAPS.get(row.name) or _reason(row.gap)} |"
                for row in own
                if row.gap
            )
            yield ""
        yield "Covered, with the number of samples: " + ", ".join(f"`{row.name}` {row.samples}" for row in covered)


def _reason(gap: str) -> str:
    """Return the message as one short line, without its source lines."""
    without_places = re.sub(r",? \(?at \S+:\d+:.*", ".", gap)
    return " ".join(without_places.replace("|", "/").split())[:_LONGEST_REASON]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression for the ops' names")
    parser.add_argument("--most", type=int, help="port only this many samples of each op")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--out", type=Path, help="a Markdown file for the table")
    options = parser.parse_args()
    names = [name for name in op_samples.op_names() if re.search(options.pattern, name)]
    names.sort(key=lambda name: "functional.max_" not in name)  # they have most samples, so they start first
    rows = []
    with ProcessPoolExecutor(options.processes, multiprocessing.get_context("spawn"), _start_process) as pool:
        for row in pool.map(functools.partial(coverage_of, most=options.most), names):
            if row.samples:
                rows.append(row)
    if options.out:
        write_atomically(options.out, "\n".join(table(rows)) + "\n")


if __name__ == "__main__":
    main()
