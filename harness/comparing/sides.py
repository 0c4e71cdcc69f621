"""The two sides of `compare A B`: their sources, their own workers, and their arms."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.comparing.request import Request
from harness.errors import InputError
from harness.frameworks import FRAMEWORKS
from harness.model.factory_source import FactorySource
from harness.model.sources import source_of_a_side
from harness.model.workspace import Workspace
from harness.workers.task import Reply, Task
from harness.workloads.arms import Arm, arm_texts, choose_arms

SIDES = ("A", "B")


@dataclass
class Side:
    name: str
    source: FactorySource
    workspace: Workspace
    """Two factories never share a process: their modules, and their layers' names, would clash."""

    def call(self, task: Task[Reply]) -> Reply:
        return self.workspace.call(self.source.framework, task)


@contextlib.contextmanager
def open_sides(request: Request, workspace: Workspace) -> Iterator[tuple[Side, Side]]:
    sides = []
    for name, value in zip(SIDES, (request.workload, request.against), strict=True):
        own = Workspace(workspace.launcher, workspace.folder / name, workspace.progress)
        own.folder.mkdir()
        sides.append(Side(name, source_of_a_side(value, request.framework, request.is_training, own), own))
        workspace.launcher.preload(sides[-1].source.framework)
    try:
        yield sides[0], sides[1]
    finally:
        for side in sides:
            side.workspace.end_workers()


def arms_of_sides(sides: Sequence[Side], family: str, request: Request) -> list[Arm]:
    """Return each side's arms. `A/torch:eager` names one side's alone, and is its id if both share a framework."""
    is_shared = sides[0].source.framework == sides[1].source.framework
    texts = None if request.arms is None else arm_texts(request.arms)
    unused = set(texts or ())
    arms = []
    for side in sides:
        own = None
        if texts is not None:
            own = [text for text in texts if _belongs_to(side, text)]
            unused -= set(own)
            own = [text.removeprefix(f"{side.name}/") for text in own]
        offered = choose_arms(family, own, request.device) if own != [] else []
        chosen = [arm for arm in offered if _runs_on(side, arm.framework)]
        if not any(arm.framework in FRAMEWORKS for arm in chosen):
            raise InputError(f"--arms names no arm of {side.name}, which needs {side.source.framework}. Add one.")
        prefix = f"{side.name}/" if is_shared else ""
        arms += [dataclasses.replace(arm, id=prefix + arm.id, side=side.name) for arm in chosen]
    if unused:
        raise InputError(f"Neither A nor B can run {', '.join(sorted(unused))}. Leave it out of --arms.")
    return arms


def _belongs_to(side: Side, text: str) -> bool:
    name, _, arm = text.partition("/") if text[1:2] == "/" else (side.name, "", text)
    return name == side.name and _runs_on(side, arm.partition(":")[0])


def _runs_on(side: Side, framework: str) -> bool:
    """A ported file is always made of A."""
    return framework == side.source.framework if framework in FRAMEWORKS else side.name == SIDES[0]
