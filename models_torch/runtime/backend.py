"""PyTorch behind the harness's `Backend` contract."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.errors import Unavailable
from harness.workloads.contract import CONVERTING, FrameworkInfo, Runner, Trainer
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.job import Job
from models_torch import compat
from models_torch.runtime.cuda_graph import GraphTrainer
from models_torch.runtime.feeder import PipelineRunner
from models_torch.runtime.predictor import Predictor
from models_torch.runtime.trainer import LoopTrainer

_device, _mixed = torch.device("cpu"), False


def preload(uses: Collection[str]) -> None:
    compat.import_dynamo()
    if "compile" in uses:
        compat.import_inductor()
    if CONVERTING in uses:
        importlib.import_module("models_torch.convert.to_graph")


def start(device: str, threads: int, precision: str = "float32") -> FrameworkInfo:
    global _device
    if device == "cuda" and not torch.cuda.is_available():
        raise Unavailable(_no_cuda())
    _device = torch.zeros((), device=device).device
    compat.follow_temporary_folder()  # a forked worker has just been given its own
    torch.set_num_threads(threads)
    use_precision(precision)
    torch.backends.cudnn.benchmark = True  # TensorFlow picks its convolution algorithms by trial too
    if _device.type == "cpu":
        torch.set_flush_denormal(True)  # as TensorFlow does
    return FrameworkInfo(
        device=_device.type,
        device_name=torch.cuda.get_device_name(_device) if _device.type == "cuda" else None,
        no_cuda=None if torch.cuda.is_available() else _no_cuda(),
        tf32=torch.backends.cuda.matmul.allow_tf32,
        versions={"torch": str(torch.__version__), "numpy": np.__version__},
    )


def use_precision(precision: str) -> None:
    global _mixed
    _mixed = precision == "bf16"
    # On a CPU without bfloat16 instructions, oneDNN's LSTM fails instead of giving way.
    compat.set_onednn_enabled(not _mixed or compat.onednn_supports_bfloat16())
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"


def _no_cuda() -> str:
    cause = "PyTorch sees no CUDA GPU" if torch.version.cuda else "This PyTorch is a CPU build, without CUDA"
    return (
        f"{cause}. Use --device cpu; or, on a machine with a GPU, install a CUDA build of torch that fits its driver."
    )


def check_mode(mode: str) -> None:
    if mode == "cudagraph" and _device.type != "cuda":
        raise Unavailable("A CUDA graph needs a GPU. Pass --device cuda.")
    if mode == "fused":
        package = "triton" if _device.type == "cuda" else "numba"
        if not importlib.util.find_spec(package):
            raise Unavailable(f"The fused kernel needs {package} on {_device.type}. Run 'pip install {package}'.")
    if mode == "compile":
        _check_compiler()


def _check_compiler() -> None:
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):
        raise Unavailable(
            f"torch.compile needs a C++ compiler, and '{compiler}' was not found. "
            "Install one (apt install g++), or set CXX to its path."
        )
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise Unavailable("torch.compile needs Python's headers. Install them (apt install python3-dev).")
    if _device.type == "cuda" and not importlib.util.find_spec("triton"):
        raise Unavailable("torch.compile needs Triton on a GPU. Run 'pip install triton'.")


def trainer(job: Job, mode: str) -> Trainer:
    return (GraphTrainer if mode == "cudagraph" else LoopTrainer)(job, mode, _device, _mixed)


def pipeline(job: Job, mode: str) -> Runner:
    return PipelineRunner(job, mode, _device)


def predictor(workload: TrainableWorkload, settings: Any, weights: Tensors) -> Predictor:
    return Predictor(workload, settings, weights)


@contextmanager
def profiler(folder: Path) -> Iterator[None]:
    with torch.profiler.profile() as profile:
        yield
    profile.export_chrome_trace(str(folder / "trace.json.gz"))


def synchronise() -> None:
    if _device.type == "cuda":
        torch.cuda.synchronize(_device)


def to_numpy(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.detach().cpu().numpy())


def peak_device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated(_device) if _device.type == "cuda" else None
