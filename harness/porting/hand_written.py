"""`port --into`: weights from a user's model into the one that they wrote by hand in the other framework."""

import dataclasses
from typing import Any

from harness.errors import InputError
from harness.files import scratch_folder
from harness.model.cases import judge, load_cases, load_groups
from harness.model.factory import Factory
from harness.model.factory_source import UserSource
from harness.porting.delivery import Output, deliver, other_models
from harness.porting.user.port import file_row, report_head
from harness.progress import Progress
from harness.workers.launcher import LOG_FILE, Launcher
from harness.workers.worker import WorkerFailure

_FILES = {"tf": ["model.weights.h5", "model.keras"], "torch": ["model.pt"]}
_TASKS = "harness.model.transfer_tasks"


def port_into(
    source: UserSource, into: str, framework: str | None, launcher: Launcher, output: Output, progress: Progress
) -> dict[str, Any]:
    framework = source.parsed.framework(framework)
    other = "torch" if framework == "tf" else "tf"
    if Factory.parse(into).frameworks() == [framework]:
        raise InputError("--into moves weights to the other framework, but both files use the same one.")
    source.refuse_replacing(output.folder, _FILES[other])
    output.check(_FILES[other])
    with scratch_folder() as work:
        folder = output.make()
        launcher, target = dataclasses.replace(launcher, log=folder / LOG_FILE), {"factory": into, "work": str(work)}
        progress("Reading the source", None)
        found = launcher.call(framework, f"{_TASKS}:survey", {"source": vars(source), "work": str(work)}).answer
        progress("Matching the layers", None)
        filled = launcher.call(other, f"{_TASKS}:fill", target | {"tolerance": found["tolerance"]}).answer
        cases, rows = load_cases(work), list[dict[str, Any]]()
        for name in filled.get("files", ()):
            progress(f"Verifying {name}", None)
            row = file_row(name, "keras" if other == "tf" else "torch", []) | {"bytes": (work / name).stat().st_size}
            try:
                launcher.call(
                    other, f"{_TASKS}:run_filled", target | {"file": name, "arrangement": filled["arrangement"]}
                )
                judgement = judge(cases, load_groups(work / "found.npz"), found["tolerance"])
                rows.append(
                    row | {"error": judgement.error, "passed": not judgement.problem, "problem": judgement.problem}
                )
            except WorkerFailure as failure:
                rows.append(row | {"passed": False, "problem": f"It does not load. {failure}"})
        names = [row["name"] for row in rows]
        loading = "load_weights(path)" if other == "tf" else "load_state_dict(torch.load(path))"
        report = report_head(source, framework, found, cases) | {
            "passed": bool(rows) and all(row["passed"] for row in rows),
            "into": into,
            "folder": str(folder),
            "layers": filled.get("layers", []),
            "problem": filled["problem"],
            "first_wrong_layer": filled.get("first_wrong_layer"),
            "notes": [*found["notes"], *filled.get("notes", ()), *[f"Load it with model.{loading}."] * bool(rows)],
            "files": rows,
            "left_from_before": other_models(folder, names),
            "python": None,
        }
        if report["passed"]:
            deliver([work / name for name in names], folder, report)
    return report
