"""The Keras model that is generated from a user's captured graph, as a port runs and exports it."""

import dataclasses
import functools
from pathlib import Path

import keras
import tensorflow as tf

from harness.graph.ir import Graph
from harness.graph.layer_names import SourceLayer
from harness.model.factory import Factory
from harness.workloads.contract import LayerCall, Served, Trace
from models_tf.convert.build import Built, build
from models_tf.convert.exportable import Exportable, call_flat
from models_tf.convert.functional import depth_of
from models_tf.convert.op_table import OPS
from models_tf.convert.standalone import model_source
from models_tf.convert.user_forms import register_forms


def supported_ops(forms: Path | None) -> list[str]:
    if forms:
        register_forms(forms)
    return sorted(OPS)


class GeneratedModel(Exportable):
    def __init__(self, graph: Graph, built: Built) -> None:
        has_loop = any(node.op == "loop" for node in graph.nodes)
        super().__init__(built.model, list(graph.outputs), model_source(has_loop, depth_of(built.model.outputs)))
        self.built = built
        self.inner_guards = built.builder.state.inner_guards

    @classmethod
    def load(cls, folder: Path, factory: Factory, forms: Path | None) -> "GeneratedModel":
        if forms:
            register_forms(forms)
        graph = Graph.load(folder)
        return cls(graph, build(graph, factory.name))

    def named_operations(self) -> list[tuple[keras.Operation, SourceLayer]]:
        return list(self.built.builder.state.layers.values())

    def served(self) -> Served:
        return dataclasses.replace(super().served(), modules=list(self.built.builder.state.modules.values()))

    @functools.cached_property
    def _tapped(self) -> tuple[keras.Model, list[str]]:
        with tf.init_scope():  # its first use may be inside a trace
            return self.built.tapped()

    def traced(self, *inputs: tf.Tensor) -> Trace:
        model, modules = self._tapped
        return [LayerCall(module, outputs=x) for module, x in zip(modules, call_flat(model, inputs), strict=False)]
