"""`twinbench doctor`: from one or two factories to their findings."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, cast

from harness.comparing.request import Request
from harness.data.file_source import Source
from harness.doctor.findings import Diagnosis, ranked
from harness.doctor.in_process import examine_dataset, is_live_dataset
from harness.doctor.supervision import Supervisor
from harness.doctor.tasks import Examine
from harness.doctor.two_factories import diagnose_pair
from harness.errors import InputError
from harness.files import PathLike, to_json, write_atomically
from harness.model.factory_source import FactorySource
from harness.model.own_job import job_options
from harness.model.sources import FactoryLike, refuse_options, source_to_examine
from harness.model.workspace import Workspace, open_workspace
from harness.output import OutputFolder
from harness.progress import Progress, silent
from harness.results.documents import DoctorDocument, DoctorSubject
from harness.results.records import FORMAT
from harness.results.views.doctor import doctor_page
from harness.results.views.page import displayed

REPORT_FILE = "doctor.json"


class Unfinished(InputError):
    """A check ran out of time or crashed, and the others found nothing. `document` says what they did."""

    def __init__(self, message: str, document: DoctorDocument) -> None:
        super().__init__(message)
        self.document = document


def diagnose(
    factory: FactoryLike | Iterable[Any],
    other: FactoryLike | None = None,
    *,
    data: Source | None = None,
    loss: str | None = None,
    batch_size: int | None = None,
    framework: str | None = None,
    threads: int | None = None,
    timeout: float | None = 120,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> DoctorDocument:
    """Examine a model, a job or a pipeline, or find where two differ, as `twinbench doctor` does. Return its JSON.

    Each of the two is `FILE.py:FACTORY`, a saved Keras model, such a function, or what one returns:
    `(model, example_inputs)`, a job's dict, a `DataLoader` or a `tf.data.Dataset`. `data`, `loss` and `batch_size` are
    as for `compare`. If a check does not finish and no other has a finding, this raises `InputError`.
    """
    settings = {} if batch_size is None else {"batch_size": batch_size}
    request = Request(cast(FactoryLike, factory), data, settings, threads=threads, loss=loss, framework=framework)
    request = dataclasses.replace(request, against=other, timeout=timeout, python=python or {})
    launcher = dataclasses.replace(request.launcher(), timeout=None)  # the limit is for each experiment
    with OutputFolder(out, overwrite) as output, open_workspace(launcher, progress) as workspace:
        output.check([REPORT_FILE])
        if other is None and is_live_dataset(factory):
            refuse_options({"data": data, "loss": loss, "batch-size": batch_size}, "is for a model")
            examination = examine_dataset(factory, progress)
            examined = [(str(examination.factory), "tf", examination.diagnosis)]
        else:
            values = [factory] if other is None else [factory, other]
            sources = [source_to_examine(value, framework, len(values) == 2, workspace) for value in values]
            if out is not None:
                workspace.launcher = workspace.launcher.logging_to(output.make("doctor"))
            pairs = zip(sources, _examine(sources, request, workspace), strict=True)
            examined = [(str(source), source.framework, diagnosis) for source, diagnosis in pairs]
        document = DoctorDocument(
            format=FORMAT,
            kind="doctor",
            subjects=[_subject(*each) for each in examined],
            findings=ranked([finding for _, _, diagnosis in examined for finding in diagnosis.findings]),
        )
        if out is not None:
            write_atomically(output.make("doctor") / REPORT_FILE, to_json(document))
    for subject in document["subjects"]:
        if subject["unfinished"] and not document["findings"]:
            raise Unfinished(f"{subject['factory']}: {subject['skipped'][subject['unfinished'][0]]}", document)
    return displayed(document, doctor_page)


def _examine(sources: list[FactorySource], request: Request, workspace: Workspace) -> list[Diagnosis]:
    options = job_options(request.job_request())
    for source in sources:
        workspace.launcher.preload(source.framework)
    if len(sources) == 2:
        return diagnose_pair(sources[0], sources[1], request, workspace)
    task_after = functools.partial(Examine, sources[0], request.timeout, options, workspace.folder)
    return [Supervisor(sources[0], request.timeout, workspace).run_to_the_end(task_after)]


def _subject(factory: str, framework: str, diagnosis: Diagnosis) -> DoctorSubject:
    if diagnosis.skipped and not (diagnosis.checked or diagnosis.findings):
        raise InputError(f"{factory} could not be examined. {next(iter(diagnosis.skipped.values()))}")
    return DoctorSubject(
        factory=factory,
        framework=framework,
        type=diagnosis.kind,
        checked=[check for check in diagnosis.checked if check not in diagnosis.skipped],
        skipped=diagnosis.skipped,
        notes=diagnosis.notes,
        unfinished=diagnosis.unfinished,
        step=diagnosis.step,
    )
