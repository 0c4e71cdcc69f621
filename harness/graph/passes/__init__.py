"""The passes that rewrite a captured graph, one in each file, and the list that gives their order."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from harness.graph.ir import Graph
from harness.graph.passes.drop_no_ops import drop_no_ops
from harness.graph.passes.drop_unread_slices import drop_unread_slices
from harness.graph.passes.expand_splits import expand_splits
from harness.graph.passes.fold_constants import Evaluator, fold_constants
from harness.graph.passes.merge_duplicates import merge_duplicates
from harness.graph.passes.prune import prune
from harness.graph.passes.roll_loops import Rolled, roll_loops
from harness.graph.passes.sink_permutes import sink_permutes
from harness.graph.passes.split_complex import split_complex
from harness.graph.passes.stack_assignments import stack_assignments

Pass = Callable[[Graph], None]
"""A pass changes the graph in place, and keeps what it computes."""


class Stage(Enum):
    """A group of passes that run together. Between two stages, the capture looks at the graph and decides."""

    SIMPLIFY = auto()
    """Give each thing that a model can do one form, so that a loop's steps look alike however they are written."""
    ROLL = auto()
    """Turn repeated steps into `loop` nodes. A port that must not roll leaves this stage out."""
    FOLD = auto()
    """Compute what does not depend on the inputs."""
    LAYOUT = auto()
    """Leave as few permutes as possible, for source code. The Keras builder keeps track of axes by itself."""


@dataclass
class PassManager:
    """Runs the passes, and holds their options and results."""

    evaluator: Evaluator | None = None
    """Without one, no constant is folded."""
    recurrences_only: bool = False
    """Roll only the loops that carry a state from step to step."""
    rolled: Rolled = Rolled(0, None)  # noqa: RUF009  (it is immutable)
    """What the last ROLL stage achieved."""

    def passes(self) -> list[tuple[Stage, Pass]]:
        """Return all passes, in the order in which they run."""
        return [
            (Stage.SIMPLIFY, expand_splits),
            (Stage.SIMPLIFY, split_complex),
            (Stage.SIMPLIFY, drop_no_ops),
            (Stage.SIMPLIFY, merge_duplicates),
            (Stage.SIMPLIFY, drop_unread_slices),
            (Stage.SIMPLIFY, stack_assignments),
            # Nothing prunes before this: without its dead nodes, a loop's last step would differ from the others.
            (Stage.ROLL, self._roll_loops),
            (Stage.ROLL, prune),
            # For a loop over time, `free_length.extrapolate` here makes one graph out of two of different lengths.
            # Folding comes after it, since a folded constant would keep the length that it was computed for.
            (Stage.FOLD, self._fold_constants),
            (Stage.FOLD, prune),
            (Stage.LAYOUT, drop_no_ops),
            (Stage.LAYOUT, sink_permutes),
            (Stage.LAYOUT, drop_no_ops),
            (Stage.LAYOUT, merge_duplicates),
            (Stage.LAYOUT, prune),
        ]

    def run(self, graph: Graph, *stages: Stage) -> None:
        """Run the passes of these stages on the graph."""
        for stage, run_pass in self.passes():
            if stage in stages:
                run_pass(graph)

    def _roll_loops(self, graph: Graph) -> None:
        self.rolled = roll_loops(graph, self.recurrences_only)

    def _fold_constants(self, graph: Graph) -> None:
        if self.evaluator:
            fold_constants(graph, self.evaluator)
