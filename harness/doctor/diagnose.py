"""`twinbench doctor`: from one or two factories to their findings."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from harness.doctor.in_process import examine_dataset, is_live_dataset
from harness.doctor.tasks import CheckSecond, Diagnosis, Examine, SurveyFirst
from harness.errors import InputError
from harness.files import PathLike, check_output_folder, make_output_folder, to_json, write_atomically
from harness.model.factory_source import FactorySource
from harness.model.sources import FactoryLike, as_factory
from harness.model.workspace import Workspace, open_workspace
from harness.progress import Progress, silent
from harness.results.documents import DoctorDocument
from harness.results.records import FORMAT
from harness.results.views.doctor import doctor_page
from harness.results.views.page import displayed
from harness.workers import awake
from harness.workers.launcher import Launcher
from harness.workers.messages import Answer
from harness.workers.task import Reply, Task

REPORT_FILE = "doctor.json"
# The worker reports a hang itself, with the line. It cannot while a framework is loading, or holds Python's lock.
_GRACE_S = 60


def diagnose(
    factory: FactoryLike | Iterable[Any],
    other: FactoryLike | None = None,
    *,
    framework: str | None = None,
    threads: int | None = None,
    timeout: float | None = 120,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> DoctorDocument:
    """Examine a model or pipeline, or find where two models differ, as `twinbench doctor` does. Return its JSON.

    Each of the two is `FILE.py:FACTORY`, such a function, or what one returns: `(model, example_inputs)`, a
    `DataLoader` or a `tf.data.Dataset`.
    """
    Launcher(threads=threads, timeout=timeout, python=python or {})  # refuses bad options
    check_output_folder(out, [REPORT_FILE], overwrite)
    # The limit is for each experiment, so the workers have none.
    launcher = Launcher(threads=threads, python=python or {})
    with open_workspace(launcher, progress) as workspace:
        if other is None and is_live_dataset(factory):
            diagnoses = [examine_dataset(factory, progress)]
        else:
            sources = _sources([factory] if other is None else [factory, other], framework, workspace)
            if out is not None:
                workspace.launcher = launcher.logging_to(make_output_folder(out, "doctor"))
            diagnoses = _examine(sources, timeout, workspace)
    document = DoctorDocument(
        format=FORMAT,
        kind="doctor",
        subjects=[diagnosis.subject for diagnosis in diagnoses],
        findings=[finding for diagnosis in diagnoses for finding in diagnosis.findings],
    )
    if out is not None:
        write_atomically(make_output_folder(out, "doctor") / REPORT_FILE, to_json(document))
    return displayed(document, doctor_page)


def _sources(values: list[Any], framework: str | None, workspace: Workspace) -> list[FactorySource]:
    sources = []
    for factory in [as_factory(value, workspace.folder) for value in values]:
        # Of two factories, the option is meant for one whose own imports do not tell.
        is_clear = len(values) == 2 and len(factory.frameworks()) == 1
        sources.append(FactorySource(factory, factory.framework(None if is_clear else framework)))
    return sources


def _examine(sources: list[FactorySource], timeout: float | None, workspace: Workspace) -> list[Diagnosis]:
    for source in sources:
        workspace.launcher.preload(source.framework)
    if len(sources) == 1:
        return [_run(Examine(sources[0], timeout), sources[0], timeout, workspace)]
    first, second = sources
    diagnosis, survey = _run(SurveyFirst(first, timeout), first, timeout, workspace)
    return [diagnosis, _run(CheckSecond(second, timeout, survey), second, timeout, workspace)]


def _run(task: Task[Reply], source: FactorySource, timeout: float | None, workspace: Workspace) -> Reply:
    """Run the task in a worker of its own, and give up on one that stays silent beyond the limit."""
    workspace.progress(f"Starting {source}", None)
    doing = "Starting"
    with workspace.launcher.start(source.framework) as worker:
        worker.submit(task)
        while True:
            try:
                event = worker.receive(awake.now() + (timeout or math.inf) + _GRACE_S)
            except TimeoutError:
                hint = "If it is only slow, raise --timeout."
                raise InputError(f"{source}: {doing} hangs, in native code. {hint}") from None
            if isinstance(event, Answer):
                reply: Reply = event.reply
                return reply
            doing = event.text
            workspace.progress(doing, None)
