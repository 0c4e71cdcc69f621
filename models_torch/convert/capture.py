"""Capturing a torch model as a graph, with its loops rolled and as many axes free as it allows."""

import traceback
from collections.abc import Collection
from dataclasses import dataclass, field

from harness.errors import InputError, TwinbenchError, listed
from harness.graph.free_length import LENGTHS, extrapolate, least_length
from harness.graph.guards import SIZE, Assumption, Guard, term
from harness.graph.ir import Graph
from harness.graph.loop_step import NotRollable
from harness.graph.passes import PassManager, Stage
from harness.graph.passes.roll_loops import Rolled
from harness.model.inputs import Axes, attempt, resized, size_of
from harness.workloads.description import Tensors
from models_torch import compat
from models_torch.convert.call_log import log_calls, log_training_calls, own_backward_passes
from models_torch.convert.constant_folding import TorchEvaluator
from models_torch.convert.loop_check import LoopCheck
from models_torch.convert.torch_export import trace
from models_torch.convert.user_model import UserModel

# Calls that change no output, so that they are worth no note if only training makes them.
_BOOKKEEPING = {"__get__", "dim", "size", "add_", "__float__", compat.BATCH_NORM_INPUT_CHECK}


@dataclass
class Capture:
    """One capture of a model. `graph` does the work, and fills in `notes` and `assumptions`."""

    program: UserModel
    supported: Collection[str]
    """The ops that the other framework can build."""
    found: Axes
    """The axes that the model lets change."""
    free: Axes
    """The axes that the user asked for, and those that `graph` has freed besides."""
    cautious: bool = False
    """Free nothing unasked, and roll nothing."""
    notes: list[str] = field(default_factory=list)
    """What the user should be told."""
    assumptions: list[Assumption] = field(default_factory=list)

    def graph(self) -> Graph:
        """Return the model's graph, after all passes."""
        graph = self._capture_with_free_batch() or self._capture(self.free)
        PassManager(TorchEvaluator()).run(graph, Stage.FOLD)
        self._note_training_differences()
        return graph

    def _capture_with_free_batch(self) -> Graph | None:
        """Return the graph with its batch freed unasked, or None if that is needless or fails.

        A Keras model is hard to train at one batch size only.
        """
        already_free = {place for places in self.free.values() for place in places}
        if self.cautious or "batch" not in self.found or already_free.intersection(self.found["batch"]):
            return None
        free = self.free | {"batch": self.found["batch"]}
        try:
            graph = self._capture(free)
        except TwinbenchError:
            traceback.print_exc()
            self.notes.clear()
            return None
        self.free = free
        return graph

    def _capture(self, free: Axes) -> Graph:
        """Return the graph with these axes free. A loop that cannot be rolled stays unrolled, with a note."""
        shortened = self._short_examples_of_time_loop()
        problem = None
        if shortened and self.cautious:
            problem = "its rolled form did not give the source's outputs"
        elif shortened:
            try:
                return self._capture_time_loop(shortened, free)
            except NotRollable as error:
                problem = str(error)
        if problem and "time" in free:
            raise InputError(
                f"The model's Python loop over time cannot be rolled: {problem}. Unrolled, it has one length, so "
                "leave time out of --dynamic."
            )
        graph = self._trace(self.program.example, free)
        if not problem and not self.cautious:  # there may be a loop whose count is written in the model
            problem = _roll(graph, recurrences_only=True).problem
        if problem:
            self.notes.append(f"A Python loop was unrolled, so the files grow with its length: {problem}.")
        return graph

    def _short_examples_of_time_loop(self) -> list[Tensors] | None:
        """Return the example at two short lengths if the model loops over time, as more calls at the longer show."""
        if "time" not in self.found:
            return None
        shortened = [resized(self.program.example, self.found, {"time": length}) for length in LENGTHS]
        if any(attempt(self.program.run, inputs) is None for inputs in shortened):
            return None
        short_calls, long_calls = (len(log_calls(self.program, inputs).names) for inputs in shortened)
        more_frames = LENGTHS[1] - LENGTHS[0]
        return shortened if long_calls - short_calls >= more_frames // 2 else None

    def _capture_time_loop(self, shortened: list[Tensors], free: Axes) -> Graph:
        """Trace and roll the model at the two short lengths, and return the graph for the real or a free length."""
        free_besides_time = {axis: places for axis, places in free.items() if axis != "time"}
        short, long = (self._trace(inputs, free_besides_time) for inputs in shortened)
        rolled_short = _roll(short)
        rolled_long = _roll(long)
        if not rolled_short.loops:
            raise NotRollable(rolled_long.problem or "no step repeats often enough")
        time = self.found["time"]
        length = size_of(self.program.example, time)
        try:
            graph = extrapolate(short, long, time[0] if "time" in free else length)
        except NotRollable as error:
            raise NotRollable(rolled_long.problem or str(error)) from None
        self._check_long_runs(length, "time" in free)
        if "time" in free:
            too_short = Guard(term("less", term(SIZE, *time[0]), least_length(graph)), "the loop would take no step")
            self.assumptions.append(Assumption(too_short, is_branch=False))
        return graph

    def _check_long_runs(self, length: int, is_free: bool) -> None:
        """Raise if the loop's step does not hold up to the example's length. If it ends later, note that."""
        time = self.found["time"]
        check = LoopCheck(self.program, time)
        change = check.first_change(length) if is_free else check.change_at(max(length, LENGTHS[0]))
        if change is None:
            return
        place = f" ({change.line})" if change.line else ""
        reason = f"at {change.length:,} frames the model does other things than at {LENGTHS[1]}{place}"
        if change.length <= length:
            raise NotRollable(reason)
        too_long = term("greater_equal", term(SIZE, *time[0]), change.length)
        self.assumptions.append(Assumption(Guard(too_long, reason), is_branch=True))

    def _trace(self, inputs: Tensors, free: Axes) -> Graph:
        # torch.export fixes an axis whose example has a size of 1.
        enlarged = {axis: 3 for axis, places in free.items() if size_of(inputs, places) < 2}
        inputs = resized(inputs, free, enlarged)
        doing = f"Capturing it with {listed(free)} free, torch.export" if free else "Capturing it, torch.export"
        with self.program.factory.blamed(doing):
            graph, self.assumptions = trace(self.program, inputs, free, self.supported)
        return graph

    def _note_training_differences(self) -> None:
        """Add a note for each part of the model's training that the graph does not hold."""
        inputs = resized(self.program.example, self.found, {"batch": 3} if "batch" in self.found else {})
        if training := log_training_calls(self.program, inputs):
            only_in_training = set(training.names) - set(log_calls(self.program, inputs).names) - _BOOKKEEPING
            if only_in_training:
                self.notes.append(
                    f"In training mode the model also calls {listed(sorted(only_in_training), 5)}. The Keras model "
                    "has what inference mode computes, with its dropout and batch norm."
                )
        if functions := own_backward_passes(self.program, inputs):
            self.notes.append(
                f"The backward pass of {listed(functions)} is NOT ported. In training, Keras takes the plain gradient "
                "of its forward pass."
            )


def _roll(graph: Graph, recurrences_only: bool = False) -> Rolled:
    passes = PassManager(TorchEvaluator(), recurrences_only)
    passes.run(graph, Stage.ROLL)
    return passes.rolled
