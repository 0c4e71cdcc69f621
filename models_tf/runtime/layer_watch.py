"""Timing each layer of a traced step, for `--explain`.

Each layer's ops get a name scope while the step is traced, which their gradients inherit. The profiler then says when
each op ran.
"""

import contextlib
import dataclasses
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from harness.workloads.layer_times import AUGMENTATION, LOSS, NO_LAYER, OPTIMISER, Part, StepTimes
from models_tf import compat, layer_map
from models_tf.runtime.op_timeline import STEP_EVENT, step_times
from models_tf.runtime.trainer import LoopTrainer

_SCOPE = "twinbench_layer_"
_GRADIENT_SCOPE = "gradient_tape/"


class _Watch:
    def __init__(self, runner: Any, modules: list[tuple[Any, str]] | None, twin_model: Any) -> None:
        self.steps: list[StepTimes] = []
        self._names: list[str] = []
        """In the order of their first calls. A scope holds a place in this list."""
        self._graph: tf.Graph
        self._parts: dict[str, Part] = {}
        if modules is None:
            modules = [(layer, layer.name) for layer in layer_map.named_layers(twin_model)]
        for operation, name in modules:
            operation.call = self._scoped(operation.call, name or NO_LAYER)
        step = runner.step

        def marked_step(batch: Any) -> Any:
            with tf.profiler.experimental.Trace(STEP_EVENT):
                return step(batch)

        runner.step = marked_step

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder:
            with tf.profiler.experimental.Profile(folder):
                yield
            threads = compat.host_events(next(Path(folder).rglob("*.xplane.pb")).read_bytes())
        for graph in (*compat.called_graphs(self._graph).values(), self._graph):
            self._parts |= self._parts_of_ops(graph)
        order = [NO_LAYER, *self._names]
        for times in step_times(threads, self._part_of):
            self.steps.append(dict(sorted(times.items(), key=lambda item: order.index(item[0].layer))))

    def _scoped(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def call(*args: Any, **named: Any) -> Any:
            with tf.name_scope(self._scope_of(name)):
                return function(*args, **named)

        return call

    @tf.autograph.experimental.do_not_convert
    def _scope_of(self, name: str) -> str:
        if name == LOSS:
            self._note_graph()
        if name not in self._names:
            self._names.append(name)
        return f"{_SCOPE}{self._names.index(name)}"

    @tf.autograph.experimental.do_not_convert
    def _note_graph(self) -> None:
        self._graph = tf.compat.v1.get_default_graph()

    def _layer_in(self, op_name: str) -> str | None:
        """Return the innermost layer in whose scope the op lies."""
        numbers = re.findall(f"{_SCOPE}([0-9]+)", op_name)
        return self._names[int(numbers[-1])] if numbers else None

    def _parts_of_ops(self, graph: tf.Graph) -> dict[str, Part]:
        """Return the part of each op. One outside all scopes belongs to the layer that it follows in the model."""
        names = [op.name for op in graph.get_operations()]
        # Some of the gradients' ops have no scope that says so, but they are all made after the first that has.
        first_backward = next((at for at, name in enumerate(names) if _GRADIENT_SCOPE in name), len(names))
        parts = {}
        for backward, in_model_order in ((False, names[:first_backward]), (True, names[first_backward:][::-1])):
            followed = NO_LAYER
            for name in in_model_order:
                layer = self._layer_in(name) or followed
                parts[name] = OPTIMISER if layer == OPTIMISER.layer else Part(layer, backward)
                followed = NO_LAYER if layer in (OPTIMISER.layer, AUGMENTATION) else layer
        return parts

    def _part_of(self, op_name: str) -> Part:
        """Return the part of an op as it ran. TensorFlow has inlined the loops by then, and rewritten some ops."""
        inlined = re.split(r"/(?:body|cond|then|else)/_[0-9]+/", op_name)[-1]
        if inlined in self._parts:
            return self._parts[inlined]
        layer = self._layer_in(op_name) or NO_LAYER
        return OPTIMISER if layer == OPTIMISER.layer else Part(layer, _GRADIENT_SCOPE in op_name)


class TrainingWatch(_Watch):
    def __init__(self, trainer: LoopTrainer) -> None:
        twin = trainer.twin
        super().__init__(trainer, twin.modules() if twin.modules else None, twin.model)
        trainer.twin = dataclasses.replace(twin, loss=self._scoped(twin.loss, LOSS))
        trainer.feeder.finish = self._scoped(trainer.feeder.finish, AUGMENTATION)  # type: ignore[method-assign]
        trainer.optimiser.apply = self._scoped(trainer.optimiser.apply, OPTIMISER.layer)  # type: ignore[method-assign]


class ServingWatch(_Watch):
    def __init__(self, runner: Any) -> None:
        served = runner.server.served
        super().__init__(runner, served.modules, served.twin_model)

        def call(*inputs: tf.Tensor) -> Any:
            self._note_graph()
            return served.call(*inputs)

        runner.server.call = call
