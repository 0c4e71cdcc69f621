"""TensorFlow behind the harness's `Backend` contract."""

import importlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.errors import Unavailable
from harness.workloads.contract import CONVERTING, FrameworkInfo, Runner, Served, Server, Trainer
from harness.workloads.description import Tensors, TrainableWorkload
from harness.workloads.job import Job
from harness.workloads.switches import Setting
from models_tf import compat
from models_tf.runtime.feeder import PipelineRunner
from models_tf.runtime.keras_fit import FitTrainer
from models_tf.runtime.predictor import Predictor
from models_tf.runtime.server import KerasServer
from models_tf.runtime.trainer import LoopTrainer

_on_gpu = False


def preload(uses: Collection[str]) -> None:
    if CONVERTING in uses:
        importlib.import_module("models_tf.convert.generated_model")
        importlib.import_module("models_tf.convert.to_graph")


def start(device: str, threads: int, precision: str = "float32", setting: Setting | None = None) -> FrameworkInfo:
    global _on_gpu
    gpus = tf.config.list_physical_devices("GPU")
    if device == "cuda" and not gpus:
        raise Unavailable(_no_cuda())
    _on_gpu = device == "cuda"
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(threads)
    use_precision(precision)
    if setting:
        setting.apply("tf")
    tf.config.set_visible_devices(gpus[:1] if _on_gpu else [], "GPU")
    if _on_gpu:
        tf.config.experimental.set_memory_growth(gpus[0], True)
    placed = "cuda" if "GPU" in tf.Variable(0.0).device else "cpu"
    if placed != device:
        raise Unavailable(f"TensorFlow placed its variables on {placed}, not {device}. Check its CUDA libraries.")
    return FrameworkInfo(
        device=placed,
        device_name=tf.config.experimental.get_device_details(gpus[0]).get("device_name") if _on_gpu else None,
        no_cuda=None if gpus else _no_cuda(),
        tf32=tf.config.experimental.tensor_float_32_execution_enabled(),
        versions={"tensorflow": tf.__version__, "keras": keras.__version__, "numpy": np.__version__},
        onednn=compat.is_onednn_enabled(),
        thread_pools={
            "intra_op": tf.config.threading.get_intra_op_parallelism_threads(),
            "inter_op": tf.config.threading.get_inter_op_parallelism_threads(),
        },
    )


def use_precision(precision: str) -> None:
    tf.config.experimental.enable_tensor_float_32_execution(precision == "tf32")
    keras.config.set_dtype_policy("mixed_bfloat16" if precision == "bf16" else "float32")


def _no_cuda() -> str:
    return (
        "TensorFlow sees no CUDA GPU. Use --device cpu; or, on a machine with one, install 'tensorflow[and-cuda]' "
        "in an environment of its own and pass --python tf=PATH."
    )


def check_mode(mode: str) -> None:
    if mode == "xla" and not tf.test.is_built_with_xla():
        raise Unavailable("This TensorFlow was built without XLA. Run 'pip install tensorflow' for one that has it.")


def trainer(job: Job, mode: str) -> Trainer:
    return FitTrainer(job, mode) if mode == "fit" else LoopTrainer(job, mode)


def pipeline(job: Job, mode: str) -> Runner:
    return PipelineRunner(job, mode)


def server(served: Served, mode: str, example: Tensors) -> Server:
    return KerasServer(served, mode, example)


def predictor(workload: TrainableWorkload, settings: Any, weights: Tensors) -> Predictor:
    return Predictor(workload, settings, weights)


@contextmanager
def profiler(folder: Path) -> Iterator[None]:
    with tf.profiler.experimental.Profile(str(folder)):
        yield


def synchronise() -> None:
    if _on_gpu:
        tf.test.experimental.sync_devices()


def to_numpy(tensor: Any) -> np.ndarray:
    return np.asarray(tensor.numpy())


def reset_peak_device_bytes(runner: Runner) -> None:
    if _on_gpu:
        tf.config.experimental.reset_memory_stats("GPU:0")


def peak_device_bytes() -> int | None:
    return int(tf.config.experimental.get_memory_info("GPU:0")["peak"]) if _on_gpu else None
