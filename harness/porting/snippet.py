"""The few lines of Python that run a port's TFLite file."""

from pathlib import Path

from harness.model.checkpoint import Checkpoint
from harness.porting.targets import streams

_OPENING = """\
import numpy as np
from ai_edge_litert.interpreter import Interpreter

run = Interpreter({path!r}).get_signature_runner()
"""
_WHOLE = """\
x = np.zeros((1, {window}, {channels}), np.{dtype})  # your data
output = run(x=x)["output"]
"""
_STREAM = """\
recording = np.zeros((100, {channels}), np.float32)  # your data, in its own units
state = np.zeros((1, {state}), np.float32)
for frame in recording:
    result = run(frame=frame[None], state=state)
    output, state = result["output"][0], result["next_state"]
"""


def tflite_snippet(model: Checkpoint, folder: Path) -> str:
    settings, spec = model.settings, model.workload.input_spec(model.settings)
    if streams(model):
        body = _STREAM.format(channels=spec.channels, state=settings.history * spec.channels)
    else:
        body = _WHOLE.format(window=settings.window, channels=spec.channels, dtype=spec.dtype)
    return _OPENING.format(path=str(folder / ("stream.tflite" if streams(model) else "model.tflite"))) + body
