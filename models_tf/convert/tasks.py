"""Inside a worker: writing the files of a captured model, and running its Keras file."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from harness.graph.ir import Graph
from harness.model.cases import EXAMPLE, GIVEN, difference, load_cases, load_groups
from harness.model.inputs import Axes, attempt
from harness.porting.runtimes import open_tflite
from harness.porting.targets import LAYER_FILE, Target
from harness.porting.user.running import run_cases
from harness.workers.task_loop import Context
from harness.workloads.description import Tensors
from models_tf.convert import loop_layer, tflite
from models_tf.convert.build import Built, build
from models_tf.convert.export import to_onnx
from models_tf.convert.model_file import use_only_the_layers_beside
from models_tf.convert.node_builder import OPS
from models_tf.convert.tflite_calls import builtin_calls


def awaited(context: Context) -> dict[str, Any]:
    """Tell the capture which ops there are, and wait until it has been made."""
    context.emit({"ops": sorted(OPS)})
    return context.receive()


def write_files(context: Context, work: str) -> dict[str, Any]:
    request, folder = awaited(context), Path(work)
    graph, cases, seconds, wrong = Graph.load(folder), load_cases(folder), {}, {}
    built, example = build(graph, request["name"]), cases[EXAMPLE]
    for target in (Target("model", name) for name in request["formats"] if name != "torch"):
        context.emit({"file": target.name})
        started, path = time.perf_counter(), folder / target.name
        if target.format == "keras":
            built.model.save(path)
            shutil.copyfile(loop_layer.__file__, folder / LAYER_FILE)
        else:
            path.write_bytes(
                converted(built.model, target.format, example.inputs, list(graph.outputs), request["free"])
            )
        if target.quantisable and request["quantisation"]:
            given = [case.inputs for name, case in cases.items() if name.startswith(GIVEN)]
            options = {"quantisation": request["quantisation"], "examples": given.__iter__}
            quantised = converted(
                built.model, "tflite", example.inputs, list(graph.outputs), request["free"], **options
            )
            (folder / "quantised.tflite").write_bytes(quantised)
        seconds[target.name] = time.perf_counter() - started
        wrong[target.name] = _first_wrong_module(built, target, folder, request["tolerance"])
    return {"convert_s": seconds, "first_wrong_layer": wrong}


def call(model: keras.Model, inputs: Sequence[Any], names: Sequence[str]) -> dict[str, Any]:
    outputs = model(inputs[0] if len(inputs) == 1 else list(inputs), training=False)
    return dict(zip(names, keras.tree.flatten(outputs), strict=True))


def converted(
    model: keras.Model, kind: str, example: Tensors, outputs: Sequence[str], free: Axes, **options: Any
) -> bytes:
    """With the example's shapes, but for the `free` axes."""
    places = {tuple(place) for places in free.values() for place in places}
    signature = [
        tf.TensorSpec([None if (name, axis) in places else size for axis, size in enumerate(x.shape)], x.dtype, name)
        for name, x in example.items()
    ]

    def function(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        return call(model, inputs, outputs)

    if kind == "onnx":
        return to_onnx(function, signature)
    with builtin_calls(model):
        return tflite.convert(function, signature, **options)


def _first_wrong_module(built: Built, target: Target, folder: Path, tolerance: float) -> str | None:
    """Only if the example's outputs are wrong. A TFLite file is made again, with every module's output."""
    example, expected = load_cases(folder)[EXAMPLE], load_groups(folder / "modules.npz")["outputs"]

    def run(model: keras.Model, names: Sequence[str], path: Path) -> Tensors:
        if target.format == "tflite":
            return open_tflite(path)(**example.inputs)
        traced = tf.function(lambda *inputs: call(model, inputs, names), autograph=False)
        return {name: np.asarray(output) for name, output in traced(*example.inputs.values()).items()}

    found = attempt(lambda _: run(built.model, list(example.outputs), folder / target.name), {})
    if not found or all(difference(found[name], output) <= tolerance for name, output in example.outputs.items()):
        return None
    tapped, modules = built.tapped(list(expected))
    names, path = [f"tap_{number}" for number in range(len(tapped.outputs))], folder / "tapped.tflite"
    if target.format == "tflite":
        path.write_bytes(converted(tapped, "tflite", example.inputs, names, {}))
    taps = run(tapped, names, path)
    wrong = (
        module
        for module, name in zip(modules, names, strict=False)
        if tolerance < difference(taps[name], expected[module]) < np.inf
    )
    return next(wrong, None)


def run_keras(context: Context, work: str, file: str, cases: list[str]) -> float:
    """As a user would who has nothing but the port's files."""
    use_only_the_layers_beside(Path(work, file))
    model = keras.saving.load_model(Path(work, file), compile=False, safe_mode=True)
    names = list(load_cases(Path(work))[EXAMPLE].outputs)
    signature = [tf.TensorSpec(x.shape, x.dtype) for x in model.inputs]
    traced = tf.function(lambda *inputs: call(model, inputs, names), signature, autograph=False)
    return run_cases(
        lambda **inputs: {name: y.numpy() for name, y in traced(*inputs.values()).items()}, Path(work), cases
    )
