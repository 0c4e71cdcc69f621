"""The subject of `--inference`: one model, or two hand-written ones, and the files that a port makes."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.comparing.answer_check import AnswerCheck, Expected
from harness.comparing.parity_checks import Decided
from harness.comparing.request import Request
from harness.comparing.sides import Side, arms_of_sides
from harness.comparing.subject import Subject
from harness.data.descriptions import DataDescription
from harness.errors import InputError, TwinbenchError, listed
from harness.frameworks import FRAMEWORKS, other_framework
from harness.model.axis_orders import moved_inputs
from harness.model.cases import EXAMPLE
from harness.model.inference_job import FAMILY, InferenceJob, ServedModel
from harness.model.inputs import fresh, resized, size_of
from harness.model.model_match import MatchModel, SurveyModel
from harness.model.source import Interface, ModelSource, UserData
from harness.model.source_outputs import RunSource
from harness.model.sources import source_to_serve
from harness.model.user_data import cut_pieces
from harness.model.workspace import Workspace
from harness.porting.delivery import OutputFolder
from harness.porting.export import Export
from harness.porting.port import port_source
from harness.porting.runtimes import RUNTIMES
from harness.porting.targets import Format
from harness.results.records import Parity
from harness.results.statuses import ArmStatus
from harness.workloads.arms import Arm, choose_arms
from harness.workloads.batch_layout import BatchLayout, Key
from harness.workloads.contract import CONVERTING
from harness.workloads.recorded_job import Recording
from harness.workloads.settings import Settings
from harness.workloads.signatures import WHOLE_MODEL, Tensors

_INPUTS = 4


def one_model(request: Request, workspace: Workspace) -> Subject:
    """Return a model in both frameworks, against each other and against its ported files."""
    _check_options(request)
    arms = choose_arms(FAMILY, request.arms, request.device)
    for framework in FRAMEWORKS:
        workspace.launcher.preload(framework, [CONVERTING])
    source = source_to_serve(request.workload, request.framework, request.job_request(), workspace)
    served = _Served.of(source, request, workspace)
    caveat = ""
    other = other_framework(source.framework)
    if any(arm.framework == other for arm in arms) and workspace.is_installed(other):
        source.convert(workspace, served.interface, cautious=False)
        caveat = source.twin_caveat
    check = AnswerCheck({arm.id: served.expected for arm in arms}, workspace)
    file_jobs = served.file_jobs(arms, check)
    workspace.end_workers()
    return Subject(served.job, arms, check, file_jobs, caveat=caveat)


def two_models(sides: tuple[Side, Side], request: Request, workspace: Workspace) -> Subject:
    """Return two hand-written models with A's weights, and the files that are ported from A."""
    _check_options(request)
    first, second = sides
    arms = arms_of_sides(sides, FAMILY, request)
    served = _Served.of(first.source, request, first.workspace)
    folders = first.workspace.folder, second.workspace.folder
    match = second.call(MatchModel(second.source, first.call(SurveyModel(first.source)), folders))
    other = _Served.of(second.source, request, second.workspace)
    answers = AnswerCheck({}, workspace, match.aligned, request.allow_different)
    jobs = {"A": served.job, "B": other.job}
    if not match.differences:
        source = dataclasses.replace(second.source, alignment=match.second.alignment)
        inputs = [moved_inputs(x, match.input_moves, other.interface.example) for x in served.job.inputs.read()]
        jobs["A"] = dataclasses.replace(served.job, workload=ServedModel(first.source, match.first.layer_names))
        jobs["B"] = dataclasses.replace(
            served.job,
            workload=ServedModel(source, match.second.layer_names),
            inputs=_saved(inputs, folders[1]),
        )
        for arm in arms:
            forms = match.first.output_forms, (match.first if arm.side == "A" else match.second).output_forms
            answers.expected[arm.id] = dataclasses.replace(served.expected, forms=forms, is_named=arm.side == "A")
    own_jobs = {arm.id: jobs[arm.side] for arm in arms}
    described = {"against": str(second.source)}
    if not match.differences:
        return Subject(jobs["A"], arms, answers, own_jobs | served.file_jobs(arms, answers), described)
    arms = [arm for arm in arms if arm.framework in FRAMEWORKS]
    check = Decided(Parity(differences=match.differences), request.allow_different, workspace)
    return Subject(jobs["A"], arms, check, own_jobs, described)


def _check_options(request: Request) -> None:
    if request.loss or request.target_loss is not None:
        raise InputError("--inference trains nothing, so leave out --loss and --target-loss.")
    if request.precision == "bf16":
        raise InputError("--inference has no bf16. For smaller numbers, add tflite:float16 or tflite:int8 to --arms.")


@dataclass(frozen=True)
class _Served:
    """A source with the inputs that it is timed on."""

    source: ModelSource
    interface: Interface
    data: UserData | None
    job: InferenceJob
    expected: Expected
    request: Request
    workspace: Workspace

    @classmethod
    def of(cls, source: ModelSource, request: Request, workspace: Workspace) -> "_Served":
        workspace.progress("Running the source", None)
        settings = source.serving_settings(request.settings)
        interface = source.describe(workspace, ())
        example = interface.example
        if "batch" in interface.axes:
            given = size_of(example, interface.axes["batch"])
            settings = settings.changed({"batch_size": request.settings.get("batch_size", given)})
            if settings.batch_size != given:
                example = resized(example, interface.axes, {"batch": settings.batch_size})
                interface = dataclasses.replace(interface, free={"batch": interface.axes["batch"], **interface.free})
        elif "batch_size" in request.settings:
            raise InputError("The model runs only at its example's batch size. Change that, not --batch-size.")
        else:
            settings = settings.changed({"batch_size": 1})
        data = source.read_data(request.data, quantising=True) if request.data else None
        inputs = _inputs(dataclasses.replace(interface, example=example), data, settings)
        titles = [EXAMPLE, *map(str, range(1, len(inputs)))]
        outputs = workspace.call(interface.framework, RunSource(source, dict(zip(titles, inputs, strict=True)), False))
        inputs = [x for title, x in zip(titles, inputs, strict=True) if title in outputs]
        recording = _saved(inputs, workspace.folder)
        description = _describe(recording, request, settings, interface)
        job = InferenceJob(ServedModel(source), settings, workspace.folder, description=description, inputs=recording)
        expected = Expected.of(source, inputs, [outputs[title] for title in titles if title in outputs], interface)
        return cls(source, interface, data, job, expected, request, workspace)

    def file_jobs(self, arms: Sequence[Arm], check: AnswerCheck) -> dict[str, InferenceJob]:
        """Port the source for each arm that runs a file. One whose port fails is stopped by the `check`."""
        jobs = {}
        port = functools.cache(self._port)
        for arm in arms:
            if arm.framework in FRAMEWORKS:
                continue
            if self.request.device != "cpu":
                check.stopped[arm.id] = ArmStatus.UNAVAILABLE, "A ported file is run on the CPU. Pass --device cpu."
                continue
            if not self.workspace.is_installed("tf"):
                check.stopped[arm.id] = ArmStatus.UNAVAILABLE, "A port needs TensorFlow. Run 'pip install tensorflow'."
                continue
            file_format = Format(arm.framework)
            try:
                file = port(file_format, None if arm.mode == "float32" else arm.mode)
            except TwinbenchError as error:
                check.stopped[arm.id] = ArmStatus.FAILED, f"Its port failed. {error}"
                continue
            opener = functools.partial(RUNTIMES[file_format], file, self.request.launcher().thread_count)
            jobs[arm.id] = dataclasses.replace(self.job, open_file=opener, file=file)
        return jobs

    def _port(self, file_format: Format, quantisation: str | None) -> Path:
        """Return the file that `twinbench port` writes, verified as always."""
        outer = self.workspace
        folder = outer.folder / f"{file_format}-{quantisation or 'float32'}"
        folder.mkdir()
        data = self.data
        if quantisation == "int8" and data is None:
            data = self.source.read_data(None, quantising=True) or UserData("the example", self.interface.example)
        dynamic = ["batch"] if "batch" in self.interface.free else []
        workspace = Workspace(outer.launcher, folder, outer.progress)
        try:
            output = OutputFolder(folder / "ported", overwrite=False)
            report = port_source(
                self.source, Export([file_format], quantisation, None), data, dynamic, output, workspace
            )
        finally:
            workspace.end_workers()
        if not report["passed"]:
            raise TwinbenchError(" ".join(row["problem"] for row in report["files"] if row["problem"]))
        return Path(report["folder"], WHOLE_MODEL + file_format.suffix)


def _inputs(interface: Interface, data: UserData | None, settings: Settings) -> list[Tensors]:
    """Return a few inputs of the example's shape: pieces of the data, or else the example and others like it."""
    if data:
        return cut_pieces(dataclasses.replace(data, pieces=_INPUTS), interface)
    generator = np.random.default_rng(settings.seed)
    return [
        interface.example,
        *(fresh(interface.example, generator, False, interface.scaling) for _ in range(1, _INPUTS)),
    ]


def _saved(inputs: Sequence[Tensors], folder: Path) -> Recording:
    layout = BatchLayout(tuple(map(Key, inputs[0])), None)
    return Recording.save(folder / "inputs.safetensors", layout, inputs, len(inputs))


def _describe(inputs: Recording, request: Request, settings: Settings, interface: Interface) -> DataDescription:
    shapes = listed(f"{name} {shape}" for name, shape in inputs.shapes[0].items())
    return {
        "source": request.data.given_paths() if request.data else f"inputs like the example's {shapes}",
        "sha256": inputs.sha256(),
        "train_examples": len(inputs) * settings.batch_size,
        "notes": ["A call takes NumPy arrays and gives NumPy arrays.", *interface.notes],
    }
