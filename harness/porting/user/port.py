"""Porting a user's torch model: capture it, build and convert it, and verify each file."""

import contextlib
import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.data.file_source import Source
from harness.errors import InputError, TwinbenchError
from harness.files import scratch_folder
from harness.model.cases import EXAMPLE, Cases, judge, judge_quantised, load_cases, load_groups, within
from harness.model.factory_source import UserSource, captured
from harness.model.user_data import stage_data
from harness.porting.delivery import Output, deliver, other_models
from harness.porting.targets import LAYER_FILE, Target
from harness.progress import Progress
from harness.results.records import FORMAT
from harness.workers.launcher import LOG_FILE, Launcher
from harness.workers.worker import WorkerFailure
from harness.workloads.description import Tensors

_WRITER = "models_tf.convert.tasks:write_files"
_RUNNERS = {"keras": "models_tf.convert.tasks:run_keras", "torch": "models_torch.convert.tasks:run_state_dict"}
_SNIPPET = """\
import numpy as np
from ai_edge_litert.interpreter import Interpreter

run = Interpreter({path!r}).get_signature_runner()
outputs = run({inputs})  # your data
"""


@dataclass
class UserPort:
    source: UserSource
    formats: Sequence[str]
    dynamic: Sequence[str]
    data: Source | None
    quantisation: str | None
    launcher: Launcher
    progress: Progress

    def run(self, output: Output) -> dict[str, Any]:
        names = [Target("model", name).name for name in self.formats]
        self.source.refuse_replacing(output.folder, names)
        output.check(names)
        if self.quantisation == "int8" and not self.data:
            raise InputError("--quantize int8 calibrates on real inputs. Pass --data, such as an .npz of them.")
        with scratch_folder() as work:
            if self.data:
                stage_data(self.data, work / "data.npz")
            folder = output.make()
            self.launcher = dataclasses.replace(self.launcher, log=folder / LOG_FILE)
            report = self._best_attempt(work)
            if report["loops"]:
                report["notes"].append(f"{report['loops']} Python loop(s) stayed a loop.")
            if report["loops"] and "keras" in self.formats:
                self.source.refuse_replacing(folder, [LAYER_FILE])
                output.check([LAYER_FILE])
                names.append(LAYER_FILE)
                report["notes"][-1] += f" Import {LAYER_FILE} before you load model.keras."
            report |= {"folder": str(folder), "left_from_before": other_models(folder, names)}
            report["python"] = _snippet(folder, report) if "tflite" in self.formats and report["passed"] else None
            if report["passed"]:
                deliver([work / name for name in names], folder, report)
        return report

    def _best_attempt(self, work: Path) -> dict[str, Any]:
        report, inferred = self._attempt(work, cautious=False)
        if inferred and not report["passed"] and not any(file["quantised"] for file in report["files"]):
            self.progress("Trying again, more slowly, with no loop rolled and no axis freed unasked", None)
            with contextlib.suppress(TwinbenchError):  # then the first report is the better explanation
                return self._attempt(work, cautious=True)[0]
        return report

    def _attempt(self, work: Path, cautious: bool) -> tuple[dict[str, Any], bool]:
        """The report, and whether a loop was rolled or an axis freed unasked, either of which may be wrong."""
        found, built = self._write(work, cautious)
        cases = load_cases(work)
        rows = [self._check(Target("model", name), work, cases, found) for name in self.formats]
        for row in rows:
            row["convert_s"] = built["convert_s"].get(row["name"])
            if not row["passed"] and not row["quantised"]:
                row["first_wrong_layer"] = built["first_wrong_layer"].get(row["name"])
        report = report_head(self.source, "torch", found, cases)
        report |= {"passed": all(row["passed"] for row in rows), "loops": found["loops"], "files": rows}
        return report, bool(found["loops"]) or found["free"] != found["asked"]

    def _write(self, work: Path, cautious: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """What the capture found, and what the builder answered."""
        options = {"dynamic": self.dynamic, "cautious": cautious, "state_dict": "torch" in self.formats}
        with captured(self.source, self.launcher, work, _WRITER, self.progress, **options) as (found, keras):
            request = {"formats": self.formats, "quantisation": self.quantisation, "free": found["asked"]}
            keras.send(request | {"name": self.source.parsed.function, "tolerance": found["tolerance"]})
            activity = "Building the Keras model"
            try:
                while "answer" not in (event := keras.receive()):
                    self.progress(activity := f"Writing {event['file']}", None)
            except WorkerFailure as failure:
                if failure.exit_status == InputError.exit_status:
                    raise
                raise TwinbenchError(f"{activity} failed, so no file was written. {failure}") from None
        return found, event["answer"]

    def _check(self, target: Target, work: Path, cases: Cases, found: dict[str, Any]) -> dict[str, Any]:
        """A quantised file is only looked at once its float32 twin has passed."""
        self.progress(f"Verifying {target.name}", None)
        free, path = list(found["free" if target.reader else "asked"]), work / target.name
        own, task = within(cases, free), _RUNNERS.get(target.format, "harness.porting.user.running:run_converted")
        arguments: dict[str, Any] = {"work": str(work), "file": target.name, "cases": list(own)}
        arguments |= {"factory": self.source.factory} if target.format == "torch" else {}
        row = file_row(target.name, target.format, free)
        try:
            row["latency_s"] = self.launcher.call(target.reader, task, arguments).answer
            judgement = judge(own, load_groups(work / "found.npz"), found["tolerance"])
            row["error"] = judgement.error
            if self.quantisation and target.quantisable and not judgement.problem:
                before = {"float32_bytes": path.stat().st_size, "float32_latency_s": row["latency_s"]}
                (work / "quantised.tflite").replace(path)
                row["latency_s"] = self.launcher.call(None, task, arguments).answer
                judgement = judge_quantised(own, load_groups(work / "found.npz"))
                row["quantised"] = {"mode": self.quantisation, "rms_error": judgement.error, "cost": None, **before}
            problem = judgement.problem
        except WorkerFailure as failure:
            problem = f"It does not run. {failure}"
        if target.format == "tflite" and not problem and len(own) < len(cases):
            row["other_lengths"] = self._other_shapes(
                arguments | {"cases": [name for name in cases if name not in own]}
            )
        return row | {"bytes": path.stat().st_size, "passed": problem is None, "problem": problem}

    def _other_shapes(self, arguments: dict[str, Any]) -> str:
        try:
            careless = self.launcher.call(None, "harness.porting.user.running:misleads", arguments).answer
        except WorkerFailure:  # a crash is no refusal to rely on
            careless = True
        return "not_refused" if careless else "refused"


def _snippet(folder: Path, report: dict[str, Any]) -> str:
    inputs = (f"{name}=np.zeros({each['shape']}, np.{each['dtype']})" for name, each in report["inputs"].items())
    return _SNIPPET.format(path=str(folder / "model.tflite"), inputs=", ".join(inputs))


def file_row(name: str, kind: str, free: list[str]) -> dict[str, Any]:
    return {
        "name": name,
        "part": "model",
        "format": kind,
        "free_axes": free,
        "error": None,
        "latency_s": None,
        "quantised": None,
    }


def report_head(source: UserSource, framework: str, found: dict[str, Any], cases: Cases) -> dict[str, Any]:
    example = cases[EXAMPLE]
    return {
        "format": FORMAT,
        "kind": "port",
        "source": {"path": source.factory, "framework": framework, "weights": source.weights},
        "into": None,
        "parameters": found["parameters"],
        "inputs": _described(example.inputs),
        "outputs": _described(example.outputs),
        "axes": found.get("free", {}),
        "layers": [],
        "notes": found["notes"],
        "verification": {
            "tolerance": found["tolerance"],
            "cases": {name: [x.shape for x in case.inputs.values()] for name, case in cases.items()},
        },
    }


def _described(tensors: Tensors) -> dict[str, Any]:
    return {name: {"shape": x.shape, "dtype": x.dtype.name} for name, x in tensors.items()}
