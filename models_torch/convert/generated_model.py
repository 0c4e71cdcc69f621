"""The torch model that is generated from a Keras model's graph, as a port runs and exports it."""

import linecache
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import torch
from torch import nn

from harness.graph.ir import TORCH_GRAPH, Graph
from harness.model.factory import Factory
from harness.porting.targets import TORCH_SOURCE_FILE
from harness.workloads.contract import LayerCall, Trace
from harness.workloads.signatures import Run, Tensors
from models_torch import compat
from models_torch.convert.generate.source import model_source
from models_torch.convert.user_model import UserModel

_MODULE_NAME = TORCH_SOURCE_FILE.removesuffix(".py")


class GeneratedModel(UserModel):
    """The module that the generated `source` defines, with the graph's weights."""

    def __init__(self, graph: Graph, factory: Factory) -> None:
        source = model_source(graph, factory.name)
        model = _module(source.text, f"<{TORCH_SOURCE_FILE}>").Model()
        state = model.state_dict()
        for name, origin in source.origins.items():
            state[name].copy_(torch.tensor(np.take(graph.tensors[origin.node], origin.places)))
        super().__init__(factory, (model, tuple(_example(graph).values())))
        self.source = source
        self.has_dropout = any("dropout" in node.op or node.args.get("dropout_p") for node in graph.walk())
        self.example = _example(graph)
        self.output_names = list(graph.outputs)

    @classmethod
    def load(cls, folder: Path, factory: Factory, forms: Path | None = None) -> "GeneratedModel":
        return cls(Graph.load(folder, TORCH_GRAPH), factory)

    def traced(self, *inputs: torch.Tensor) -> Trace:
        """Return the outputs of the modules that are all of a Keras layer, under its name and channels last."""
        modules = dict(self.model.named_children())
        trace = []
        for name, _, outputs in super().traced(*inputs):
            if name in self.source.layers:
                is_channels_first = not isinstance(modules[name], nn.Linear | nn.Embedding | nn.LayerNorm)
                trace.append(LayerCall(name, outputs=outputs.movedim(1, -1) if is_channels_first else outputs))
        return trace


def _example(graph: Graph) -> Tensors:
    """Return inputs of zeros, in which each free axis has a size that most models take."""
    specs = {node.name: node.outputs[0] for node in graph.inputs}
    shapes = {name: [64 if isinstance(size, str) else size for size in spec.shape] for name, spec in specs.items()}
    return {name: np.zeros(shape, specs[name].dtype) for name, shape in shapes.items()}


def _module(source: str, filename: str) -> ModuleType:
    """Run the source as a module. Tracebacks and torch.compile find its lines in the cache."""
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    module = sys.modules[_MODULE_NAME] = ModuleType(_MODULE_NAME)
    exec(compile(source, filename, "exec"), vars(module))
    return module


def write_source_in_float64(folder: Path, name: str, path: Path) -> None:
    """Write source that takes the same state dict, and takes and gives float32, but computes in float64."""
    path.write_text(model_source(Graph.load(folder, TORCH_GRAPH), name, in_float64=True).text, "utf-8")


def open_alone(path: Path, output_names: tuple[str, ...]) -> Run:
    """Open a state dict as a user would, with the source beside it."""
    source = path.with_name(TORCH_SOURCE_FILE)
    model = _module(source.read_text("utf-8"), str(source)).Model()
    model.load_state_dict(torch.load(path, weights_only=True))
    model.eval()

    @torch.no_grad()
    def run(inputs: Tensors) -> Tensors:
        result = model(*map(torch.tensor, inputs.values()))
        outputs = compat.tensors_in(result)
        return {name: output.numpy() for name, output in zip(output_names, outputs, strict=True)}

    return run
