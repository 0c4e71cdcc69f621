"""TFLite and ONNX files in their own runtimes, with no framework loaded."""

import importlib
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from harness.errors import Unavailable
from harness.porting.targets import Format
from harness.results.port_report import Scale
from harness.workloads.signatures import Run, Tensors, TensorSpec

_ONNX_TYPES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Opened:
    """A file as a function from named inputs to named outputs."""

    inputs: dict[str, TensorSpec]
    run: Run
    """It takes and gives tensors as the file has them, whereas a call of this object takes and gives floats for all."""
    scales: dict[str, Scale] = field(default_factory=dict)
    """Of the inputs and outputs that are quantised."""

    def __call__(self, inputs: Tensors) -> Tensors:
        return self.dequantised(self.run(self.quantised(inputs))) if self.scales else self.run(inputs)

    def quantised(self, inputs: Tensors) -> Tensors:
        return {name: _as_integers(x, self.scales[name]) if name in self.scales else x for name, x in inputs.items()}

    def dequantised(self, outputs: Tensors) -> Tensors:
        return {name: _as_floats(y, self.scales[name]) if name in self.scales else y for name, y in outputs.items()}


class _WithoutSignature:
    """Calls a TFLite file by the names of its tensors, as LiteRT's runner does by those of a signature."""

    def __init__(self, interpreter: Any) -> None:
        self.interpreter = interpreter

    def get_input_details(self) -> dict[str, Any]:
        return {each["name"]: each for each in self.interpreter.get_input_details()}

    def get_output_details(self) -> dict[str, Any]:
        return {each["name"]: each for each in self.interpreter.get_output_details()}

    def __call__(self, **inputs: np.ndarray) -> Tensors:
        interpreter, details = self.interpreter, self.get_input_details()
        for name, x in inputs.items():
            interpreter.resize_tensor_input(details[name]["index"], x.shape)
        interpreter.allocate_tensors()
        for name, x in inputs.items():
            interpreter.set_tensor(details[name]["index"], x)
        interpreter.invoke()
        return {each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()}


def open_tflite(file: Path | bytes, threads: int = 1) -> Opened:
    """Open the file in an interpreter that has the builtin ops alone."""
    interpreter_class = _library("ai_edge_litert.interpreter", "ai-edge-litert").Interpreter
    model = {"model_content": file} if isinstance(file, bytes) else {"model_path": str(file)}

    def new_runner() -> Any:
        # It takes inputs and gives outputs by name, which matters since the converter reorders them.
        interpreter = interpreter_class(**model, num_threads=threads)
        signatures = list(interpreter.get_signature_list())
        return interpreter.get_signature_runner(signatures[0]) if signatures else _WithoutSignature(interpreter)

    runner = new_runner()
    input_scales, output_scales = _scales(runner.get_input_details()), _scales(runner.get_output_details())

    def run(inputs: Tensors) -> Tensors:
        nonlocal runner
        try:
            return dict(runner(**inputs))
        except Exception:
            runner = new_runner()  # one that has refused a shape is left half resized
            raise

    specs = {}
    for name, details in runner.get_input_details().items():
        shape = tuple(int(size) if size >= 0 else None for size in details["shape_signature"])
        specs[name] = TensorSpec(shape, "float32" if name in input_scales else np.dtype(details["dtype"]).name, ())
    return Opened(specs, run, input_scales | output_scales)


def _scales(details: dict[str, Any]) -> dict[str, Scale]:
    found = {}
    for name, each in details.items():
        scale, zero_point = each["quantization"]
        if scale:
            found[name] = Scale(dtype=np.dtype(each["dtype"]).name, scale=scale, zero_point=zero_point)
    return found


def _as_integers(x: np.ndarray, scale: Scale) -> np.ndarray:
    """Return floats as the integers that a file takes. NaN becomes 0, and what is out of range saturates."""
    limits = np.iinfo(scale["dtype"])
    whole = np.rint(np.where(x == x, x, 0).astype(np.float64) / scale["scale"]) + scale["zero_point"]
    return np.asarray(np.minimum(np.maximum(whole, limits.min), limits.max), scale["dtype"])


def _as_floats(x: np.ndarray, scale: Scale) -> np.ndarray:
    return np.asarray((x.astype(np.float32) - scale["zero_point"]) * np.float32(scale["scale"]))


def open_onnx(path: Path, threads: int = 1) -> Opened:
    runtime = _library("onnxruntime", "onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    specs = {}
    for each in session.get_inputs():
        dtype = each.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(size if isinstance(size, int) else None for size in each.shape)
        specs[each.name] = TensorSpec(shape, _ONNX_TYPES.get(dtype, dtype), ())
    return Opened(specs, lambda inputs: dict(zip(names, session.run(None, inputs), strict=True)))


RUNTIMES = {Format.TFLITE: open_tflite, Format.ONNX: open_onnx}


def _library(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unavailable(
            f"No file is written unverified, and that needs {package}. Run 'pip install {package}'."
        ) from None
