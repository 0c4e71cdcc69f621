"""Capturing a model of either framework as a graph, with its loops rolled and as many axes free as it allows."""

import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from harness.errors import InputError, TwinbenchError
from harness.graph.free_length import LENGTHS, extrapolate, least_length
from harness.graph.guards import SIZE, Assumption, Guard, term
from harness.graph.ir import Graph
from harness.graph.loop_step import NotRollable
from harness.graph.passes import PassManager, Stage
from harness.graph.passes.fold_constants import Evaluator
from harness.graph.passes.roll_loops import Rolled
from harness.graph.size_constants import size_constants
from harness.model.inputs import Axes, Places, attempt, resized, size_of
from harness.model.loop_check import Change
from harness.model.source import Conversion
from harness.workloads.description import Tensors


class Tracer(Protocol):
    """What a capture needs of a framework's model."""

    @property
    def example(self) -> Tensors: ...

    @property
    def evaluator(self) -> Evaluator | None:
        """What folds constants, unless the trace has done that."""

    def run(self, inputs: Tensors) -> Tensors: ...

    def step_count(self, inputs: Tensors) -> int:
        """Return a number that grows by 1 or more with each frame of a Python loop, and else not with the length."""

    def trace(self, inputs: Tensors, free: Axes) -> tuple[Graph, list[Assumption]]:
        """Return the simplified graph for inputs of these shapes, but for the free axes."""

    def first_change(self, time: Places, length: int, is_free: bool) -> Change | None:
        """Return where a loop's step stops holding: at this length or, if that is free, at any."""


@dataclass
class Capture:
    """One capture of a model. `graph` does the work, and fills in `notes` and `assumptions`."""

    tracer: Tracer
    found: Axes
    """The axes that the model lets change."""
    asked: Axes
    cautious: bool = False
    """Free nothing unasked, and roll nothing."""
    optional: Sequence[str] = ("batch",)
    """The axes that are freed unasked, if the model can be captured so. It is hard to train at one size only."""
    inputs: Tensors | None = None
    """Those whose shapes the graph gets, if not the example's."""
    free: Axes = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the user should be told."""
    assumptions: list[Assumption] = field(default_factory=list)
    rolled_loops: int = 0

    def graph(self) -> Graph:
        """Return the model's graph, after all passes."""
        self.free = self.asked
        graph = self._capture_with_optional_axes() or self._capture(self.free)
        PassManager(self.tracer.evaluator).run(graph, Stage.FOLD)
        return graph

    @property
    def _example(self) -> Tensors:
        return self.inputs or self.tracer.example

    def conversion(self, graph: Graph) -> Conversion:
        return Conversion(
            free=self.free,
            is_guess=bool(self.rolled_loops) or self.free != self.asked,
            loops=self.rolled_loops,
            has_loop=any(node.op == "loop" for node in graph.nodes),
            assumptions=self.assumptions,
            size_constants=size_constants(graph),
            notes=self.notes,
        )

    def _capture_with_optional_axes(self) -> Graph | None:
        """Return the graph with more axes free than were asked for, or None if that is needless or fails."""
        taken = {place for places in self.asked.values() for place in places}
        optional = {axis: places for axis, places in self.found.items() if axis in self.optional}
        more = {axis: places for axis, places in optional.items() if taken.isdisjoint(places)}
        if self.cautious or not more:
            return None
        try:
            graph = self._capture(self.asked | more)
        except TwinbenchError:
            traceback.print_exc()
            self.notes.clear()
            return None
        self.free = self.asked | more
        return graph

    def _capture(self, free: Axes) -> Graph:
        """Return the graph with these axes free. A loop that cannot be rolled stays unrolled, with a note."""
        self.rolled_loops = 0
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
        graph, self.assumptions = self.tracer.trace(self._example, free)
        if not problem and not self.cautious:  # there may be a loop whose count is written in the model
            self.rolled_loops, problem = _roll(graph, recurrences_only=True)
        if problem:
            self.notes.append(f"A Python loop was unrolled, so the files grow with its length: {problem}.")
        return graph

    def _short_examples_of_time_loop(self) -> list[Tensors] | None:
        """Return the example at two short lengths if the model loops over time, as more steps at the longer show."""
        if "time" not in self.found:
            return None
        shortened = [resized(self._example, self.found, {"time": length}) for length in LENGTHS]
        if any(attempt(self.tracer.run, inputs) is None for inputs in shortened):
            return None
        short_steps, long_steps = map(self.tracer.step_count, shortened)
        more_frames = LENGTHS[1] - LENGTHS[0]
        return shortened if long_steps - short_steps >= more_frames // 2 else None

    def _capture_time_loop(self, shortened: list[Tensors], free: Axes) -> Graph:
        """Trace and roll the model at the two short lengths, and return the graph for the real or a free length."""
        free_besides_time = {axis: places for axis, places in free.items() if axis != "time"}
        (short, _), (long, self.assumptions) = (self.tracer.trace(inputs, free_besides_time) for inputs in shortened)
        rolled_short = _roll(short)
        rolled_long = _roll(long)
        if not rolled_short.loops:
            raise NotRollable(rolled_long.problem or "no step repeats often enough")
        time = self.found["time"]
        length = size_of(self._example, time)
        try:
            graph = extrapolate(short, long, time[0] if "time" in free else length)
        except NotRollable as error:
            raise NotRollable(rolled_long.problem or str(error)) from None
        self._check_long_runs(length, "time" in free)
        if "time" in free:
            too_short = Guard(term("less", term(SIZE, *time[0]), least_length(graph)), "the loop would take no step")
            self.assumptions.append(Assumption(too_short, is_branch=False))
        self.rolled_loops = rolled_short.loops
        return graph

    def _check_long_runs(self, length: int, is_free: bool) -> None:
        """Raise if the loop's step does not hold up to the example's length. If it ends later, note that."""
        time = self.found["time"]
        change = self.tracer.first_change(time, length, is_free)
        if change is None:
            return
        place = f" ({change.line})" if change.line else ""
        reason = f"at {change.length:,} frames the model does other things than at {LENGTHS[1]}{place}"
        if change.length <= length:
            raise NotRollable(reason)
        too_long = term("greater_equal", term(SIZE, *time[0]), change.length)
        self.assumptions.append(Assumption(Guard(too_long, reason), is_branch=True))


def _roll(graph: Graph, recurrences_only: bool = False) -> Rolled:
    passes = PassManager(recurrences_only=recurrences_only)
    passes.run(graph, Stage.ROLL)
    return passes.rolled
