"""The files that a port writes: one for each signature in each format."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from harness.errors import InputError, unknown_name
from harness.model.inputs import Axes
from harness.workloads.signatures import WHOLE_MODEL, Signature, Tensors, TensorSpec

LAYER_FILE = "model.py"
"""Defines the custom layers of a `model.keras` that has any."""
TORCH_SOURCE_FILE = "torch_model.py"
"""Defines the module for the `model.pt` of a Keras model."""


class Format(StrEnum):
    KERAS = "keras"
    TFLITE = "tflite"
    ONNX = "onnx"
    TORCH = "torch"

    @property
    def suffix(self) -> str:
        return ".pt" if self is Format.TORCH else f".{self}"

    @property
    def framework(self) -> str | None:
        """The framework whose own format it is. TFLite and ONNX files are run with none."""
        return {Format.KERAS: "tf", Format.TORCH: "torch"}.get(self)

    def writer(self, onnx_exporter: str) -> str:
        """Return the framework that writes it."""
        return onnx_exporter if self is Format.ONNX else self.framework or "tf"


@dataclass(frozen=True)
class Target:
    signature: Signature
    format: Format

    @property
    def name(self) -> str:
        return self.signature.name + self.format.suffix

    @property
    def quantisable(self) -> bool:
        return self.format is Format.TFLITE and self.signature.quantisable


def choose_formats(wanted: str | Sequence[str]) -> list[Format]:
    """Return the formats that `--to` names, each once."""
    texts = wanted.split(",") if isinstance(wanted, str) else wanted
    names = [text.strip().lower() for text in texts if text.strip()]
    for name in names:
        if name not in list(Format):
            raise unknown_name("format", name, map(str, Format))
    if not names:
        raise InputError(f"--to names no format. Choose from: {', '.join(Format)}.")
    return [Format(name) for name in dict.fromkeys(names)]


def whole_model(example: Tensors, outputs: Sequence[str], free: Axes) -> Signature:
    """Return the signature of a model with the example's shapes, but for the `free` axes."""
    axis_names = {place: axis_name for axis_name, places in free.items() for place in places}
    inputs = {}
    for name, x in example.items():
        shape = tuple(None if (name, axis) in axis_names else size for axis, size in enumerate(x.shape))
        free_axes = tuple(axis_names[name, axis] for axis, size in enumerate(shape) if size is None)
        inputs[name] = TensorSpec(shape, x.dtype.name, free_axes)
    return Signature(WHOLE_MODEL, inputs, tuple(outputs))
