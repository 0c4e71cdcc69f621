"""The fused kernel, the CUDA graph as far as a CPU can show it, and the lower precisions."""

import numpy as np
import pytest

from harness.errors import Unavailable
from harness.workloads.builtin.frae import reference
from harness.workloads.builtin.frae.settings import ACTIVATIONS
from harness.workloads.reference import in_precision
from harness.workloads.registry import find_workload
from tests.frameworks import backend, inside, patched_python
from tests.gate import assert_parity, check, tiny_job
from tests.loops.test_random_steps import in_own_process, needs_triton


def odd_settings(seed, largest):
    draw = np.random.default_rng(seed)
    hidden = draw.integers(1, 34, draw.integers(4)).tolist()
    sizes = {name: int(draw.integers(1, high)) for name, high in (("channels", 10), ("latent", 8), ("history", 4))}
    shape = {"batch_size": int(draw.integers(1, largest)), "window": int(draw.integers(1, largest))}
    kinds = {
        "activations": draw.choice(ACTIVATIONS, len(hidden) or 1).tolist(),
        "latent_activation": draw.choice(ACTIVATIONS),
    }
    switches = {"codebook_size": draw.choice([0, 1, 37]), "feedback_gradient": draw.random() < 0.8}
    return find_workload("frae").defaults.changed(
        {"hidden": hidden, "seed": seed, **sizes, **shape, **kinds, **switches}
    )


def assert_is_the_reference(settings, run):
    import torch

    from models_torch import Frae, layer_map
    from models_torch.twins.losses import lean_squared_error

    x = find_workload("frae").fresh_input(settings, settings.batch_size, np.random.default_rng(0))
    weights, model = find_workload("frae").initial_weights(settings, {"x": x}), Frae(**settings.model_arguments())
    expected = reference.run(settings, in_precision(weights, np.float64), {"x": x.astype(np.float64)}, True)
    layer_map.write(slots := layer_map.slots(model), weights)
    given = torch.tensor(x, requires_grad=True)
    outputs = run(model, given)
    lean_squared_error(outputs, given.detach()).backward()
    (d_x,) = torch.autograd.grad((model(given) - given.detach()).square().mean(), given)
    found = {name: slots[name].read(slots[name].variable.grad.numpy()) for name in expected.gradients}
    pairs = [
        (outputs.detach(), expected.outputs),
        (given.grad, d_x.numpy()),
        *((found[name], each) for name, each in expected.gradients.items()),
    ]
    for ours, exact in pairs:
        np.testing.assert_allclose(ours, exact, rtol=0, atol=2e-5 * np.abs(exact).max(), err_msg=str(settings))


def scanned(mode):
    from models_torch.loops.scan import LoopRunner
    from models_torch.twins.frae import scanned_pass

    return lambda model, x: scanned_pass(model, LoopRunner(mode, note=pytest.fail), x)


@inside("torch")
def test_the_recorded_step_computes_the_reference_on_odd_shapes(framework):
    for seed in range(30):
        assert_is_the_reference(odd_settings(seed, 40), scanned("eager"))


def check_both_triton_kernels():
    from models_torch.loops.scan import KERNELS
    from models_torch.twins.frae_triton import triton_pass

    KERNELS.clear()
    for seed in range(4):
        for run in (triton_pass, scanned("fused")):
            assert_is_the_reference(odd_settings(seed, 4), run)


@needs_triton
def test_the_triton_kernels_compute_the_reference_in_its_interpreter():
    in_own_process(__name__, "check_both_triton_kernels()", TRITON_INTERPRET="1")


def compile_for_hopper():
    """The interpreter accepts code that the compiler does not. Compiling needs no GPU."""
    import triton
    from triton.backends.compiler import GPUTarget

    from models_torch import Frae
    from models_torch.twins.frae_triton import cuda, cuda_kernels
    from models_torch.twins.frae_triton.network import Network

    sizes = cuda.constants(network := Network.of(Frae(3, (5, 9), ("elu", "relu"), history=2)))
    options = {"num_warps": sizes.pop("num_warps")}
    for kernel, fixed in (
        (cuda_kernels.forward, sizes | {"CODES": 40}),
        (cuda_kernels.backward, sizes | {"FEEDBACK": True}),
    ):
        kinds = {
            "length": "i32",
            **dict.fromkeys(["kernels", "biases"], ("*fp32",) * len(network.outputs)),
            **dict.fromkeys(fixed, "constexpr"),
        }
        source = triton.compiler.ASTSource(kernel, {name: kinds.get(name, "*fp32") for name in kernel.arg_names}, fixed)
        assert triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["cubin"]


@needs_triton
def test_the_triton_kernels_compile():
    in_own_process(__name__, "compile_for_hopper()")


@inside("torch")
def test_a_layer_beyond_the_stated_width_is_unavailable(framework, tmp_path):
    with pytest.raises(Unavailable, match="400 inputs and 400 outputs is too large"):
        backend("torch").trainer(tiny_job(tmp_path, hidden="400,400"), "fused").run(lambda loss: False)


def replayed_on_the_cpu(patch):
    def capture(step, undo):
        step()
        undo()
        return step

    patch.setattr("models_torch.runtime.cuda_graph.capture", capture)
    patch.setattr("models_torch.runtime.backend.check_mode", lambda mode: None)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("frae", {"window": 53, "history": 2, "augment": "all", "last_batch": "keep", "batch_size": 10}),
        ("landmarks", {}),
        ("frae", {"encoder": "search", "codebook_size": 4, "cold_starts": 1, "schedule": "cosine", "clip_norm": 0.1}),
    ],
)
def test_all_of_the_cuda_graph_arm_but_the_capture_passes_parity(tmp_path, name, changes):
    (outcome,) = check(tiny_job(tmp_path, name, **changes), "torch:cudagraph", fault=replayed_on_the_cpu)
    assert outcome.passed, outcome.message


@pytest.mark.parametrize(
    ("name", "arms"),
    [
        ("frae", ("tf:graph", "tf:xla")),
        ("lstm-ae", ("tf:fit",)),
        ("landmarks", ("tf:graph",)),
        ("siamese", ("tf:graph",)),
    ],
)
def test_bf16_is_really_used_and_stays_within_its_limit(tmp_path, name, arms):
    for outcome in check(tiny_job(tmp_path, name), *arms, "torch:eager", precision="bf16"):
        assert outcome.passed, outcome.message
        assert outcome.errors["optimiser"] < 1e-4 < outcome.errors["outputs"]


def test_bf16_does_not_let_a_small_fault_through(twinbench, tmp_path):
    python = patched_python(tmp_path, "import torch; torch.nn.functional.silu = torch.relu")
    ran = twinbench(
        "compare --window 6 --set sequences=80 --arms torch:eager --precision bf16 --python", f"torch={python}"
    )
    assert ran.status == 1 and "the limit is 0.0001" in ran.out


def test_the_fused_arm_passes_parity(tmp_path):
    assert_parity(tiny_job(tmp_path, codebook_size=9, train_encoder=False, batch_size=17), "torch:fused")
