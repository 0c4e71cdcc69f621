"""Adding to a verified TFLite file's row how it suits a device: its ops, XNNPACK's share, and TFLite Micro."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from harness.model.workspace import Workspace
from harness.porting.destination import Written
from harness.porting.targets import Format
from harness.porting.tflite_tasks import ProfileOps, RunInMicro, has_micro
from harness.results.port_report import FileRow, MicroRun
from harness.workers.messages import WorkerFailure
from harness.workloads.signatures import Tensors

_SLOW_S = 0.02
# Integer kernels differ in how they round, and a loop adds that up. Past this, the two compute different things.
_LARGEST_DIFFERENCE = {False: 1e-3, True: 0.25}


def add_device_fit(written: Written, rows: Sequence[FileRow], workspace: Workspace) -> None:
    """No finding decides whether a file is right, so a failure here does not fail the port."""
    for file, row in zip(written.files, rows, strict=True):
        if file.target.format is Format.TFLITE and file.is_delivered:
            example = file.own(written.cases).example
            _add_to_row(row, file.path, file.target.signature.first_call(example.outputs | example.inputs), workspace)


def _add_to_row(row: FileRow, path: Path, inputs: Tensors, workspace: Workspace) -> None:
    workspace.progress(f"Profiling {path.name}", None)
    with contextlib.suppress(WorkerFailure):
        row["ops"] = workspace.launcher.call(None, ProfileOps(path, inputs))
    if not has_micro():
        return
    try:
        micro = workspace.launcher.call(None, RunInMicro(path, inputs, (row["latency_s"] or 0) > _SLOW_S))
    except WorkerFailure:
        micro = MicroRun(runs=False, problem="it crashes on this file", arena_bytes=None)
    if micro.get("difference", 0) > _LARGEST_DIFFERENCE[row["quantised"] is not None]:
        micro.update({"runs": False, "problem": f"its outputs differ from LiteRT's by {micro['difference']:.1%}"})
    row["micro"] = micro
