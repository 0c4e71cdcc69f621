"""A registered workload as a source. It brings hand-written twins, a NumPy reference, and perhaps extra signatures."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.data.file_source import Source
from harness.data.windows import Batch, Windows
from harness.errors import InputError, adding_to_input_errors
from harness.frameworks import framework_module, other_framework
from harness.model.architecture import architecture_name, not_ours
from harness.model.cases import Difficulty, standardised_pair
from harness.model.checkpoint import Checkpoint, better_checkpoint_note, load_checkpoint
from harness.model.checkpoint import Run as TrainingRun
from harness.model.layer_trace import OUTPUT
from harness.model.ported_file import is_ported_file, read_ported_file
from harness.model.source import Answered, Conversion, Interface, JobRequest, Model, ModelSource, UserData
from harness.model.workspace import Workspace
from harness.numerics import PORT_TOLERANCE
from harness.results.port_report import PortReport
from harness.workers.launcher import Launcher
from harness.workers.task import Context
from harness.workloads.contract import LayerCall, State, Trace
from harness.workloads.description import ModelWorkload, WindowWorkload
from harness.workloads.job import Job
from harness.workloads.preparation import prepare_job
from harness.workloads.reference import Pass, Reference, in_precision
from harness.workloads.settings import Settings, settings_of_a_given_model
from harness.workloads.signatures import NEXT_STATE, STREAM, Run, Tensors

_FRESH_EXAMPLES = 16
_CALIBRATED_ROWS, _HELD_OUT_ROWS, _MOST_WINDOWS = 20_000, 30_000, 256


@dataclass(frozen=True, eq=False)
class BuiltinSource(ModelSource):
    """A workload to compare or, with the checkpoint that was read from `path`, a trained model to port."""

    workload: WindowWorkload
    trained: Checkpoint | None = None
    path: Path | None = None

    @classmethod
    def read(cls, path: Path, launcher: Launcher) -> "BuiltinSource":
        """Read a checkpoint, a training run's folder, or the Keras or torch file of an earlier port."""
        if path.suffix.lower() in (".tflite", ".onnx"):
            raise not_ours(path)
        checkpoint = read_ported_file(path, launcher) if is_ported_file(path) else load_checkpoint(path)
        for name, value in checkpoint.state.weights.items():
            if not np.isfinite(value).all():
                raise InputError(
                    f"{path} holds NaN or infinity in {name}. Port weights from before the training diverged."
                )
        return cls(checkpoint.workload, checkpoint.without_optimiser(), path)

    def __str__(self) -> str:
        return str(self.path or self.workload.name)

    @property
    def checkpoint(self) -> Checkpoint:
        assert self.trained is not None
        return self.trained

    @property
    def family(self) -> str:
        return self.workload.family

    def job(self, request: JobRequest, workspace: Workspace) -> tuple[Job, Reference | None]:
        if request.loss:
            raise InputError("--loss is for your own model, FILE.py:FACTORY. A workload brings its own.")
        # Steps of one size are what is timed, so the smaller last batch is dropped unless it is asked for.
        settings = self.workload.defaults.changed({"last_batch": "drop", **request.settings})
        workspace.progress("Preparing the data", None)
        job = prepare_job(self.workload, settings, request.data, workspace.folder, request.settings)
        return job, self.workload.reference() if isinstance(self.workload, ModelWorkload) else None

    def with_first_weights(self, request: JobRequest, workspace: Workspace) -> "BuiltinSource":
        """Return the workload as a model that has not been trained. What a call costs does not depend on that."""
        if not isinstance(self.workload, ModelWorkload):
            raise InputError(f"'{self.workload.name}' has no model, so leave out --inference.")
        chosen = {name: value for name, value in request.settings.items() if name != "batch_size"}
        job = prepare_job(self.workload, self.workload.defaults.changed(chosen), request.data, workspace.folder, chosen)
        run = TrainingRun("torch:eager", None, job.data_description["sha256"])
        checkpoint = Checkpoint(
            self.workload, job.settings, job.examples.preprocessing, State(job.initial_weights()), run
        )
        return dataclasses.replace(self, trained=checkpoint)

    def described(self) -> dict[str, Any]:
        return self.workload.describe(self.checkpoint.settings)

    def serving_settings(self, chosen: Mapping[str, Any]) -> Settings:
        return settings_of_a_given_model(chosen) if self.path else self.checkpoint.settings.changed(chosen)

    @property
    def framework(self) -> str:
        return self.checkpoint.framework

    @property
    def default_formats(self) -> Sequence[str]:
        return "keras", "tflite", "onnx", "torch"

    @property
    def files(self) -> list[Path]:
        return []  # a ported file that was trained further may be ported in place

    def read_data(self, data: Source | None, quantising: bool) -> UserData | None:
        model = self.checkpoint
        if data is None and not (quantising and model.has_training_data()):
            return None
        data, note = model.later_source(data)
        with adding_to_input_errors(note):
            examples = model.workload.examples(model.settings, data, model.preprocessing)
        generator = np.random.default_rng([model.settings.seed, 6])
        dtype = model.workload.input_spec(model.settings).dtype
        calibration = _some_windows(examples.train, _CALIBRATED_ROWS, generator)["x"].astype(dtype)
        held_out_rows = _HELD_OUT_ROWS if quantising else _FRESH_EXAMPLES * model.settings.window
        held_out = _some_windows(examples.validation or examples.train, held_out_rows, generator)
        held_out["x"] = held_out["x"].astype(dtype)
        origin = ", ".join(data.given_paths()) if data else "the synthetic training data"
        if note:
            origin += f" ({note})"
        return UserData(origin, {"x": calibration}, len(calibration), held_out, examples.validation is not None)

    def describe(self, workspace: Workspace, dynamic: Sequence[str]) -> Interface:
        model = self.checkpoint
        spec, window = model.workload.input_spec(model.settings), model.settings.window
        generator = np.random.default_rng([model.settings.seed, 6])
        scaled = model.workload.fresh_input(model.settings, 1 + _FRESH_EXAMPLES, generator)
        raw = np.ascontiguousarray(self._raw(scaled), spec.dtype)
        example = {"x": raw[:1]}
        axes = {"batch": [("x", 0)]}
        refused = []
        if spec.length is None:
            axes["time"] = [("x", 1)]
        else:
            refused = [{"x": np.resize(raw, (1, length, spec.channels))} for length in (window + 1, 2 * window)]
        scaling = model.preprocessing.scaling
        signatures = model.workload.extra_signatures(model.settings)
        framework = self.framework if workspace.is_installed(self.framework) else other_framework(self.framework)
        note = better_checkpoint_note(model, self.path) if self.path else None
        return Interface(
            notes=[note] if note else [],
            framework=framework,
            example=example,
            traced_example=model.workload.traced_batch({"x": raw}),
            axes=axes,
            free=axes,
            parameters=model.workload.parameter_count(model.settings),
            tolerance=PORT_TOLERANCE,
            onnx_exporter=framework,
            scaling={"x": scaling, "output": scaling} if scaling else {},
            samples={"a batch of random examples": {"x": raw[1:]}},
            refused=refused,
            difficulties=[Difficulty.HARD],
            signatures=signatures,
            extra_outputs=[name for each in signatures for name in each.outputs if name not in ("output", NEXT_STATE)],
        )

    def convert(self, workspace: Workspace, interface: Interface, cautious: bool) -> Conversion:
        return Conversion(interface.free)  # both twins exist already

    def make_stream(self, workspace: Workspace, chunk: int | None, folder: Path) -> None:
        workload = self.checkpoint.workload
        if not any(each.name == STREAM for each in workload.extra_signatures(self.checkpoint.settings)):
            raise InputError(f"{workload.name} cannot stream: {workload.why_no_stream}. Leave out --stream.")
        if chunk not in (None, 1):
            raise InputError(f"The stream of {workload.name} takes one frame in each call. Leave out --chunk.")

    def original(self, context: Context) -> Run:
        """Return the twin with its scaling done in NumPy, so that a file's own scaling is checked too.

        If the source is a model file, that gives the output itself.
        """
        model = self.checkpoint
        predictor = context.backend.predictor(model.workload, model.settings, model.state.weights)
        file = None
        if self.path and is_ported_file(self.path):
            file = framework_module(context.framework, "convert.builtin_model").open_file(self.path)

        def run(inputs: Tensors) -> Tensors:
            x = self._scaled(inputs["x"])
            output = file(inputs)["output"] if file else self._raw(predictor.call("__call__", x))
            return {"output": output, **model.workload.extra_outputs(model.settings, predictor, x)}

        return run

    def load(self, context: Context, folder: Path) -> Model:
        make = framework_module(context.framework, "convert.builtin_model").BuiltinModel
        model: Model = context.keep(self.path, lambda: make(self.checkpoint))
        return model

    def trace(self, workspace: Workspace, interface: Interface) -> Trace:
        exact = self._exact(interface.traced_example["x"], trace=True)
        return [*exact.trace, LayerCall(OUTPUT, inputs=self._raw(exact.outputs))]

    def undecided(self, inputs: Tensors, outputs: Tensors, scale: float) -> np.ndarray | None:
        """Mask each sequence from a codebook's near-tie on, or from where the source drifts from its float64."""
        scaling = self.checkpoint.preprocessing.scaling
        if not self.checkpoint.workload.feeds_back or scaling is None:
            return None
        exact = self._exact(inputs["x"])
        precise, source = standardised_pair(scaling.invert(exact.outputs), outputs["output"], scaling)
        decided_by_rounding = ~(np.abs(precise - source) <= scale * PORT_TOLERANCE / 2)
        if exact.undecided is not None:
            decided_by_rounding |= exact.undecided
        return np.logical_or.accumulate(decided_by_rounding.any(-1), 1)

    def quality(self, workspace: Workspace, answers: Sequence[Answered]) -> tuple[str, float]:
        ((_, outputs, held_out),) = answers
        batch = {**held_out, "x": self._scaled(held_out["x"].astype(np.float64))}
        output = self._scaled(outputs["output"].astype(np.float64))
        return self.checkpoint.workload.quality(self.checkpoint.settings, output, batch)

    def add_to_report(self, report: PortReport) -> None:
        model = self.checkpoint
        spec = model.workload.input_spec(model.settings)
        report["source"]["weights_sha256"] = model.weights_sha256()
        report["workload"] = model.workload.name
        report["architecture"] = architecture_name(model.workload, model.settings)
        report["input"] = {"shape": (None, spec.length, spec.channels), "dtype": spec.dtype}
        report["window"] = model.settings.window
        report["preprocessing"] = dataclasses.asdict(model.preprocessing)
        # The model has one input, and format 1 gives that one's shape for each case, not a list of shapes.
        verification = report["verification"]
        verification["cases"] = {title: shapes[0] for title, shapes in verification["cases"].items()}

    def _exact(self, x: np.ndarray, trace: bool = False) -> Pass:
        """Run the reference in float64 on a raw input."""
        model = self.checkpoint
        batch = {"x": self._scaled(x.astype(np.float64)), **model.workload.blank_labels(model.settings, len(x))}
        weights = in_precision(model.state.weights, np.float64)
        return model.workload.reference().run(model.settings, weights, batch, training=False, trace=trace)

    def _scaled(self, raw: np.ndarray) -> np.ndarray:
        scaling = self.checkpoint.preprocessing.scaling
        return scaling.apply(raw) if scaling else raw

    def _raw(self, scaled: np.ndarray) -> np.ndarray:
        scaling = self.checkpoint.preprocessing.scaling
        return scaling.invert(scaled) if scaling else scaled


def _some_windows(windows: Windows, rows: int, generator: np.random.Generator) -> Batch:
    count = min(len(windows), max(2, min(_MOST_WINDOWS, rows // windows.window)))
    return windows.take(generator.choice(len(windows), count, replace=False))
