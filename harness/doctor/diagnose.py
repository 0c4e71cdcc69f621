"""`twinbench doctor`: from one or two factories to their findings."""

import math
import time
from collections.abc import Mapping
from typing import Any

from harness.errors import InputError
from harness.files import PathLike, check_output_folder, make_output_folder, scratch_folder, to_json, write_atomically
from harness.model.factory import Factory
from harness.progress import Progress, silent
from harness.results.records import FORMAT
from harness.workers.launcher import LOG_FILE, Launcher

REPORT_FILE = "doctor.json"
# The worker reports a hang itself, with the line. It cannot while a framework is loading, or holds Python's lock.
_GRACE_S = 60


def diagnose(
    factory: str,
    other: str | None = None,
    *,
    framework: str | None = None,
    threads: int | None = None,
    timeout: float | None = 120,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Examine a model or pipeline, or find where two models differ: `twinbench doctor`. Returns its JSON."""
    factories = [Factory.parse(text) for text in (factory, other) if text is not None]
    frameworks = [
        each.framework(framework if other is None or len(each.frameworks()) != 1 else None) for each in factories
    ]
    Launcher(threads=threads, timeout=timeout, python=python or {})  # refuses bad options
    check_output_folder(out, [REPORT_FILE], overwrite)
    folder = None if out is None else make_output_folder(out, "doctor")
    launcher = Launcher(threads=threads, python=python or {}, log=folder and folder / LOG_FILE)
    subjects, findings = [], []
    with scratch_folder() as work:
        for number, (each, name) in enumerate(zip(factories, frameworks, strict=True)):
            task, more = ("align", {"work": str(work), "first": not number}) if other else ("examine", {})
            progress(f"Starting {each}", None)
            with launcher.start(
                name, f"harness.doctor.tasks:{task}", {"factory": str(each), "timeout": timeout, **more}
            ) as worker:
                doing = "Starting"
                try:
                    while "answer" not in (
                        event := worker.receive(time.monotonic() + (timeout or math.inf) + _GRACE_S)
                    ):
                        progress(doing := event["doing"], None)
                except TimeoutError:
                    raise InputError(
                        f"{each}: {doing} hangs, in native code. If it is only slow, raise --timeout."
                    ) from None
            findings += event["answer"].pop("findings")
            subjects.append({"factory": str(each), "framework": name, **event["answer"]})
    document = {"format": FORMAT, "kind": "doctor", "subjects": subjects, "findings": findings}
    if folder:
        write_atomically(folder / REPORT_FILE, to_json(document))
    return document
