"""Writing a twin as Keras, TFLite and ONNX files."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.errors import Unavailable
from harness.model.architecture import architecture_name
from harness.model.checkpoint import Checkpoint
from harness.porting.targets import LAYER_FILE, OUTPUTS, Target
from models_tf import layer_map
from models_tf.convert import tflite
from models_tf.convert.tflite_calls import builtin_calls
from models_tf.runtime.predictor import Predictor
from models_tf.twins import frae_model

_OPSET = 18
_CALIBRATED_FRAMES = 2000

Function = Callable[..., dict[str, tf.Tensor]]


class KerasExporter:
    def __init__(self, model: Checkpoint) -> None:
        self.inner = Predictor(model.workload, model.settings, model.state.weights).model
        self.spec, scaling = model.workload.input_spec(model.settings), model.preprocessing.scaling
        self.before: list[keras.layers.Layer] = []
        self.after: list[keras.layers.Layer] = []
        if scaling:
            # Two layers, since one would multiply first and then lose digits to a large offset.
            centre = keras.layers.Rescaling(1.0, [-mean for mean in scaling.mean], name="centre")
            self.before = [centre, keras.layers.Rescaling([1 / scale for scale in scaling.scale], name="standardise")]
            self.after = [keras.layers.Rescaling(scaling.scale, scaling.mean, name="restore")]
        x = keras.Input((self.spec.length, self.spec.channels), dtype=self.spec.dtype, name="x")
        output = _through([*self.before, self.inner, *self.after], x)
        self.model = keras.Model(x, output, name=architecture_name(model.workload, model.settings))

    def write(self, target: Target, path: Path) -> None:
        if target.format == "keras":
            self.model.save(path)
            if isinstance(self.inner, frae_model.Frae):
                shutil.copyfile(frae_model.__file__, path.with_name(LAYER_FILE))
        else:
            self._convert(target, *self._function(target.part), path)

    def write_quantised(self, target: Target, path: Path, quantisation: str, calibration: np.ndarray) -> None:
        function, signature = self._function(target.part)

        def examples() -> Iterator[dict[str, np.ndarray]]:
            return iter({"x": x[None]} for x in calibration) if target.part == "model" else self._frames(calibration)

        with builtin_calls(self.model):
            path.write_bytes(tflite.convert(function, signature, quantisation, examples))

    def write_tapped(self, target: Target, path: Path, x: np.ndarray) -> list[str]:
        layers: list[str] = []
        self.inner.unroll = True  # what is inside a graph loop cannot be an output

        def tapped(x: tf.Tensor) -> dict[str, tf.Tensor]:
            with layer_map.recorded_inputs(self.model) as calls:
                output = self.model(x, training=False)
            calls.append(("output", output))
            layers[:] = [layer for layer, _ in calls]
            return {f"tap_{number}": tf.cast(inputs, tf.float32) for number, (_, inputs) in enumerate(calls)}

        self._convert(target, tapped, [tf.TensorSpec(x.shape, x.dtype, "x")], path)
        return layers

    def _convert(self, target: Target, function: Function, signature: list[tf.TensorSpec], path: Path) -> None:
        if target.format == "onnx":
            path.write_bytes(to_onnx(function, signature))
        else:
            with builtin_calls(self.model):
                path.write_bytes(tflite.convert(function, signature))

    def _function(self, part: str) -> tuple[Function, list[tf.TensorSpec]]:
        if part == "model":
            whole = tf.TensorSpec([None, self.spec.length, self.spec.channels], self.spec.dtype, "x")
            return lambda x: {"output": self.model(x, training=False)}, [whole]

        def named(result: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
            outputs = {
                "output": _through(self.after, result["output"]),
                "index": result.get("indices"),
                "next_state": result["state"],
            }
            return {name: outputs[name] for name in OUTPUTS[part]}

        def from_frame(frame: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
            return named(self.inner.step(_through(self.before, frame), state))

        def from_index(index: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
            return named(self.inner.decode_step(tf.gather(self.inner.quantiser.codebook, index), state))

        state = tf.TensorSpec([None, self.inner.state_size], name="state")
        if part == "decoder":
            return from_index, [tf.TensorSpec([None], tf.int32, "index"), state]
        return from_frame, [tf.TensorSpec([None, self.spec.channels], name="frame"), state]

    def _frames(self, windows: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
        """Frames with the states that they really meet."""
        step, state = tf.function(self._function("stream")[0]), self.inner.initial_state(len(windows))
        for frame in windows.swapaxes(0, 1)[:_CALIBRATED_FRAMES]:
            yield {"frame": np.ascontiguousarray(frame), "state": state.numpy()}
            state = step(frame, state)["next_state"]


def _through(layers: list[Any], values: Any) -> Any:
    for layer in layers:
        values = layer(values)
    return values


def to_onnx(function: Function, signature: list[tf.TensorSpec]) -> bytes:
    try:
        import tf2onnx
    except ImportError:
        raise Unavailable("tf2onnx is missing. Run 'pip install tf2onnx', or pass --onnx-exporter torch.") from None
    proto, _ = tf2onnx.convert.from_function(tf.function(function), signature, opset=_OPSET)
    return bytes(proto.SerializeToString())
