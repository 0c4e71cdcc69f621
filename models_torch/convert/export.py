"""Writing any model as a state dict, and as ONNX through torch's own exporter."""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from harness.errors import Unavailable
from harness.porting.export_tasks import tap_outputs
from harness.porting.targets import TORCH_SOURCE_FILE, Format, Target, whole_model
from harness.workloads.contract import Trace
from harness.workloads.signatures import Signature, Tensors, TensorSpec
from models_torch.convert.generated_model import GeneratedModel

# torch.export would fix an axis whose example has 0 or 1 entries.
_FREE_SIZE = 3


class Exportable(Protocol):
    """What a source loads in torch."""

    @property
    def model(self) -> nn.Module:
        """The module whose state dict is `model.pt`."""

    @property
    def example(self) -> Tensors: ...

    def function(self, signature: Signature) -> Callable[..., Sequence[Tensor]]:
        """Return the function from the signature's inputs to its outputs, both in order."""

    def traced(self, *inputs: Tensor) -> Trace:
        """Run the whole model, and return a trace that holds tensors."""


def write(model: Exportable, target: Target, path: Path) -> None:
    if target.format is Format.TORCH:
        torch.save(dict(model.model.state_dict()), path)
        if isinstance(model, GeneratedModel):
            path.with_name(TORCH_SOURCE_FILE).write_text(model.source.text, "utf-8")
    else:
        _write_onnx(model.model, model.function(target.signature), target.signature, model.example, path)


@torch.no_grad()
def write_with(model: Exportable, tensors: Tensors, path: Path) -> None:
    """Write the state dict with these values for its parameters and buffers. A complex one comes as its two parts."""
    own = dict(model.model.named_parameters()) | dict(model.model.named_buffers(remove_duplicate=False))
    for name in tensors.keys() & own.keys():
        place = torch.view_as_real(own[name]) if own[name].is_complex() else own[name]
        place.copy_(torch.from_numpy(tensors[name]))
    torch.save(dict(model.model.state_dict()), path)


def write_traced(model: Exportable, file_format: Format, inputs: Tensors, path: Path) -> Trace:
    def tapped(*tensors: Tensor) -> list[Tensor]:
        taps, _ = tap_outputs(model.traced(*tensors))
        return [tap.float().clone() for tap in taps.values()]

    taps, output_names = tap_outputs(model.traced(*map(torch.tensor, inputs.values())))
    _write_onnx(model.model, tapped, whole_model(inputs, list(taps), {}), inputs, path)
    return output_names


def _write_onnx(
    owner: nn.Module, function: Callable[..., Any], signature: Signature, example: Tensors, path: Path
) -> None:
    if not importlib.util.find_spec("onnxscript"):
        raise Unavailable(
            "torch's exporter needs onnxscript. Run 'pip install onnxscript', or pass --onnx-exporter tf."
        )
    program = torch.onnx.export(
        _Calling(owner, function).eval(),
        tuple(_example_tensor(spec, example.get(name)) for name, spec in signature.inputs.items()),
        input_names=list(signature.inputs),
        output_names=list(signature.outputs),
        dynamic_shapes=(tuple(map(_free_axes, signature.inputs.values())),),
        dynamo=True,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    program.save(path, external_data=False)


def _free_axes(spec: TensorSpec) -> dict[int, str]:
    axes = [axis for axis, size in enumerate(spec.shape) if size is None]
    return dict(zip(axes, spec.free_axes, strict=True))


def _example_tensor(spec: TensorSpec, example: np.ndarray | None) -> Tensor:
    """Return the model's own example with the fixed sizes of this input, or zeros if it has none."""
    if example is None:
        example = np.zeros([size or 1 for size in spec.shape], spec.dtype)
    example = np.resize(example, [size or own for size, own in zip(spec.shape, example.shape, strict=True)])
    for axis in _free_axes(spec):
        if example.shape[axis] == 1:
            example = np.repeat(example, _FREE_SIZE, axis)
    return torch.tensor(example)


class _Calling(nn.Module):
    """The exporter takes a module, and finds the weights among its attributes."""

    def __init__(self, owner: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.owner = owner
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)
