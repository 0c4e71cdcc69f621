"""Capturing a model as a neutral graph, with its loops rolled and as many axes free as it allows."""

import traceback
from collections.abc import Collection
from dataclasses import dataclass, field

from harness.errors import InputError, TwinbenchError, listed
from harness.graph.free_length import LENGTHS, stretch
from harness.graph.ir import Graph
from harness.graph.passes.roll_loops import Unrollable, roll
from harness.model.inputs import Axes, attempt, resized, size_of
from harness.workloads.description import Tensors
from models_torch.convert.call_log import calls, own_backward_passes, training_calls
from models_torch.convert.constant_folding import fold
from models_torch.convert.torch_export import trace
from models_torch.convert.user_model import UserModel

_BOOKKEEPING = {"__get__", "dim", "size", "add_", "__float__", "_check_input_dim"}


@dataclass
class Capture:
    program: UserModel
    supported: Collection[str]
    found: Axes
    free: Axes
    """The axes that the user asked for, and those that `graph` has freed besides."""
    cautious: bool = False
    """Free nothing unasked, and roll nothing."""
    notes: list[str] = field(default_factory=list)
    doubts: dict[str, list[int]] = field(default_factory=dict)
    """By free axis: sizes at which the files must also be verified."""

    def graph(self) -> Graph:
        """A Keras model is hard to train at one batch size, so the batch is freed wherever that works."""
        taken = [place for places in self.free.values() for place in places]
        graph = None
        if "batch" in self.found and not self.cautious and not set(self.found["batch"]) & set(taken):
            try:
                graph = self._with_loops(wider := self.free | {"batch": self.found["batch"]})
                self.free = wider
            except TwinbenchError:
                traceback.print_exc()
                self.notes.clear()
        graph = graph or self._with_loops(self.free)
        fold(graph)
        self._note_training()
        return graph

    def _trace(self, inputs: Tensors, free: Axes) -> Graph:
        # torch.export fixes an axis whose example has a size of 1.
        inputs = resized(inputs, free, {axis: 3 for axis, places in free.items() if size_of(inputs, places) < 2})
        doing = f"Capturing it with {listed(free)} free, torch.export" if free else "Capturing it, torch.export"
        with self.program.factory.blamed(doing):
            graph, self.doubts = trace(self.program, inputs, free, self.supported)
        return graph

    def _with_loops(self, free: Axes) -> Graph:
        example, shortened = self.program.example, self._shortened()
        problem = "its rolled form did not give the source's outputs" if self.cautious and shortened else None
        if shortened and not self.cautious:
            try:
                return self._rolled(shortened, free)
            except Unrollable as error:
                problem = str(error)
        if problem and "time" in free:
            raise InputError(
                f"The model's Python loop over time cannot be rolled: {problem}. Unrolled, it has one length, so "
                "leave time out of --dynamic."
            )
        graph = self._trace(example, free)
        if not problem and not self.cautious:  # a loop whose count is written in the model
            problem = roll(graph, recurrent_only=True).problem
        if problem:
            self.notes.append(f"A Python loop was unrolled, so the files grow with its length: {problem}.")
        return graph

    def _shortened(self) -> list[Tensors] | None:
        """The example at two short lengths, if the model makes more calls at the longer."""
        if "time" not in self.found:
            return None
        shortened = [resized(self.program.example, self.found, {"time": length}) for length in LENGTHS]
        if any(attempt(self.program.run, inputs) is None for inputs in shortened):
            return None
        short, long = (len(calls(self.program, inputs).names) for inputs in shortened)
        return shortened if long - short >= (LENGTHS[1] - LENGTHS[0]) // 2 else None

    def _rolled(self, shortened: list[Tensors], free: Axes) -> Graph:
        graphs = [self._trace(inputs, {axis: free[axis] for axis in free if axis != "time"}) for inputs in shortened]
        short, long = (roll(graph) for graph in graphs)
        for graph in graphs:
            graph.prune()
        time = self.found["time"]
        try:
            if not short.loops:
                raise Unrollable("no step repeats often enough")
            return stretch(graphs[0], graphs[1], time[0] if "time" in free else size_of(self.program.example, time))
        except Unrollable as error:
            raise Unrollable(long.problem or str(error)) from None

    def _note_training(self) -> None:
        inputs = resized(self.program.example, self.found, {"batch": 3} if "batch" in self.found else {})
        training = training_calls(self.program, inputs)
        if training and (extra := set(training.names) - set(calls(self.program, inputs).names) - _BOOKKEEPING):
            self.notes.append(
                f"In training mode the model also calls {listed(sorted(extra), 5)}. The Keras model has what "
                "inference mode computes, with its dropout and batch norm."
            )
        if own := own_backward_passes(self.program, inputs):
            self.notes.append(
                f"The backward pass of {listed(own)} is NOT ported. In training, Keras takes the plain gradient of its "
                "forward pass."
            )
