"""TFLite and ONNX files in their own runtimes, with no framework loaded."""

import importlib
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from harness.errors import Unavailable
from harness.porting.targets import Format
from harness.workloads.signatures import Run, Tensors, TensorSpec

_ONNX_TYPES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class Opened:
    """A file as a function from named inputs to named outputs."""

    inputs: dict[str, TensorSpec]
    run: Run

    def __call__(self, inputs: Tensors) -> Tensors:
        return self.run(inputs)


class _WithoutSignature:
    """Calls a TFLite file by the names of its tensors, as LiteRT's runner does by those of a signature."""

    def __init__(self, interpreter: Any) -> None:
        self.interpreter = interpreter

    def get_input_details(self) -> dict[str, Any]:
        return {each["name"]: each for each in self.interpreter.get_input_details()}

    def __call__(self, **inputs: np.ndarray) -> Tensors:
        interpreter, details = self.interpreter, self.get_input_details()
        for name, x in inputs.items():
            interpreter.resize_tensor_input(details[name]["index"], x.shape)
        interpreter.allocate_tensors()
        for name, x in inputs.items():
            interpreter.set_tensor(details[name]["index"], x)
        interpreter.invoke()
        return {each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()}


def open_tflite(path: Path, threads: int = 1) -> Opened:
    """Open the file in an interpreter that has the builtin ops alone."""
    interpreter_class = _library("ai_edge_litert.interpreter", "ai-edge-litert").Interpreter

    def new_runner() -> Any:
        # It takes inputs and gives outputs by name, which matters since the converter reorders them.
        interpreter = interpreter_class(str(path), num_threads=threads)
        signatures = list(interpreter.get_signature_list())
        return interpreter.get_signature_runner(signatures[0]) if signatures else _WithoutSignature(interpreter)

    runner = new_runner()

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
        specs[name] = TensorSpec(shape, np.dtype(details["dtype"]).name, ())
    return Opened(specs, run)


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
