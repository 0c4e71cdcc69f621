"""Inside a worker: examine what one factory returns."""

import dataclasses
import importlib
from pathlib import Path
from typing import Any

from harness.doctor import mismatch
from harness.doctor.findings import Examination
from harness.doctor.trial_sizes import Sizes
from harness.errors import InputError
from harness.model.factory import Factory
from harness.model.factory_source import UserSource
from harness.model.transfer_tasks import inspected
from harness.workers.task_loop import Context


def examine(context: Context, factory: str, timeout: float | None) -> dict[str, Any]:
    """Each framework's `doctor.examining` has `examine(examination)`, which returns what kind of thing it was."""
    examination = Examination(Factory.parse(factory), context.emit, timeout)
    kind = importlib.import_module(f"models_{context.framework}.doctor.examine").examine(examination)
    return _report(examination, kind)


def align(context: Context, factory: str, timeout: float | None, work: str, first: bool) -> dict[str, Any]:
    examination = Examination(Factory.parse(factory), context.emit, timeout)
    with examination.stage("Loading the model"):
        model = inspected(context.framework, UserSource(factory))
    sizes = Sizes.of(model.run, model.example, examination)
    with examination.stage("Aligning the layers"):
        if first:
            mismatch.survey_first(model, sizes, Path(work))
        else:
            mismatch.judge_second(examination, model, sizes, Path(work))
            examination.checked.append("model-mismatch")
    return _report(examination, "model")


def _report(examination: Examination, kind: str) -> dict[str, Any]:
    if not examination.checked and examination.skipped:
        raise InputError(f"{examination.factory} could not be examined. {next(iter(examination.skipped.values()))}")
    findings = [dataclasses.asdict(finding) for finding in examination.findings]
    return {
        "type": kind,
        "findings": findings,
        "checked": examination.checked,
        "skipped": examination.skipped,
        "notes": examination.notes,
    }
