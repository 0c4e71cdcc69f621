"""The files that a port writes, and what each takes and gives."""

from collections.abc import Sequence
from typing import NamedTuple

from harness.errors import InputError, unknown_name
from harness.model.checkpoint import Checkpoint

SUFFIXES = {"keras": "keras", "tflite": "tflite", "onnx": "onnx", "torch": "pt"}
QUANTISATIONS = ("float16", "dynamic", "int8")
LAYER_FILE = "model.py"

# Besides the whole model, a FRAE has parts that take one frame and an explicit state.
INPUTS = {"model": ("x",), "stream": ("frame", "state"), "encoder": ("frame", "state"), "decoder": ("index", "state")}
OUTPUTS = {
    "model": ("output",),
    "stream": ("output", "next_state"),
    "encoder": ("index", "next_state"),
    "decoder": ("output", "next_state"),
}


class Target(NamedTuple):
    part: str
    format: str

    @property
    def name(self) -> str:
        return f"{self.part}.{SUFFIXES[self.format]}"

    @property
    def quantisable(self) -> bool:
        """An encoder and its decoder must compute the very same state, which two quantised files would not."""
        return self.format == "tflite" and self.part in ("model", "stream")

    def writer(self, onnx_exporter: str) -> str:
        return {"keras": "tf", "tflite": "tf", "torch": "torch", "onnx": onnx_exporter}[self.format]

    @property
    def reader(self) -> str | None:
        """The framework that opens it. TFLite and ONNX files are run with none."""
        return {"keras": "tf", "torch": "torch"}.get(self.format)


def choose_formats(wanted: str | Sequence[str]) -> list[str]:
    formats = [
        name.strip().lower() for name in (wanted.split(",") if isinstance(wanted, str) else wanted) if name.strip()
    ]
    for name in formats:
        if name not in SUFFIXES:
            raise unknown_name("format", name, SUFFIXES)
    if not formats:
        raise InputError(f"--to names no format. Choose from: {', '.join(SUFFIXES)}.")
    return list(dict.fromkeys(formats))


def targets_for(model: Checkpoint, formats: Sequence[str]) -> list[Target]:
    parts = ["stream"] * streams(model) + ["encoder", "decoder"] * bool(getattr(model.settings, "codebook_size", 0))
    return [Target(part, name) for name in formats for part in ["model", *parts * (name in ("tflite", "onnx"))]]


def streams(model: Checkpoint) -> bool:
    return model.workload.name == "frae"
