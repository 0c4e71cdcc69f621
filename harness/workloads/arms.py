"""The arms on offer. Each framework's package lists its modes in `modes.toml`, which is read without importing it."""

import dataclasses
import importlib.util
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import InputError, unknown_name
from harness.workloads.description import Workload

FRAMEWORKS = {"tf": "TensorFlow", "torch": "PyTorch"}
# An arm may change these for itself. Only another pipeline leaves the work of a step the same.
SAME_WORK_SETTINGS = ("pipeline", "loader_workers")
ARM_SETTINGS = (*SAME_WORK_SETTINGS, "batch_size", "learning_rate", "augment")


@dataclass(frozen=True)
class Arm:
    id: str
    framework: str
    mode: str
    role: str
    summary: str
    default: bool = False
    only: Sequence[str] = ()
    """The workloads that have this mode, if not all of the family do."""
    device: str | None = None
    """The only device on which it is a default arm."""
    changes: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.framework}:{self.mode}"

    def lacking(self, workload: Workload) -> str | None:
        """Why the workload does not have this arm."""
        if self.only and workload.name not in self.only:
            return f"Only {', '.join(self.only)} has this mode: {self.summary}."
        return None


def check_framework(name: str | None, option: str = "framework") -> None:
    if name is not None and name not in FRAMEWORKS:
        raise unknown_name(option, name, FRAMEWORKS)


def package_folder(framework: str) -> Path:
    spec = importlib.util.find_spec(f"models_{framework}")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def offered_arms(family: str) -> dict[str, Arm]:
    arms: dict[str, Arm] = {}
    for framework in FRAMEWORKS:
        modes = tomllib.loads((package_folder(framework) / "runtime/modes.toml").read_text())[family]
        arms |= {
            f"{framework}:{mode}": Arm(f"{framework}:{mode}", framework, mode, **row) for mode, row in modes.items()
        }
    return arms


def choose_arms(workload: Workload, wanted: str | Sequence[str] | None, device: str = "cpu") -> list[Arm]:
    """Arms from names such as `tf:xla` or `torch:eager@batch_size=256`. A repeated one gets `#2` in its id."""
    offered = offered_arms(workload.family)
    if wanted is None:
        return [arm for arm in offered.values() if arm.default and arm.device in (None, device)]
    texts = [text.strip() for text in (wanted.split(",") if isinstance(wanted, str) else wanted) if text.strip()]
    if not texts:
        raise InputError(f"No arm was named. Choose from: {', '.join(offered)}.")
    seen: Counter[str] = Counter()
    arms = []
    for text in texts:
        name, *changes = text.split("@")
        if name not in offered:
            raise unknown_name("arm", name, offered)
        seen[text] += 1
        own = {key.replace("-", "_"): value for key, _, value in (change.partition("=") for change in changes)}
        for key in own.keys() - ARM_SETTINGS:
            raise unknown_name("setting of one arm", key, ARM_SETTINGS)
        arms.append(
            dataclasses.replace(offered[name], id=text if seen[text] == 1 else f"{text}#{seen[text]}", changes=own)
        )
    return arms
