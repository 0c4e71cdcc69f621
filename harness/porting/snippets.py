"""The few lines of Python that run a port's TFLite file, with neither TensorFlow nor torch."""

import keyword
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from harness.graph.streaming.signature import ChunkSignature
from harness.results.port_report import Scale
from harness.workloads.signatures import NEXT_STATE, STATE, Signature, Tensors

_OPENING = """\
import numpy as np
from ai_edge_litert.interpreter import Interpreter

run = Interpreter({path!r}).get_signature_runner()
"""
_CONVERSIONS = """\
quantise = lambda x, scale, zero: np.clip(np.round(x / scale) + zero, {low}, {high}).astype(np.{dtype})
dequantise = lambda q, scale, zero: (q.astype(np.float32) - zero) * scale
"""
_CODEC = """\
import numpy as np
from ai_edge_litert.interpreter import Interpreter

encode = Interpreter({encoder!r}).get_signature_runner()
decode = Interpreter({decoder!r}).get_signature_runner()
recording = np.zeros(({frames}, {channels}), np.float32)  # your data, in its own units
sender = receiver = np.zeros((1, {state_size}), np.float32)  # each side has its own state
for frame in recording:
    sent = encode(frame=frame[None], state=sender)
    index, sender = sent['index'], sent['next_state']  # only the index travels
    received = decode(index=index, state=receiver)
    output, receiver = received['output'][0], received['next_state']
"""
_SHOWN_CHUNKS = 100


def snippet(path: Path, signature: Signature, example: Tensors, scales: Mapping[str, Scale]) -> str:
    code = _Code(scales)
    if isinstance(signature, ChunkSignature):
        lines = code.for_chunks(signature)
    elif signature.streams:
        lines = code.for_frames(signature, example[signature.streams].shape[-1])
    else:
        lines = code.for_whole(signature, example)
    opening = _OPENING.format(path=str(path))
    if scales:
        dtype = next(iter(scales.values()))["dtype"]
        opening += _CONVERSIONS.format(dtype=dtype, low=np.iinfo(dtype).min, high=np.iinfo(dtype).max)
    return opening + "".join(f"{line}\n" for line in lines)


def codec_snippet(encoder: Path, decoder: Path, signature: Signature) -> str:
    """Return code that turns a recording into indices with one file, and those back into frames with the other."""
    channels, state_size = signature.inputs["frame"].shape[1], signature.inputs[STATE].shape[1]
    return _CODEC.format(
        encoder=str(encoder), decoder=str(decoder), frames=_SHOWN_CHUNKS, channels=channels, state_size=state_size
    )


class _Code:
    def __init__(self, scales: Mapping[str, Scale]) -> None:
        self._scales = scales

    def for_whole(self, signature: Signature, example: Tensors) -> list[str]:
        inputs = ", ".join(self._argument(name, f"np.zeros({x.shape}, np.{x.dtype})") for name, x in example.items())
        return [f"outputs = run({inputs})  # your data", f"output = {self._result('outputs', signature.outputs[0])}"]

    def for_frames(self, signature: Signature, channels: int) -> list[str]:
        return [
            f"recording = np.zeros(({_SHOWN_CHUNKS}, {channels}), np.float32)  # your data, in its own units",
            f"state = {self._first_state(STATE, (1, signature.inputs[STATE].shape[1]), 'float32')}",
            "for frame in recording:",
            f"    result = run({self._argument('frame', 'frame[None]')}, state=state)",
            f"    output, state = {self._result('result', 'output')}[0], result[{NEXT_STATE!r}]",
        ]

    def for_chunks(self, signature: ChunkSignature) -> list[str]:
        specs, states = signature.inputs, signature.states
        first = ", ".join(f"{name}={self._first_state(name, specs[name].shape, specs[name].dtype)}" for name in states)
        zeros = {name: f"np.zeros({x.shape}, np.{x.dtype})" for name, x in specs.items() if name not in states}
        inputs = ", ".join(self._argument(name, value) for name, value in zeros.items())
        return [
            f"state = dict({first})",
            f"for _ in range({_SHOWN_CHUNKS}):",
            f"    result = run({inputs}, **state)  # your next chunk",
            f"    output = {self._result('result', signature.outputs[0])}",
            f"    state = dict({', '.join(f'{name}=result[{after!r}]' for name, after in states.items())})",
        ]

    def _first_state(self, name: str, shape: object, dtype: str) -> str:
        if scale := self._scales.get(name):
            return f"np.full({shape}, {scale['zero_point']}, np.{scale['dtype']})"
        return f"np.zeros({shape}, np.{dtype})"

    def _argument(self, name: str, value: str) -> str:
        value = self._converted("quantise", name, value)
        return f"{name}={value}" if name.isidentifier() and not keyword.iskeyword(name) else f"**{{{name!r}: {value}}}"

    def _result(self, results: str, name: str) -> str:
        return self._converted("dequantise", name, f"{results}[{name!r}]")

    def _converted(self, function: str, name: str, value: str) -> str:
        scale = self._scales.get(name)
        return f"{function}({value}, {scale['scale']:.9g}, {scale['zero_point']})" if scale else value
