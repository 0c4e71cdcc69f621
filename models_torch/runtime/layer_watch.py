"""Timing each layer of an eager step, for `--explain`.

Hooks read the clock wherever one part of the step gives way to the next. A node of the backward pass belongs to the
layer that was running when autograd made it.
"""

import bisect
import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from torch import Tensor, nn

from harness.workloads.layer_times import AUGMENTATION, LOSS, NO_LAYER, OPTIMISER, WATCHING, Part, StepTimes
from models_torch import compat, layer_map
from models_torch.runtime.trainer import LoopTrainer


class _Watch:
    """Notes when each layer begins and ends."""

    def __init__(self, modules: list[tuple[nn.Module, str]] | None, twin_model: nn.Module) -> None:
        self.steps: list[StepTimes] = []
        self._marks: list[tuple[float, Part | None]] = []
        """When each part of this step began. With None, a stretch that belongs to no part did."""
        self._first_nodes: list[int] = []
        self._forward_layers: list[str] = []
        """Each layer as it began in the forward pass, beside the number of its first node in `_first_nodes`."""
        self._callers: list[str] = []
        if modules is None:
            for name, module in layer_map.named_layers(twin_model):
                module.register_forward_pre_hook(functools.partial(self._begin_layer, name))
        for module, name in modules or ():
            module.register_forward_pre_hook(functools.partial(self._enter_module, name or NO_LAYER))
            module.register_forward_hook(self._leave_module)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        self.steps.clear()
        yield

    def _end_step(self) -> None:
        self._begin(WATCHING)
        times: StepTimes = defaultdict(float)
        for (start, part), (end, _) in zip(self._marks, self._marks[1:], strict=False):
            if part:
                times[part] += end - start
        times[WATCHING] += perf_counter() - self._marks[-1][0]
        self.steps.append(dict(times))
        for notes in (self._marks, self._first_nodes, self._forward_layers):
            notes.clear()

    def _begin(self, part: Part | None, *_: Any) -> None:
        self._marks.append((perf_counter(), part))

    def _begin_layer(self, name: str, *_: Any) -> None:
        self._first_nodes.append(compat.next_node_number())
        self._forward_layers.append(name)
        self._begin(Part(name))

    def _enter_module(self, name: str, module: nn.Module, inputs: Any) -> None:
        self._callers.append(self._forward_layers[-1])
        self._begin_layer(name)

    def _leave_module(self, *_: Any) -> None:
        self._begin_layer(self._callers.pop())


class ServingWatch(_Watch):
    def __init__(self, runner: Any) -> None:
        super().__init__(runner.server.served.modules, runner.server.served.twin_model)
        self._stock_step = runner.step
        runner.step = self._step

    def _step(self, inputs: Any) -> Any:
        self._begin_layer(NO_LAYER)
        outputs = self._stock_step(inputs)
        self._end_step()
        return outputs


class TrainingWatch(_Watch):
    def __init__(self, trainer: LoopTrainer) -> None:
        twin = trainer.twin
        super().__init__(twin.modules() if twin.modules else None, twin.model)
        self._stock_forward = trainer.forward
        self._stock_loss = twin.loss
        self._feeder = trainer.feeder
        self._update = trainer.update
        trainer.forward = self._forward
        trainer.twin = dataclasses.replace(twin, loss=self._loss)
        trainer.step = self._step  # type: ignore[method-assign]
        trainer.optimiser.register_step_pre_hook(functools.partial(self._begin, OPTIMISER))
        trainer.optimiser.register_step_post_hook(functools.partial(self._begin, None))

    def _step(self, batch: dict[str, Any]) -> Tensor:
        self._begin(Part(AUGMENTATION) if self._feeder.in_step else None)
        batch = self._feeder.finish(batch)
        self._begin(OPTIMISER)  # it clears the gradients
        loss = self._update(batch)
        self._end_step()
        return loss

    def _forward(self, x: Any) -> Tensor:
        self._begin_layer(NO_LAYER)
        return self._stock_forward(x)

    def _loss(self, outputs: Tensor, batch: dict[str, Any]) -> Tensor:
        self._begin_layer(LOSS)
        loss: Tensor = self._stock_loss(outputs, batch)
        self._begin(WATCHING)
        self._hook_backward_pass(loss)
        self._begin(Part(LOSS, backward=True))
        return loss

    def _hook_backward_pass(self, loss: Tensor) -> None:
        """Hook the first node to run of each layer's call. Autograd runs the latest node first."""
        latest: dict[int, Any] = {}
        for node in sorted(_nodes_behind(loss), key=compat.node_number):
            if node.next_functions:  # the others only store a weight's gradient, right after it is computed
                latest[bisect.bisect_right(self._first_nodes, compat.node_number(node)) - 1] = node
        for call, node in latest.items():
            node.register_prehook(functools.partial(self._begin, Part(self._forward_layers[call], backward=True)))


def _nodes_behind(loss: Tensor) -> set[Any]:
    """Return every node of the loss's backward pass."""
    found = set()
    waiting = [loss.grad_fn]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return found
