"""Writing any model as Keras, TFLite and ONNX files."""

from pathlib import Path

import tensorflow as tf

from harness.errors import Unavailable
from harness.porting.export_tasks import tap_outputs
from harness.porting.targets import LAYER_FILE, Format, Target, whole_model
from harness.workloads.contract import Trace
from harness.workloads.signatures import Signature, Tensors
from models_tf.convert import tflite
from models_tf.convert.exportable import Exportable, Function
from models_tf.convert.onnx_edits import plain_convolutions, replace_missing_ops
from models_tf.convert.tflite_calls import builtin_calls

_OPSET = 18


def write(model: Exportable, target: Target, path: Path) -> None:
    if target.format is not Format.KERAS:
        path.write_bytes(_converted(model, model.function(target.signature), target))
        return
    model.model.save(path)
    layer_file = path.with_name(LAYER_FILE)
    if model.layer_source:
        layer_file.write_text(model.layer_source, "utf-8")
    else:
        layer_file.unlink(missing_ok=True)  # of an earlier attempt


def write_traced(model: Exportable, file_format: Format, inputs: Tensors, path: Path) -> Trace:
    def tapped(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        taps, _ = tap_outputs(model.traced(*tensors))
        return {name: tf.cast(tap, tf.float32) for name, tap in taps.items()}

    taps, output_names = tap_outputs(model.trace(inputs))
    path.write_bytes(_converted(model, tapped, Target(whole_model(inputs, list(taps), {}), file_format)))
    return output_names


def _converted(model: Exportable, function: Function, target: Target) -> bytes:
    specs = _tensor_specs(target.signature)
    if target.format is Format.ONNX:
        with plain_convolutions():
            return _to_onnx(function, specs)
    with builtin_calls(model.model), tflite.numbered_scopes([each for each, _ in model.named_operations()]):
        return tflite.convert(function, specs)


def _tensor_specs(signature: Signature) -> list[tf.TensorSpec]:
    return [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in signature.inputs.items()]


def _to_onnx(function: Function, specs: list[tf.TensorSpec]) -> bytes:
    try:
        import tf2onnx
    except ImportError:
        raise Unavailable("tf2onnx is missing. Run 'pip install tf2onnx', or pass --onnx-exporter torch.") from None
    proto, _ = tf2onnx.convert.from_function(tf.function(function), specs, opset=_OPSET)
    replace_missing_ops(proto.graph)
    return bytes(proto.SerializeToString())
