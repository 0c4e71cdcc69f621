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
from harness.workloads.contract import CONVERTING, FrameworkInfo, Runner, Served, Server, Trainer
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.job import Job
from harness.workloads.switches import Setting
from models_torch import compat
from models_torch.runtime.cuda_graph import GraphTrainer
from models_torch.runtime.feeder import PipelineRunner
from models_torch.runtime.predictor import Predictor
from models_torch.runtime.server import TorchServer
from models_torch.runtime.trainer import LoopTrainer

_device, _mixed, _setting = torch.device("cpu"), False, Setting()


def preload(uses: Collection[str]) -> None:
    compat.import_dynamo()
    if "compile" in uses:
        compat.import_inductor()
    if CONVERTING in uses:
        importlib.import_module("models_torch.convert.to_graph")


def start(device: str, threads: int, precision: str = "float32", setting: Setting | None = None) -> FrameworkInfo:
    global _device, _setting
    if device == "cuda" and not torch.cuda.is_available():
        raise Unavailable(_no_cuda())
    _device = torch.zeros((), device=device).device
    compat.follow_temporary_folder()  # a forked worker has just been given its own
    torch.set_num_threads(threads)
    use_precision(precision)
    torch.backends.cudnn.benchmark = True  # TensorFlow picks its convolution algorithms by trial too
    if _device.type == "cpu":
        torch.set_flush_denormal(True)  # as TensorFlow does
    _setting = setting or Setting()
    _setting.apply("torch")
    return FrameworkInfo(
        device=_device.type,
        device_name=torch.cuda.get_device_name(_device) if _device.type == "cuda" else None,
        no_cuda=None if torch.cuda.is_available() else _no_cuda(),
        tf32=torch.backends.cuda.matmul.allow_tf32,
        versions={"torch": str(torch.__version__), "numpy": np.__version__},
        onednn=torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled),
        thread_pools={"intra_op": torch.get_num_threads(), "inter_op": torch.get_num_interop_threads()},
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
    if mode == "fused" and _device.type == "cpu" and not importlib.util.find_spec("numba"):
        raise Unavailable("The fused kernel needs numba on cpu. Run 'pip install numba'.")
    if mode == "compile":
        _check_compiler()
    if mode in ("compile", "fused") and _device.type == "cuda":
        _check_triton()


def _check_compiler() -> None:
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):
        raise Unavailable(
            f"torch.compile needs a C++ compiler, and '{compiler}' was not found. "
            "Install one (apt install g++), or set CXX to its path."
        )
    _check_python_headers("torch.compile")


def _check_triton() -> None:
    """Triton builds a launcher in C for each kernel."""
    if not importlib.util.find_spec("triton"):
        raise Unavailable("This arm needs Triton on a GPU. Run 'pip install triton'.")
    compilers = [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]
    if not any(map(shutil.which, compilers)):
        raise Unavailable(
            f"Triton needs a C compiler, and '{compilers[0]}' was not found. "
            "Install one (apt install gcc), or set CC to its path."
        )
    _check_python_headers("Triton")


def _check_python_headers(user: str) -> None:
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise Unavailable(f"{user} needs Python's headers. Install them (apt install python3-dev).")


def trainer(job: Job, mode: str) -> Trainer:
    return (GraphTrainer if mode == "cudagraph" else LoopTrainer)(job, mode, _device, _mixed, _setting.optimiser)


def pipeline(job: Job, mode: str) -> Runner:
    return PipelineRunner(job, mode, _device)


def server(served: Served, mode: str, example: Tensors) -> Server:
    return TorchServer(served, mode, example, _device)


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


def reset_peak_device_bytes(runner: Runner) -> None:
    # A replayed graph allocates nothing, so its memory shows only as it is captured. `capture` resets the peak itself.
    if _device.type == "cuda" and not isinstance(runner, GraphTrainer):
        torch.cuda.reset_peak_memory_stats(_device)


def peak_device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated(_device) if _device.type == "cuda" else None
