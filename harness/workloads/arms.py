"""The arms on offer. Each framework's package lists its modes in `modes.toml`, which is read without importing it."""

import dataclasses
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.errors import InputError, unknown_name
from harness.frameworks import FRAMEWORKS, import_root
from harness.workloads.description import Workload

# An arm may change these for itself. Only another pipeline leaves the work of a step the same.
SAME_WORK_SETTINGS = ("pipeline", "loader_workers")
ARM_SETTINGS = (*SAME_WORK_SETTINGS, "batch_size", "learning_rate", "augment")


@dataclass(frozen=True)
class Arm:
    """One framework's twin, run in one mode."""

    id: str
    """Unique within a comparison: the name, the arm's own changes, and a number if it is repeated."""
    framework: str
    mode: str
    role: str
    summary: str
    default: bool = False
    only: Sequence[str] = ()
    """The workloads that have this mode, if not all of the family do."""
    on_offer: str = ""
    """If only a workload that lists it among its `extra_arms` has this mode: which those are."""
    device: str | None = None
    """The only device on which it is a default arm."""
    changes: dict[str, str] = field(default_factory=dict)
    """The settings that this arm changes for itself."""
    side: str = ""
    """`A` or `B`, if two factories are compared."""

    @property
    def contender(self) -> str:
        """What it competes for: its side, or else its framework."""
        return self.side or self.framework

    @property
    def name(self) -> str:
        return f"{self.framework}:{self.mode}"

    def is_default_on(self, device: str) -> bool:
        return self.default and self.device in (None, device)

    def why_lacking(self, workload: Workload) -> str | None:
        """Return why the workload does not have this arm, or None if it has."""
        if self.only and workload.name not in self.only:
            names = ["a model of yours" if name == "model" else name for name in self.only]
            return f"Only {' or '.join(names)} has this mode: {self.summary}."
        if self.on_offer and self.name not in workload.extra_arms:
            return f"Only {self.on_offer} has this mode: {self.summary}."
        return None


def _file_arm(runtime: str, mode: str) -> Arm:
    is_plain = mode == "float32"
    summary = f"the model ported to {runtime}" + ("" if is_plain else f", with --quantize {mode}")
    return Arm(
        f"{runtime}:{mode}", runtime, mode, "ported" if is_plain else "quantised", summary, is_plain, device="cpu"
    )


_FILE_ARMS = [
    *(_file_arm("tflite", mode) for mode in ("float32", "float16", "dynamic", "int8", "int8-full", "int16x8")),
    _file_arm("onnx", "float32"),
]


def offered_arms(family: str) -> dict[str, Arm]:
    """Return both frameworks' arms for a family of workloads, by name."""
    arms = {}
    for framework in FRAMEWORKS:
        table = import_root("harness") / f"models_{framework}/runtime/modes.toml"
        for mode, fields in tomllib.loads(table.read_text("utf-8"))[family].items():
            arm = Arm(f"{framework}:{mode}", framework, mode, **fields)
            arms[arm.name] = arm
    return arms | {arm.name: arm for arm in _FILE_ARMS if family == "inference"}


def arm_texts(wanted: str | Sequence[str]) -> list[str]:
    texts = wanted.split(",") if isinstance(wanted, str) else wanted
    return [text.strip() for text in texts if text.strip()]


def choose_arms(family: str, wanted: str | Sequence[str] | None, device: str = "cpu") -> list[Arm]:
    """Return the arms for names such as `tf:xla` or `torch:eager@batch_size=256`, or else the default ones."""
    offered = offered_arms(family)
    if wanted is None:
        return [arm for arm in offered.values() if arm.is_default_on(device)]
    texts = arm_texts(wanted)
    if not texts:
        raise InputError(f"No arm was named. Choose from: {', '.join(offered)}.")
    seen: Counter[str] = Counter()
    arms = []
    for text in texts:
        name, *changes = text.split("@")
        if name not in offered:
            raise unknown_name("arm", name, offered)
        seen[text] += 1
        arm_id = text if seen[text] == 1 else f"{text}#{seen[text]}"
        if changes and family in ("inference", "pipeline"):
            raise InputError(f"An arm of this comparison cannot change a setting for itself. Write {name}.")
        arms.append(dataclasses.replace(offered[name], id=arm_id, changes=_parse_changes(changes)))
    return arms


def _parse_changes(texts: Sequence[str]) -> dict[str, str]:
    changes = {}
    for text in texts:
        key, _, value = text.partition("=")
        key = key.replace("-", "_")
        if key not in ARM_SETTINGS:
            raise unknown_name("setting of one arm", key, ARM_SETTINGS)
        changes[key] = value
    return changes
