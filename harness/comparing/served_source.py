"""A source of `--inference`, with the inputs that it is timed on and the files that are ported from it."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.comparing.answer_check import AnswerCheck, Expected
from harness.comparing.request import Request
from harness.data.descriptions import DataDescription
from harness.errors import InputError, TwinbenchError, listed
from harness.frameworks import FRAMEWORKS
from harness.model.cases import EXAMPLE
from harness.model.inference_job import InferenceJob, ServedModel
from harness.model.inputs import fresh, resized, size_of
from harness.model.source import Interface, ModelSource, UserData
from harness.model.source_outputs import RunSource
from harness.model.user_data import cut_pieces
from harness.model.workspace import Workspace
from harness.output import OutputFolder
from harness.porting.export import Export
from harness.porting.port import port_source
from harness.porting.quantising.request import Quantising
from harness.porting.runtimes import RUNTIMES
from harness.porting.targets import Format
from harness.results.statuses import ArmStatus
from harness.tflite.modes import Mode
from harness.workloads.arms import Arm
from harness.workloads.batch_layout import BatchLayout, Key
from harness.workloads.recorded_job import Recording
from harness.workloads.settings import Settings
from harness.workloads.signatures import WHOLE_MODEL, Tensors

_INPUTS = 4


@dataclass(frozen=True)
class ServedSource:
    """A source with the inputs that it is timed on."""

    source: ModelSource
    interface: Interface
    data: UserData | None
    job: InferenceJob
    expected: Expected
    request: Request
    workspace: Workspace

    @classmethod
    def of(cls, source: ModelSource, request: Request, workspace: Workspace) -> "ServedSource":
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
        recording = saved_inputs(inputs, workspace.folder)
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
        if quantisation and Mode(quantisation).activations and data is None:
            data = self.source.read_data(None, quantising=True) or UserData("the example", self.interface.example)
        dynamic = ["batch"] if "batch" in self.interface.free else []
        workspace = Workspace(outer.launcher, folder, outer.progress)
        try:
            with OutputFolder(folder / "ported") as output:
                destination = Export([file_format], Quantising.checked(quantisation, (), None), None)
                report = port_source(self.source, destination, data, dynamic, output, workspace)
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


def saved_inputs(inputs: Sequence[Tensors], folder: Path) -> Recording:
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
