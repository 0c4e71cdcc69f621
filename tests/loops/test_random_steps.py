"""Random steps give the outputs and gradients of a plain loop in float64, in every way that a step can run."""

import functools
import importlib.util
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.frameworks import inside, twins
from tests.loops.random_steps import RandomLoop, TensorFlow, Torch

SEED = int(os.environ.get("OPS_SEED", 0)) * 1000
needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")


def assert_recorded_and_right(framework, loop, ops, dtype=np.float32, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "A loop")
        loop.assert_right(framework, ops, functools.partial(twins(framework).scan, **options), dtype)


@inside("torch")
def test_chunks_of_torchs_ops(framework):
    for seed in range(SEED, SEED + 40):
        assert_recorded_and_right(framework, RandomLoop(seed), Torch(), np.float64, mode="eager")


@inside("torch")
def test_compiled_chunks(framework):
    assert_recorded_and_right(framework, RandomLoop(SEED, 3, [19], [13]), Torch(), mode="compile")


@inside("torch")
def test_numba_kernels(framework):
    import torch

    torch.set_num_threads(2)
    try:
        for seed in range(SEED, SEED + 2):
            assert_recorded_and_right(framework, RandomLoop(seed, 14, [19, 37], [13, 53]), Torch(), mode="fused")
    finally:
        torch.set_num_threads(1)


@inside("tf")
def test_chunks_in_tensorflow(framework):
    for seed in range(SEED, SEED + 4):
        loop = RandomLoop(seed, lengths=[1, 6, 7])
        assert_recorded_and_right(framework, loop, TensorFlow(jit_compile=seed == SEED))


def check_triton_kernels(seeds):
    importlib.import_module("models_torch.loops.scan").KERNELS.clear()
    for seed in seeds:
        assert_recorded_and_right("torch", RandomLoop(seed, 14, [1, 3], [1, 3]), Torch(), mode="fused")


def compile_for_hopper():
    """The interpreter accepts code that the compiler does not. Compiling needs no GPU."""
    import torch
    import triton
    from triton.backends.compiler import GPUTarget

    from harness.loops.backward import Wanted, backward_step
    from models_torch.loops.gpu import runner
    from models_torch.loops.step_tracer import StepTracer
    from models_torch.twins.frae import nearest_row

    gates, codebook = torch.nn.Linear(8, 12), torch.randn(40, 3)

    def step(states, frames):
        a, b, c, d = torch.nn.functional.layer_norm(gates(torch.cat([*frames, *states], 1)), [12]).chunk(4, 1)
        code = nearest_row(a.tanh(), codebook) + b.expm1().round() + c.abs().log1p() * d.softmax(1).erf()
        return [code, code.mean(1, keepdim=True).sin()], []

    recorded = StepTracer([torch.ones(2, 3), torch.ones(2, 1)], [torch.ones(5, 2, 4)], []).record(step)
    forward = runner.prepared(recorded.recording.step)
    for each in (forward, backward_step(forward, Wanted((True,), (True,) * len(forward.weight_shapes), ()))):
        chunk = runner.chunk_of(each)
        kinds = {"count": "i32", "batch": "i32", **dict.fromkeys(chunk.source.pointers(), "*fp32")}
        source = triton.compiler.ASTSource(chunk.kernel, kinds, {})
        assert triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": chunk.warps}).asm["cubin"]


def in_own_process(module, code, **environment):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", f"from {module} import *\n{code}"]
    subprocess.run(command, cwd=root, env=os.environ | environment, check=True)


@needs_triton
def test_triton_kernels_in_its_interpreter():
    in_own_process(__name__, f"check_triton_kernels(range({SEED}, {SEED} + 6))", TRITON_INTERPRET="1")


@needs_triton
def test_triton_kernels_compile():
    in_own_process(__name__, "compile_for_hopper()")
