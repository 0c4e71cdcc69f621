"""The stream of a user's model: its graph, and the whole sequences against which its files are verified."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.graph.guards import SIZE, Guard, Term
from harness.graph.streaming.signature import ChunkSignature
from harness.model.cases import EXAMPLE, Case, CaseSet
from harness.model.inputs import fresh, resized, size_of
from harness.model.source_outputs import RunSource
from harness.model.stream_capture import one_example
from harness.model.workspace import Workspace
from harness.porting.destination import Original
from harness.workloads.signatures import Tensors

_LONG = "a long recording"
_LONG_FRAMES = 400


@dataclass(frozen=True)
class GeneratedStream:
    signature: ChunkSignature
    folder: Path
    """That of its graph."""
    original: Original
    """The source as the stream sees it: with one example in each case, and whole chunks."""

    @classmethod
    def of(
        cls, original: Original, signature: ChunkSignature, cases: CaseSet, folder: Path, workspace: Workspace
    ) -> "GeneratedStream":
        interface, layout = original.interface, signature.layout
        time = {"time": list(layout["time_axes"].items())}

        def in_whole_chunks(inputs: Tensors) -> Tensors:
            chunks = max(1, size_of(inputs, time["time"]) // layout["chunk"])
            return resized(one_example(inputs, interface.axes), time, {"time": chunks * layout["chunk"]})

        sizes = {"batch", "time"}
        inputs = {
            title: in_whole_chunks(case.inputs) for title, case in cases.cases.items() if set(case.changed) <= sizes
        }
        example = inputs[EXAMPLE]
        if "time" in interface.axes:  # a state that drifts, or a length that was taken for a constant, shows here
            length = max(_LONG_FRAMES, 2 * size_of(example, time["time"]))
            inputs[_LONG] = in_whole_chunks(fresh(resized(example, time, {"time": length}), np.random.default_rng(0)))
        outputs = workspace.call(interface.framework, RunSource(original.source, inputs, interface.thrift is not None))
        own = {}
        for title, found in outputs.items():
            like = cases.cases.get(title, cases.example)
            own[title] = Case(inputs[title], found, is_users=like.is_users, difficulty=like.difficulty)
        longer_chunk = resized(signature.first_call(example), time, {"time": 2 * layout["chunk"]})
        narrow = dataclasses.replace(
            interface, example=one_example(interface.example, interface.axes), refused=[longer_chunk], thrift=None
        )
        return cls(signature, folder, Original(original.source, narrow, cases.with_cases(own), original.data))

    def with_guards(self, cases: CaseSet, workspace: Workspace) -> Original:
        """Give its graph those of the port's guards that one chunk can decide, and return its cases with them."""
        guards = [guard for guard in cases.guards if _holds_for_each_chunk(guard)]
        self.original.source.set_guards(workspace, "tf", guards, self.folder)
        own = dataclasses.replace(cases, cases=self.original.cases.cases, guards=guards)
        return dataclasses.replace(self.original, cases=own)


def _holds_for_each_chunk(guard: Guard) -> bool:
    """One on sizes, or against a recording whose values are all tiny, would turn away good chunks."""
    functions = {each.function for each in guard.condition.walk() if isinstance(each, Term)}
    return functions.isdisjoint({SIZE, "logical_not"})
