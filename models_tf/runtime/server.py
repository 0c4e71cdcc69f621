"""A Keras model that answers NumPy inputs, as a graph or compiled by XLA."""

from typing import Any

import tensorflow as tf

from harness.workloads.contract import Served
from harness.workloads.description import Tensors
from models_tf import compat


class KerasServer:
    def __init__(self, served: Served, mode: str, example: Tensors) -> None:
        self.served = served
        self.mode = mode
        self.call = served.call
        for layer in compat.all_layers(served.model):
            if mode == "xla" and hasattr(layer, "use_cudnn"):
                layer.use_cudnn = False  # XLA cannot compile that kernel
        signature = [tf.TensorSpec(x.shape, x.dtype) for x in example.values()]
        self.function = tf.function(lambda *inputs: self.call(*inputs), signature, jit_compile=mode == "xla")
        self.concrete: Any = None

    def answer(self, inputs: Tensors) -> Tensors:
        # A SavedModel serves the concrete function too. The other would match each call's types in Python first.
        self.concrete = self.concrete or self.function.get_concrete_function()
        outputs = self.concrete(*map(tf.constant, inputs.values()))
        return {name: output.numpy() for name, output in zip(self.served.output_names, outputs, strict=True)}

    def compilations(self) -> int:
        return int(self.function.experimental_get_tracing_count())

    def notes(self) -> list[str]:
        return []

    def compiler_flags(self) -> dict[str, Any]:
        return {"jit_compile": True} if self.mode == "xla" else {}
