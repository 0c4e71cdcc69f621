"""Inside workers without a framework: changing a converted TFLite file, and finding out how it runs.

They import `harness.tflite` only when they run, since the harness must start where LiteRT is not installed.
"""

import importlib.util
from dataclasses import dataclass
from pathlib import Path

from harness.graph.layer_names import NumberedLayers
from harness.numerics import relative_error
from harness.porting.runtimes import open_tflite
from harness.results.port_report import MicroRun, OpProfile
from harness.workers.task import Context, Task
from harness.workloads.signatures import Tensors


@dataclass(frozen=True)
class MakeLean(Task[None]):
    """Name each op after its layer, and run the passes."""

    path: Path
    layers: NumberedLayers

    def run(self, context: Context) -> None:
        from harness.tflite import flatbuffer, naming, passes

        model = flatbuffer.read(self.path.read_bytes())
        naming.name_ops(model, self.layers)
        passes.make_lean(model)
        self.path.write_bytes(flatbuffer.write(model))


@dataclass(frozen=True)
class AddShapeChecks(Task[None]):
    path: Path

    def run(self, context: Context) -> None:
        from harness.tflite import flatbuffer, shape_checks

        model = flatbuffer.read(self.path.read_bytes())
        shape_checks.add_shape_checks(model)
        self.path.write_bytes(flatbuffer.write(model))


@dataclass(frozen=True)
class ProfileOps(Task[OpProfile]):
    path: Path
    inputs: Tensors

    def run(self, context: Context) -> OpProfile:
        from harness.tflite import flatbuffer, profile

        model, inputs = flatbuffer.read(self.path.read_bytes()), open_tflite(self.path).quantised(self.inputs)
        return profile.profile(model, [inputs[name] for name in model.input_names])


def has_micro() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


@dataclass(frozen=True)
class RunInMicro(Task[MicroRun]):
    path: Path
    inputs: Tensors
    is_slow: bool
    """Its plain kernels may take a hundred times as long as LiteRT's, so a slow file is only prepared."""

    def run(self, context: Context) -> MicroRun:
        from harness.tflite import flatbuffer, ir, micro

        content = self.path.read_bytes()
        model = flatbuffer.read(content)
        if any(ir.FREE in (x.shape or ())[1:] for x in model.main.inputs):
            return MicroRun(runs=False, problem="it takes no free axes", arena_bytes=None)
        # It has no free batch either, and takes that for 1.
        named = zip(model.input_names, model.main.inputs, strict=True)
        inputs = {name: self.inputs[name] if x.fixed_shape is not None else self.inputs[name][:1] for name, x in named}
        file = open_tflite(content)
        stored = None if self.is_slow else list(file.quantised(inputs).values())
        result, outputs = micro.run_in_micro(content, stored, len(model.output_names))
        if outputs:
            found = file.dequantised(dict(zip(model.output_names, outputs, strict=True)))
            errors = [relative_error(found[name].ravel(), y.ravel()) for name, y in file(inputs).items()]
            result["difference"] = min(1.0, max(errors))
        return result
