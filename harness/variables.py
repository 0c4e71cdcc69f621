"""The environment variables that move a timing: those that we set for every worker, and those that it inherits."""

import os
from collections.abc import Mapping

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# torch keeps precompiled headers under TMPDIR, whatever its cache is set to.
CACHE_VARIABLES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH", "NUMBA_CACHE_DIR", "TMPDIR")

_TIMING_PREFIXES = (
    # Threads
    "OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "NUMBA_", "TF_NUM_", "TF_OVERRIDE_GLOBAL_THREADPOOL",
    # Memory
    "MALLOC_", "GLIBC_TUNABLES", "LD_PRELOAD", "PYTHONMALLOC", "TCMALLOC_", "MIMALLOC_", "THP_MEM_ALLOC_ENABLE",
    "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING", "TF_CPU_ALLOCATOR_",
    # Kernels
    "ONEDNN_", "DNNL_", "LRU_CACHE_CAPACITY", "ATEN_", "TORCH_MKLDNN_", "TF_ENABLE_", "TF_DISABLE_", "TF_ONEDNN_",
    "TF_MKL_", "TF_DETERMINISTIC_OPS", "TF_USE_", "TENSORFLOW_USE_CUSTOM_CONTRACTION_KERNEL",
    # Compilers
    "XLA_FLAGS", "TF_XLA_", "TORCHINDUCTOR_", "TORCHDYNAMO_", "TORCH_COMPILE_", "TRITON_",
    # GPUs
    "CUDA_LAUNCH_BLOCKING", "CUDA_MODULE_LOADING", "CUBLAS_", "CUDNN_", "NVIDIA_TF32_OVERRIDE", "TF_CUDNN_", "TF_GPU_",
    "TORCH_CUDNN_", "TORCH_ALLOW_TF32_", "TORCH_BLAS_",
)  # fmt: skip
# Some of those only say where something lies. They move no timing, and a framework may not load without them.
_PLACE_SUFFIXES = ("_DIR", "_PATH", "_HOME", "_ROOT", "_VERSION")
_SET_BY_SCIKIT_LEARN = ("KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK")  # as it is imported
# These often hold a repair without which nothing runs: a missing library, or the folder of CUDA's own.
_KEPT_BY_A_SEARCH = {"cpu": ("LD_PRELOAD",), "cuda": ("LD_PRELOAD", "XLA_FLAGS")}


def moves_timings(name: str) -> bool:
    """Return whether a worker inherits this variable, and may run at another speed for it."""
    if name in (*THREAD_VARIABLES, *_SET_BY_SCIKIT_LEARN) or name.endswith(_PLACE_SUFFIXES):
        return False
    return name.startswith(_TIMING_PREFIXES)


def timing_variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: value for name, value in sorted(environment.items()) if moves_timings(name)}


def unset_by_a_search(device: str) -> list[str]:
    """Return the variables of this process that a searched setting does without."""
    return [name for name in timing_variables() if name not in _KEPT_BY_A_SEARCH[device]]
