"""TFLite and ONNX files in their own runtimes, on one thread, with no framework loaded."""

import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.errors import Unavailable
from harness.workloads.signatures import Run, Tensors


def open_tflite(path: Path) -> Run:
    """Open the file in an interpreter that has the builtin ops alone."""
    interpreter_class = _library("ai_edge_litert.interpreter", "ai-edge-litert").Interpreter

    def new_runner() -> Any:
        # It takes inputs and gives outputs by name, which matters since the converter reorders them.
        return interpreter_class(str(path), num_threads=1).get_signature_runner()

    runner = new_runner()

    def run(inputs: Tensors) -> Tensors:
        nonlocal runner
        try:
            return dict(runner(**inputs))
        except Exception:
            runner = new_runner()  # one that has refused a shape is left half resized
            raise

    return run


def open_onnx(path: Path) -> Run:
    runtime = _library("onnxruntime", "onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def _library(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unavailable(
            f"No file is written unverified, and that needs {package}. Run 'pip install {package}'."
        ) from None
