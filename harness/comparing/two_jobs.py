"""The subject of `compare A B` on two hand-written jobs: they are matched, aligned, and held to one reference."""

import dataclasses
import math
from dataclasses import dataclass, field

from harness.comparing.parity_checks import Decided, GateCheck
from harness.comparing.request import Request
from harness.comparing.sides import Side, arms_of_sides
from harness.comparing.subject import ParityCheck, Subject
from harness.errors import InputError, listed
from harness.model import own_job
from harness.model.batch_conversion import BatchConversion, FindConversion, FirstLoss
from harness.model.data_differences import DataDifferences
from harness.model.factory_tasks import DescribeModel
from harness.model.generated_workload import Training, Variable
from harness.model.job_reading import JobOptions, JobReading, ReadJob
from harness.model.model_match import Match, MatchModel, SurveyModel
from harness.model.optimiser_differences import OptimiserDifferences
from harness.model.own_weights import SaveOwnWeights
from harness.model.pair_workloads import SideMatch, SideWorkload
from harness.model.worker_reference import WorkerReference
from harness.model.workspace import Workspace
from harness.numerics import PARITY_TOLERANCES
from harness.results.records import Parity
from harness.workloads.description import TrainableWorkload
from harness.workloads.optimiser import Optimiser
from harness.workloads.recorded_job import RecordedJob, Recording

_TOLERANCE = PARITY_TOLERANCES["float32"]


@dataclass
class _SideJob:
    """One side, as it becomes known."""

    side: Side
    reading: JobReading
    recording: Recording
    validation: Recording | None
    match: SideMatch = field(default_factory=SideMatch)
    variables: dict[str, Variable] = field(default_factory=dict)
    optimiser: Optimiser | None = None
    is_own_optimiser: bool = True
    parity_recording: Recording | None = None

    @classmethod
    def read(cls, side: Side, options: JobOptions) -> "_SideJob":
        side.workspace.progress(f"Reading job {side.name}", None)
        reading = side.call(ReadJob(side.source.factory, options, side.workspace.folder, may_be_bare=False))
        assert reading is not None
        side.source = dataclasses.replace(side.source, objective=reading.objective)
        axes = side.call(DescribeModel(side.source, ())).axes
        validation = reading.validation and own_job.with_batch_axes(reading.validation, axes)
        return cls(side, reading, own_job.with_batch_axes(reading.recording, axes), validation)


@dataclass(frozen=True)
class Differences:
    """The user's differences between two factories, each as sentences with both values."""

    of_models: list[str]
    of_jobs: list[str]
    """Those in the loss, the optimiser and the data."""
    own_losses_agree: bool


def differences_of_jobs(sides: tuple[Side, Side], request: Request) -> Differences:
    pair = _compared(sides, request)
    of_jobs = [each for each in pair.differences if each not in pair.model_differences]
    have_own_losses = not (pair.first.reading.objective.stock_loss or pair.second.reading.objective.stock_loss)
    return Differences(pair.model_differences, of_jobs, have_own_losses and pair.losses_agree)


def _compared(sides: tuple[Side, Side], request: Request) -> "_Pair":
    options = dataclasses.replace(own_job.job_options(request.job_request()), is_compared=True)
    first = _SideJob.read(sides[0], options)
    usual_loss = first.reading.objective.stock_loss
    options = dataclasses.replace(options, usual_loss=usual_loss, is_given_batches=options.data is not None)
    pair = _Pair(first, _SideJob.read(sides[1], options), request)
    pair.compare()
    return pair


def two_jobs(sides: tuple[Side, Side], request: Request, workspace: Workspace) -> Subject:
    arms = arms_of_sides(sides, TrainableWorkload.family, request)
    pair = _compared(sides, request)
    first, second = pair.first, pair.second
    jobs = {each.side.name: pair.job_of(each) for each in (first, second)}
    described = {"against": str(second.side.source)}
    return Subject(
        jobs["A"], arms, pair.parity_check(jobs, workspace), {arm.id: jobs[arm.side] for arm in arms}, described
    )


@dataclass
class _Pair:
    first: _SideJob
    second: _SideJob
    request: Request
    aligned: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)
    model_differences: list[str] = field(default_factory=list)
    """Those of the differences that lie in the models."""
    losses_agree: bool = False

    @property
    def is_across(self) -> bool:
        return self.first.side.source.framework != self.second.side.source.framework

    @property
    def has_pipelines(self) -> bool:
        return self.first.reading.has_pipeline and self.second.reading.has_pipeline

    def compare(self) -> None:
        """Find all that differs. If nothing of the user's does, B then follows A in what is the frameworks' doing."""
        match = self._match_models()
        if match.differences:
            self._take_as_they_stand()
            return
        conversion = self._compare_losses(match)
        self._compare_optimisers()
        if conversion:
            self._share_batches(conversion)
        if not self.differences and self.is_across and self.first.optimiser and self.second.optimiser:
            own_options = self.second.optimiser.speed_options
            self.second.optimiser = dataclasses.replace(self.first.optimiser, speed_options=own_options)
            self.second.is_own_optimiser = False

    def _match_models(self) -> Match:
        first, second = self.first.side, self.second.side
        first.workspace.progress("Matching the layers", None)
        folders = first.workspace.folder, second.workspace.folder
        match = second.call(MatchModel(second.source, first.call(SurveyModel(first.source)), folders))
        self.first.match, self.second.match = match.first, match.second
        self.aligned += match.aligned
        self.model_differences = [*match.differences, *match.training_differences]
        self.differences += self.model_differences
        return match

    def _take_as_they_stand(self) -> None:
        """Let each side keep its own weights, since the other's do not fit it."""
        for each in (self.first, self.second):
            variables = each.side.call(SaveOwnWeights(each.side.source, each.side.workspace.folder))
            each.variables, each.optimiser = own_job.with_optimised_weights(variables, each.reading.optimiser)

    def _compare_losses(self, match: Match) -> BatchConversion | None:
        first, second = self.first, self.second
        expected = first.side.call(FirstLoss(first.side.source))
        conversion = second.side.call(FindConversion(second.side.source, first.recording, match.input_moves, expected))
        if conversion is None:
            self.differences.append(
                f"B's loss does not take A's batches, which are {first.recording} against {second.recording}. "
                "Give both the same targets, and sample weights to both or neither."
            )
        elif not math.isclose(conversion.loss, expected, rel_tol=_TOLERANCE):
            self.differences.append(
                f"The loss on A's first batch is {expected:.6g} against {conversion.loss:.6g} ({first.reading.loss} "
                f"against {second.reading.loss}), though the outputs agree. Look at sum against mean, from_logits, "
                "class weights, label smoothing and regularisers."
            )
        else:
            self.losses_agree = True
        return conversion

    def _compare_optimisers(self) -> None:
        """A side without an optimiser gets the other's."""
        sides = self.first, self.second
        for each in sides:
            each.variables, each.optimiser = own_job.with_optimised_weights(
                each.match.variables, each.reading.optimiser
            )
        trained = [{name for name, variable in each.variables.items() if variable.trained} for each in sides]
        for each, alone in zip(sides, (trained[0] - trained[1], trained[1] - trained[0]), strict=True):
            if alone:
                self.differences.append(
                    f"Only {each.side.name} trains {listed(sorted(alone), 4)}. Freeze the same in both."
                )
        if self.first.optimiser and self.second.optimiser:
            found = OptimiserDifferences(self.first.optimiser, self.second.optimiser)
            self.aligned += found.aligned
            self.differences += found.differences
            return
        for each, other in (sides, sides[::-1]):
            if other.reading.optimiser and trained[0] == trained[1]:
                each.optimiser, each.is_own_optimiser = other.optimiser, False
                self.aligned.append(f"{each.side.name} has no optimiser, and gets {other.side.name}'s.")

    def _share_batches(self, conversion: BatchConversion) -> None:
        """Give B the batches of A: for parity, and to be timed on unless both have a pipeline."""
        first, second = self.first, self.second
        folder = second.side.workspace.folder
        converted = second.parity_recording = conversion.recording(first.recording, folder / "converted.safetensors")
        if not (first.reading.is_made_up or second.reading.is_made_up or self.request.data):
            found = DataDifferences(converted, second.recording)
            self.aligned += found.findings
            self.differences += found.differences
        if not (self.has_pipelines or self.differences):
            second.recording = converted
        if first.validation and not (second.validation and self.has_pipelines):
            second.validation = conversion.recording(first.validation, folder / "converted-validation.safetensors")

    def job_of(self, each: _SideJob) -> RecordedJob:
        folder, request = each.side.workspace.folder, self.request.job_request()
        if not any(variable.trained for variable in each.variables.values()):
            raise InputError(f"The model of {each.side.source} has no trainable parameter.")
        workload = SideWorkload(
            each.side.source.factory,
            folder,
            own_job.model_inputs(each.recording),
            each.variables,
            training=Training(each.reading.objective, each.reading.loss, each.optimiser, each.is_own_optimiser),
            match=each.match,
            frameworks={side.side.source.framework for side in (self.first, self.second)},
        )
        settings = own_job.job_settings(request, each.recording, each.optimiser)
        notes = [f"{each.side.name}: {workload.training_sentence(settings)}", self._feeding_sentence()]
        notes += [f"{side.side.name}: {note}" for side in (self.first, self.second) for note in side.reading.notes]
        return RecordedJob(
            workload,
            settings,
            folder,
            description=own_job.describe_data(each.reading, each.recording, request, notes),
            recording=each.recording,
            validation=each.validation,
            parity_recording=each.parity_recording,
            has_own_pipeline=self.has_pipelines,
        )

    def _feeding_sentence(self) -> str:
        if self.has_pipelines:
            return f"Each side is timed with its own pipeline; B's is {self.second.reading.origin}."
        if self.differences:
            return "Each side replays its own recorded batches."
        return "Both sides replay A's batches, since they do not both have a pipeline."

    def parity_check(self, jobs: dict[str, RecordedJob], workspace: Workspace) -> ParityCheck:
        allowed = self.request.allow_different
        if self.differences:
            parity = Parity(tolerance=_TOLERANCE, adjustments=self.aligned, differences=self.differences)
            return Decided(parity, allowed, workspace)
        # torch runs any model in float64, and Keras only most.
        chosen = next((each for each in (self.first, self.second) if each.side.source.framework == "torch"), self.first)
        name, framework = chosen.side.name, chosen.side.source.framework
        job = jobs[name]
        assert isinstance(job.workload, SideWorkload)
        limit = "" if framework == "torch" else ", as far as its code allows that"
        aligned = [f"The reference is {name} in float64{limit}, on A's batches.", *self.aligned]
        if job.workload.unjudged_weights:
            aligned.append(
                "Batch norm's moving variance is not compared, since torch's is unbiased and Keras's is not."
            )
        reference = WorkerReference(job.workload, workspace, framework)
        return GateCheck(job, reference, self.request.precision, workspace, aligned, allowed)
