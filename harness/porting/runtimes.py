"""TFLite and ONNX files in their own runtimes, on one thread, with no framework loaded."""

import importlib
from pathlib import Path
from types import ModuleType

import numpy as np

from harness.errors import Unavailable
from harness.porting.contract import Opened
from harness.workloads.description import Tensors


def open_tflite(path: Path) -> Opened:
    """This interpreter has the builtin ops alone. Inputs and outputs go by name, since the converter reorders them."""
    interpreter = _library("ai_edge_litert.interpreter", "ai-edge-litert").Interpreter(str(path), num_threads=1)
    opened: Opened = interpreter.get_signature_runner()
    return opened


def open_onnx(path: Path) -> Opened:
    runtime = _library("onnxruntime", "onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(**inputs: np.ndarray) -> Tensors:
        return dict(zip(names, session.run(None, inputs), strict=True))

    return run


def _library(module: str, package: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise Unavailable(
            f"No file is written unverified, and that needs {package}. Run 'pip install {package}'."
        ) from None
