"""What a GPU needs of us, as far as that can be shown without one."""

import os
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

import harness
from harness.measure.timing import TimeArm
from harness.workers.launcher import Launcher
from harness.workers.task import Task
from tests.faults import plant
from tests.frameworks import backend, inside
from tests.gate import TINY, tiny_job


@dataclass(frozen=True)
class VisibleGpus(Task):
    def run(self, context):
        return os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(("options", "seen"), [({}, "-1"), ({"device": "cuda"}, "3"), ({"hides_gpus": False}, "3")])
def test_a_worker_on_the_cpu_sees_no_gpu(monkeypatch, options, seen):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    assert Launcher(**options).call(None, VisibleGpus()) == seen


@inside("torch")
def test_a_factory_that_asks_for_a_hidden_gpu_stays_on_the_cpu(framework, tmp_path):
    import torch

    from models_torch.convert.without_gpu import gpu_requests_ignored

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
        torch.save(torch.ones(2), tmp_path / "from_gpu.pt")
        patch.setattr(torch.version, "cuda", "13.0")
        patch.setattr(torch.cuda, "is_available", lambda: False)
        with gpu_requests_ignored():
            made = [torch.nn.Linear(1, 1).cuda().bias, torch.ones(1).to("cuda:0"), torch.ones(1, device="cuda")]
            made.append(torch.load(tmp_path / "from_gpu.pt"))
    assert [tensor.device.type for tensor in made] == ["cpu"] * 4


@inside("tf")
@pytest.mark.parametrize(("loss", "xla"), [("classifier", True), ("ctc", False)])
def test_fit_trains_when_keras_sees_a_gpu(framework, tmp_path, loss, xla):
    import tensorflow as tf

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tf.config, "list_physical_devices", lambda *_: [SimpleNamespace(device_type="GPU")])
        trainer = backend(framework).trainer(tiny_job(tmp_path, "landmarks", loss=loss), "fit")
    assert trainer.objective.jit_compile is xla


@inside("tf")
def test_augmentation_does_no_arithmetic_on_int32_tensors(framework):
    import tensorflow as tf

    from harness.data.augmentation import Augmentation
    from models_tf import Augmenter

    augmenter = Augmenter(Augmentation(["resample", "time-mask"], ["a", "b"]))
    graph = tf.function(augmenter).get_concrete_function(tf.zeros([11, 13, 2]), tf.constant(0)).graph
    tensors = [tensor for op in graph.get_operations() for tensor in op.outputs]
    assert not [each for each in tensors if each.dtype == tf.int32 and {11, 13} & set(each.shape)]
    assert [each for each in tensors if each.dtype == tf.int64 and each.shape == (11, 13)]


@inside("torch")
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_get_bfloat16_outside_autocast(framework, kind):
    import torch

    from models_torch.runtime.recurrent_bfloat16 import keep_recurrent_layers_in_bfloat16

    layer, x = getattr(torch.nn, kind)(3, 4), torch.randn(5, 2, 3)
    exact, seen = layer(x)[0], []
    kernel = getattr(torch._VF, kind.lower())

    def watched(x, state, weights, *more):
        seen.append((torch.is_autocast_enabled("cpu"), x.dtype, weights[0].dtype))
        return kernel(x, state, weights, *more)

    keep_recurrent_layers_in_bfloat16(layer)
    with pytest.MonkeyPatch.context() as patch, torch.autocast("cpu", torch.bfloat16):
        patch.setattr(torch.nn.modules.rnn, "_VF", SimpleNamespace(**{kind.lower(): watched}))
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        for _ in range(2):
            output = layer(x)[0]
            output.sum().backward()
    assert seen == [(False, torch.bfloat16, torch.bfloat16)] * 2
    torch.testing.assert_close(output.float(), exact, atol=0.03, rtol=0)
    assert all(weight.grad.dtype == weight.dtype == torch.float32 for weight in layer.parameters())


def with_a_made_up_device_memory(patch, framework, task):
    if isinstance(task, TimeArm):
        patch.setattr(backend(framework), "peak_device_bytes", lambda: 999)
        forget = lambda runner: patch.setattr(backend(framework), "peak_device_bytes", lambda: 5)  # noqa: E731
        patch.setattr(backend(framework), "reset_peak_device_bytes", forget)


def test_device_memory_does_not_count_the_start(monkeypatch):
    plant(monkeypatch, with_a_made_up_device_memory)
    (arm,) = harness.compare("frae", settings=TINY["frae"], arms="torch:eager", quick=True).arms
    assert arm.peak_device_bytes == 5


@inside("torch")
def test_triton_without_a_c_compiler_is_unavailable_with_the_cure(framework):
    import torch

    from harness.errors import Unavailable

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend(framework), "_device", torch.device("cuda"))
        patch.setattr("importlib.util.find_spec", lambda name: True)
        patch.setenv("CC", "no-such-compiler")
        with pytest.raises(Unavailable, match="apt install gcc"):
            backend(framework).check_mode("fused")
