"""The work folder of one port: files are written and checked here, and reach the user only if all are right."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.errors import TwinbenchError
from harness.model.checkpoint import LAST_FILE, Checkpoint
from harness.numerics import first_differing_layer
from harness.porting.cases import Cases
from harness.porting.targets import INPUTS, OUTPUTS, Target
from harness.porting.verifying import TOLERANCE, Judge
from harness.progress import Progress
from harness.workers.launcher import Launcher
from harness.workers.worker import WorkerFailure


class Bench:
    def __init__(
        self,
        work: Path,
        model: Checkpoint,
        cases: Cases,
        launcher: Launcher,
        onnx_exporter: str | None,
        progress: Progress,
    ) -> None:
        self.work, self.model, self.cases, self.launcher = work, model, cases, launcher
        self.chosen_exporter, self.progress, self.source_framework = onnx_exporter, progress, model.framework
        self.convert_s: dict[str, float] = {}
        self.activity = ""
        model.save(work / LAST_FILE)
        np.savez(work / "inputs.npz", allow_pickle=False, **cases.inputs)
        if cases.calibration is not None:
            np.save(work / "calibration.npy", cases.calibration)
        for folder in ("float", "quantised"):
            (work / folder).mkdir()

    @property
    def onnx_exporter(self) -> str:
        return self.chosen_exporter or self.source_framework

    def _begin(self, activity: str) -> None:
        self.activity = activity
        self.progress(activity, None)

    def _call(self, framework: str | None, task: str, **arguments: Any) -> Any:
        return self.launcher.call(
            framework,
            f"harness.porting.tasks:{task}",
            {**arguments, "work": str(self.work)},
            listener=lambda event: self._begin(f"Writing {event['file']}"),
        ).answer

    def run_source(self, file: Path | None) -> Judge:
        """A checkpoint is run in the framework that trained it or, where that is not installed, in the other."""
        self._begin("Running the source")
        try:
            self._call(self.source_framework, "run_source", file=file and str(file))
        except WorkerFailure as failure:
            if failure.status != "unavailable":
                raise
            self.source_framework = "torch" if self.source_framework == "tf" else "tf"
            self._call(self.source_framework, "run_source", file=None)
        return Judge(self.model, self.cases, dict(np.load(self.work / "source.npz")))

    def write(self, targets: Sequence[Target], quantisation: str | None) -> None:
        for framework in dict.fromkeys(target.writer(self.onnx_exporter) for target in targets):
            own = [target for target in targets if target.writer(self.onnx_exporter) == framework]
            self._begin(f"Writing {own[0].name}")
            try:
                self.convert_s |= self._call(framework, "write_files", targets=own, quantisation=quantisation)
            except WorkerFailure as failure:
                raise TwinbenchError(f"{self.activity} failed, so no file was written. {failure}") from None

    def check(self, target: Target, judge: Judge, quantisation: str | None) -> dict[str, Any]:
        """The file's row in the report. A quantised file is only looked at once its float32 twin has passed."""
        self._begin(f"Verifying {target.name}")
        path = self.work / "float" / target.name
        row: dict[str, Any] = {
            "name": target.name,
            **target._asdict(),
            "inputs": INPUTS[target.part],
            "outputs": OUTPUTS[target.part],
        }
        row |= {"convert_s": self.convert_s[target.name], "error": None, "latency_s": None, "quantised": None}
        try:
            row |= self._run(target, path)
            judgement = judge.exact(target, dict(np.load(self.work / "found.npz")))
            row["error"] = judgement.error
            if quantisation and target.quantisable and not judgement.problem:
                before = {"float32_bytes": path.stat().st_size, "float32_latency_s": row["latency_s"]}
                path = (self.work / "quantised" / target.name).replace(path)
                row |= self._run(target, path)
                found = dict(np.load(self.work / "found.npz"))
                judgement = judge.quantised(found)
                cost = None if judgement.problem else judge.cost(found)
                row["quantised"] = {"mode": quantisation, "rms_error": judgement.error, "cost": cost, **before}
            problem = judgement.problem
        except WorkerFailure as failure:
            problem = f"It does not run. {failure}"
        return row | {"bytes": path.stat().st_size, "passed": problem is None, "problem": problem}

    def _run(self, target: Target, path: Path) -> dict[str, Any]:
        wrong = self.cases.wrong_lengths
        ran = self._call(target.reader, "run_file", target=target, file=str(path), wrong_lengths=wrong)
        lengths = "any" if not wrong else "not_refused" if ran["accepts_wrong_length"] else "refused"
        return {"latency_s": ran["latency_s"], "other_lengths": lengths}

    def first_wrong_layer(self, target: Target, judge: Judge) -> str | None:
        """Converted files hide their layers, so the model is converted again with every layer's input as an output."""
        self._begin(f"Looking for the first wrong layer of {target.name}")
        x, whole = (
            self.model.workload.traced_input(next(iter(self.cases.inputs.values()))),
            target._replace(part="model"),
        )
        np.save(self.work / "traced.npy", np.ascontiguousarray(x))
        try:
            tapped = (
                None if whole.reader else self._call(whole.writer(self.onnx_exporter), "write_tapped", target=whole)
            )
            layers = self._call(whole.reader, "trace_file", target=whole, layers=tapped)
        except WorkerFailure:
            return None
        exact, scaling = judge.reference(x, trace=True), self.model.preprocessing.scaling
        output = scaling.invert(exact.outputs) if scaling else exact.outputs
        found = list(zip(layers, np.load(self.work / "taps.npz").values(), strict=True))
        return first_differing_layer(found, [*exact.layer_inputs, ("output", output)], TOLERANCE)
