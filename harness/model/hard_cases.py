"""Running a source on hard inputs, and choosing the guards that its files get or may get."""

import dataclasses
import time
from dataclasses import dataclass

from harness.graph.guards import SIZE, Assumption, Guard, term
from harness.model.cases import Case, CaseSet
from harness.model.hard_sizes import far_size, hard_sizes, refused_sizes, refuses_all_long_inputs, run_at_sizes
from harness.model.hard_values import HardInput, hard_values, rarer_values, value_guards
from harness.model.inputs import Axes, Places, attempt, resized, size_of
from harness.model.source import Conversion, Interface, ModelSource
from harness.model.thrift import run_each
from harness.model.workspace import Workspace
from harness.workers.task import Context, Task
from harness.workloads.signatures import Run, Tensors

_QUICK_S = 0.05


@dataclass(frozen=True)
class RunHardInputs(Task[dict[str, Case]]):
    """Run the source on hard values, and at these sizes. What it refuses is missing from the reply."""

    source: ModelSource
    interface: Interface
    sizes: dict[str, set[int]]

    def run(self, context: Context) -> dict[str, Case]:
        model, interface, thrift = self.source.original(context), self.interface, self.interface.thrift
        ran: dict[str, tuple[HardInput, Tensors]] = {}
        for axis, sizes in self.sizes.items():
            ran |= run_at_sizes(model, _at_short_length(interface), axis, sizes)
        is_quick = not thrift and _seconds(model, interface.example) < _QUICK_S
        values = hard_values(thrift.on_short(model), thrift.thin) if thrift else hard_values(model, interface.example)
        if is_quick:
            values |= rarer_values(interface.example)
        if interface.free and is_quick:
            # Kernels treat the values that do not fill a vector apart, and NaN otherwise there.
            odd = {axis: size_of(interface.example, places) * 3 // 2 | 1 for axis, places in interface.free.items()}
            example = resized(interface.example, interface.free, odd)
            if attempt(model, example):
                values |= {f"{title}, at other sizes": hard for title, hard in hard_values(model, example).items()}
        wanted = {title: hard.inputs for title, hard in values.items() if hard.difficulty in interface.difficulties}
        ran |= {title: (values[title], outputs) for title, outputs in run_each(model, wanted, bool(thrift)).items()}
        cases = {}
        for title, ((inputs, difficulty), outputs) in ran.items():
            cases[title] = Case(inputs, outputs, interface.changed_axes(inputs), difficulty=difficulty)
        return cases


def _seconds(model: Run, inputs: Tensors) -> float:
    started = time.process_time()
    model(inputs)
    return time.process_time() - started


def _at_short_length(interface: Interface) -> Interface:
    """Return the interface with the example around which other sizes are tried."""
    return dataclasses.replace(interface, example=interface.thrift.short) if interface.thrift else interface


def with_hard_cases(
    cases: CaseSet, source: ModelSource, interface: Interface, conversion: Conversion, workspace: Workspace
) -> CaseSet:
    """Return the set with hard values, and with hard sizes of the conversion's free axes."""
    workspace.progress("Running the source on hard inputs", None)
    example = _at_short_length(interface).example
    sizes = hard_sizes(example, conversion.free, conversion.assumptions, conversion.size_constants)
    fixed = [axis for axis in interface.axes if axis not in sizes]
    sizes |= {axis: {far_size(example, interface.axes[axis])} for axis in fixed if axis != "batch"}
    added = workspace.call(interface.framework, RunHardInputs(source, interface, sizes))
    scale = cases.scale(next(iter(cases.example.outputs)))
    all_cases = dict(cases.cases)
    for title, case in added.items():
        if title not in all_cases and case.outputs.keys() == cases.example.outputs.keys():
            all_cases[title] = dataclasses.replace(case, left_out=source.undecided(case.inputs, case.outputs, scale))
    return dataclasses.replace(cases.with_cases(all_cases), has_loop=conversion.has_loop)


def with_first_guards(cases: CaseSet, interface: Interface, conversion: Conversion) -> CaseSet:
    """Return the set with the guards that no case can show to be needless, and with all others as possible ones."""
    example = cases.example.inputs
    needed = [each.guard for each in conversion.assumptions if _needs_guard(each, cases, conversion.free)]
    needed += _fixed_first_axes(interface, conversion.free_in("tf"))
    possible = [*needed, *(each.guard for each in conversion.assumptions)]
    possible += [*_least_sizes(conversion.free), *value_guards(example)]
    own = [cases.example, *(case for case in cases.cases.values() if case.is_users)]
    allowed = [guard for guard in possible if not any(guard.refuses(case.inputs) for case in own)]
    return dataclasses.replace(cases, possible_guards=allowed).with_guards(each for each in needed if each in allowed)


def _needs_guard(assumption: Assumption, cases: CaseSet, free: Axes) -> bool:
    """Return whether the assumption can fail, and the cases cannot tell whether that matters."""
    guard, example = assumption.guard, cases.example.inputs
    is_tried = any(guard.refuses(case.inputs) for case in cases.cases.values())
    if refuses_all_long_inputs(guard, example, free):
        return assumption.is_branch or not is_tried  # past a branch, there may be more that the capture never saw
    can_fail = any(refused_sizes(guard, example, places) for places in free.values())
    return assumption.is_branch and can_fail and not is_tried


def _fixed_first_axes(interface: Interface, free: Axes) -> list[Guard]:
    """Return a guard for each first axis that the source lets change, and the files do not. Keras checks the others."""
    fixed = [places for axis, places in interface.axes.items() if axis not in free and places[0][1] == 0]
    return [fixed_size_guard(interface.example, places) for places in fixed]


def fixed_size_guard(example: Tensors, places: Places) -> Guard:
    differs = term("not_equal", term(SIZE, *places[0]), size_of(example, places))
    return Guard(differs, "the model was captured at that size alone")


def _least_sizes(free: Axes) -> list[Guard]:
    """Return a guard against a size of 1 for each axis. The capture assumes at least 2, and does not say where."""
    reason = "the model treats a size of 1 in its own way"
    return [Guard(term("less", term(SIZE, *places[0]), 2), reason) for places in free.values()]
