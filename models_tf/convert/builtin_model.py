"""A trained workload in Keras, as a port runs and exports it, and reading it back from a `model.keras`."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.data.scaling import Scaling
from harness.model.architecture import architecture_name, not_ours
from harness.model.checkpoint import Checkpoint
from harness.model.layer_trace import OUTPUT
from harness.model.ported_file import FileContent
from harness.workloads.contract import LayerCall, Trace
from harness.workloads.signatures import WHOLE_MODEL, Run, Signature
from models_tf import layer_map
from models_tf.convert.exportable import Exportable, Function
from models_tf.convert.keras_file import load_keras_file
from models_tf.runtime.predictor import Predictor


class BuiltinModel(Exportable):
    """The checkpoint's twin inside stock layers that scale, so that it takes and gives raw data."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        workload, settings = checkpoint.workload, checkpoint.settings
        twin = Predictor(workload, settings, checkpoint.state.weights).twin
        self.options = twin.export
        self.before: list[keras.Layer] = []
        self.after: list[keras.Layer] = []
        if scaling := checkpoint.preprocessing.scaling:
            # Two layers, since one would multiply first and then lose digits to a large offset.
            centre = keras.layers.Rescaling(1.0, [-mean for mean in scaling.mean], name="centre")
            self.before = [centre, keras.layers.Rescaling([1 / scale for scale in scaling.scale], name="standardise")]
            self.after = [keras.layers.Rescaling(scaling.scale, scaling.mean, name="restore")]
        spec = workload.input_spec(settings)
        x = keras.Input((spec.length, spec.channels), dtype=spec.dtype, name="x")
        output = _through([*self.before, twin.model, *self.after], x)
        model = keras.Model(x, output, name=architecture_name(workload, settings))
        super().__init__(model, ["output"], self.options.layer_source() if self.options.layer_source else None)

    def function(self, signature: Signature) -> Function:
        if signature.name == WHOLE_MODEL:
            return super().function(signature)

        def step(frame: tf.Tensor, state: tf.Tensor) -> dict[str, tf.Tensor]:
            if signature.streams == "x":
                frame = _through(self.before, frame)
            results = self.options.signatures[signature.name](frame, state)
            if "output" in results:
                results["output"] = _through(self.after, results["output"])
            return results

        return step

    def traced(self, *inputs: tf.Tensor) -> Trace:
        if self.options.before_tracing:
            self.options.before_tracing()
        with layer_map.recorded_inputs(self.model) as calls:
            output = self.model(*inputs, training=False)
        return [*calls, LayerCall(OUTPUT, inputs=output)]


def _through(layers: list[Any], values: Any) -> Any:
    for layer in layers:
        values = layer(values)
    return values


def read_file(path: Path) -> FileContent:
    model = load_keras_file(path)
    if "--" not in model.name:
        raise not_ours(path)
    scaling = None
    for layer in model.layers:
        if layer.name == "restore":
            scaling = Scaling(np.ravel(layer.offset).tolist(), np.ravel(layer.scale).tolist())
    return FileContent(model.name, layer_map.read(layer_map.slots(model)), scaling)


def open_file(path: Path) -> Run:
    model = load_keras_file(path)
    return lambda inputs: {"output": model.predict_on_batch(inputs["x"])}
