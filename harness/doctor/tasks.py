"""Inside a worker: examine what one factory makes, or set it against another model."""

from dataclasses import dataclass

from harness.doctor import mismatch
from harness.doctor.findings import Examination
from harness.doctor.trial_sizes import Sizes
from harness.errors import InputError
from harness.frameworks import framework_module
from harness.model.factory_source import FactorySource
from harness.model.layer_matching import Inspected
from harness.results.documents import DoctorFinding, DoctorSubject
from harness.workers.task import Context, Task


@dataclass(frozen=True)
class Diagnosis:
    subject: DoctorSubject
    findings: list[DoctorFinding]

    @classmethod
    def of(cls, examination: Examination, framework: str, kind: str) -> "Diagnosis":
        """Conclude the examination of a `model` or a `pipeline`."""
        if examination.skipped and not examination.checked:
            reason = next(iter(examination.skipped.values()))
            raise InputError(f"{examination.factory} could not be examined. {reason}")
        subject = DoctorSubject(
            factory=str(examination.factory),
            framework=framework,
            type=kind,
            checked=examination.checked,
            skipped=examination.skipped,
            notes=examination.notes,
        )
        return cls(subject, examination.findings)


@dataclass(frozen=True)
class _DoctorTask:
    source: FactorySource
    timeout: float | None

    def _begin(self, context: Context) -> Examination:
        return Examination(self.source.factory, context.emit, self.timeout)

    def _inspect(self, context: Context, examination: Examination) -> tuple[Inspected, Sizes]:
        with examination.stage("Loading the model"):
            model = self.source.inspect(context)
        return model, Sizes.of(model.run, model.example, examination)


@dataclass(frozen=True)
class Examine(_DoctorTask, Task[Diagnosis]):
    """Run every check that fits a model or a pipeline, whichever the factory makes."""

    def run(self, context: Context) -> Diagnosis:
        examination = self._begin(context)
        kind = framework_module(context.framework, "doctor.examine").examine(examination)
        return Diagnosis.of(examination, context.framework, kind)


@dataclass(frozen=True)
class SurveyFirst(_DoctorTask, Task[tuple[Diagnosis, mismatch.Survey]]):
    """Record the first of two models that are meant to be the same."""

    def run(self, context: Context) -> tuple[Diagnosis, mismatch.Survey]:
        examination = self._begin(context)
        model, sizes = self._inspect(context, examination)
        with examination.stage("Aligning the layers"):
            survey = mismatch.survey_model(model, sizes)
        return Diagnosis.of(examination, context.framework, "model"), survey


@dataclass(frozen=True)
class CheckSecond(_DoctorTask, Task[Diagnosis]):
    """Find where the second model differs from the first."""

    first: mismatch.Survey

    def run(self, context: Context) -> Diagnosis:
        examination = self._begin(context)
        model, sizes = self._inspect(context, examination)
        with examination.stage("Aligning the layers"):
            mismatch.check_against(self.first, model, sizes, examination)
        examination.checked.append(mismatch.CHECK)
        return Diagnosis.of(examination, context.framework, "model")
