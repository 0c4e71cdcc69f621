"""What torch.compile makes of a user's model: how much it takes in, and how often it compiles."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch
from torch import fx, nn

from harness.doctor.findings import Examination
from harness.doctor.growth import check_unrolling
from harness.doctor.trial_sizes import Sizes
from harness.workers.tracebacks import frames_in
from harness.workloads.description import Tensors
from models_torch.convert.user_model import UserModel

_CALLS = 5


class _Compiled:
    """Runs a model with a backend that only keeps the graphs, which takes a fraction of the real one's time."""

    def __init__(self, program: UserModel, model: Any) -> None:
        self.program, self.model = program, model
        self.graphs: list[fx.GraphModule] = []

    def _keep(self, graph: fx.GraphModule, *_: Any, **__: Any) -> Any:
        self.graphs.append(graph)
        return graph.forward

    def counts(self, calls: Iterable[Tensors]) -> list[int]:
        """From an empty cache: how many graphs there are after each call."""
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        self.graphs, counts = [], []
        with torch.compiler.set_stance(force_backend=self._keep), torch._dynamo.config.patch(recompile_limit=64):
            for inputs in calls:
                self.program.through(self.model, self.program.tensors(inputs))
                counts.append(len(self.graphs))
        return counts

    def nodes(self, inputs: Tensors) -> int:
        self.counts([inputs])
        return sum(len(graph.graph.nodes) for graph in self.graphs)

    def start(self, inputs: Tensors) -> None:
        torch._dynamo.reset()
        with torch.compiler.config.patch(force_disable_caches=True):  # type: ignore[attr-defined]
            outputs = self.program.through(self.model, self.program.tensors(inputs))
            if losses := [output.sum() for output in outputs if output.requires_grad]:
                torch.stack(losses).sum().backward()

    def busiest(self) -> str:
        factory, places = self.program.factory, Counter[str]()
        for node in (node for graph in self.graphs for node in graph.graph.nodes):
            frames = frames_in(node.meta.get("stack_trace") or "")
            places.update(filter(None, [factory.place(reversed(frames))]))
        return places.most_common(1)[0][0] if places else factory.place_of(self.program.model.forward)


def check_compiling(examination: Examination, program: UserModel, sizes: Sizes) -> None:
    compiled, uses_compiler = _Compiled(program, program.as_returned()), False
    with examination.checking("graph-break"):
        compiled.counts([sizes.at(time=4)])
        uses_compiler = bool(compiled.graphs or any(torch._dynamo.utils.counters.values())) or hasattr(
            compiled.model, "_orig_mod"
        )
        if not uses_compiler:
            _Compiled(program, torch.compile(program.model)).counts([sizes.at(time=4)])
            examination.notes.append(
                "The model is not compiled, so it neither unrolls nor recompiles. To check those, "
                "return torch.compile(model)."
            )
        _report_breaks(examination, program, uses_compiler)
    if not uses_compiler:
        return
    with examination.checking("unrolled-loop"):
        if "time" in sizes.axes:
            cure = (
                "torch.compile unrolls Python loops. Compile one step, or a chunk of a few, "
                "and keep the loop over time outside."
            )
            check_unrolling(examination, sizes, compiled.nodes, compiled.start, compiled.busiest, cure)
    with examination.checking("retracing"):
        _check_recompiling(examination, compiled, sizes)


def _report_breaks(examination: Examination, program: UserModel, uses_compiler: bool) -> None:
    factory, places = program.factory, dict[str, str]()
    recurrent = sorted({f"nn.{type(layer).__name__}" for layer in program.modules() if isinstance(layer, nn.RNNBase)})
    for stop in torch._dynamo.utils.graph_break_reasons:
        places.setdefault(factory.place(stop.user_stack) or factory.place_of(program.model.forward), stop.reason)
    counters = torch._dynamo.utils.counters
    for reason in () if places else (*counters["graph_break"], *counters["unimplemented"]):
        places.setdefault(factory.place_of(program.model.forward), reason)
    for place, reason in places.items():
        gist = reason.strip().partition("\n")[0]
        if recurrent and re.search("RNN|LSTM|GRU", gist):
            evidence = f"torch.compile leaves {' and '.join(recurrent)} uncompiled, without saying so."
            if not uses_compiler:
                examination.notes.append(evidence)
                continue
            cure = "Those run their own kernels anyway. Compile only the layers around them, or do not compile."
        else:
            evidence = (
                f"torch.compile{'' if uses_compiler else ', if you use it,'} stops here and goes back to "
                f"Python: {gist}."
            )
            cure = (
                "Keep values as tensors: no .item(), print, NumPy call or `if` on a tensor's value. "
                "Choose with torch.where."
            )
        examination.find("graph-break", evidence, place, cure)


def _check_recompiling(examination: Examination, compiled: _Compiled, sizes: Sizes) -> None:
    """The first change may compile once more, to a graph for any value."""
    axis = next((axis for axis in ("time", "batch") if axis in sizes.axes), None)
    trials = {"with the same shapes": [sizes.at(seed, time=4) for seed in range(_CALLS)]}
    if axis and not examination.found("unrolled-loop"):
        trials[f"that differ in their {axis}"] = [sizes.at(**{axis: size}) for size in range(4, 4 + _CALLS)]
    cures = (
        "A Python value that it reads changes on each call. Keep it in a tensor or a buffer, "
        "or outside the compiled part.",
        "Leave out dynamic=False, or pad to a few fixed lengths.",
    )
    for (calls, inputs), cure in zip(trials.items(), cures, strict=False):
        counts = compiled.counts(inputs)
        if counts[-1] - counts[1] >= _CALLS - 2:
            failures = [str(failure) for each in torch._dynamo.utils.guard_failures.values() for failure in each]
            guard = (
                f" The last guard that failed: {failures[-1].splitlines()[0].partition(': ')[2][:120]}."
                if failures
                else ""
            )
            place = compiled.program.factory.place_of(compiled.program.model.forward)
            examination.find(
                "retracing",
                f"It compiled {counts[-1]} graphs in {_CALLS} calls {calls}.{guard}",
                place,
                cure,
                traces=counts[-1],
            )
            return
