"""Typed settings, as `--set KEY=VALUE` changes them. Each workload extends these."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from harness.data.limits import MAX_CHANNELS, MAX_WINDOW
from harness.data.plan import LAST_BATCHES, SHUFFLES, Plan
from harness.errors import InputError, unknown_name

PIPELINES = ("gather", "batched", "materialised", "per-item", "ragged", "timeseries", "tfrecord", "tfrecord-autotune")

T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    meaning: str
    low: float
    high: float
    choices: Sequence[str]


def setting(default: T, meaning: str, *, low: float = 1, high: float = 1e9, choices: Sequence[str] = ()) -> T:
    """A field with its limits. A subclass that only changes the default inherits them."""
    return dataclasses.field(default=default, metadata={"rule": Rule(meaning, low, high, choices)})


@dataclass(frozen=True)
class Settings:
    window: int = setting(100, "rows in each example", high=MAX_WINDOW)
    stride: int | None = setting(None, "rows between windows; none means no overlap")
    batch_size: int = setting(64, "examples in each step")
    seed: int = setting(0, "fixes data, weights, order and draws", low=0, high=2**31 - 1)
    shuffle: str = setting("every-epoch", "order of examples", choices=SHUFFLES)
    last_batch: str = setting("keep", "an epoch's smaller last batch; compare drops it", choices=LAST_BATCHES)
    steps_per_epoch: int | None = setting(None, "fixed-size epochs; none means one pass")
    validation: float = setting(0.2, "share of the data held out", low=0, high=0.9)
    augment: tuple[str, ...] = setting((), "augmentations, as for --augment")
    loader_workers: int = setting(0, "worker processes of torch's DataLoader", low=0, high=256)
    sequences: int = setting(2560, "series of synthetic data")

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        bases = [base for base in reversed(cls.__mro__) if dataclasses.is_dataclass(base)]
        return {
            field.name: field.metadata["rule"] for base in bases for field in dataclasses.fields(base) if field.metadata
        }

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with these values, which may be text. A wrong name or value is refused."""
        rules, kinds = self.rules(), typing.get_type_hints(type(self))
        values = {}
        for given, value in changes.items():
            name = given.replace("-", "_")
            if name not in rules:
                raise unknown_name("setting", given, rules)
            values[name] = _converted(name, value, kinds[name], rules[name])
        return dataclasses.replace(self, **values)

    def plan(self, examples: int) -> Plan:
        return Plan(examples, self.batch_size, self.seed, self.shuffle, self.last_batch, self.steps_per_epoch)


@dataclass(frozen=True)
class TrainingSettings(Settings):
    pipeline: str = setting("gather", "how batches are fed", choices=PIPELINES)
    learning_rate: float = setting(1e-3, "Adam's step size", low=1e-12, high=1e30)
    beta1: float = setting(0.9, "Adam's decay of the first moment", low=0, high=0.999)
    beta2: float = setting(0.999, "Adam's decay of the second moment", low=0, high=0.9999)
    epsilon: float = setting(1e-8, "Adam's epsilon, added after the bias correction", low=1e-15, high=1)


def channels_setting() -> int:
    return setting(8, "channels of synthetic data; files bring their own", high=MAX_CHANNELS)


def _converted(name: str, value: Any, kind: Any, rule: Rule) -> Any:
    if isinstance(kind, types.UnionType):
        absent = value is None or str(value).strip().lower() == "none"
        return None if absent else _converted(name, value, typing.get_args(kind)[0], rule)
    if typing.get_origin(kind) is tuple:
        if not isinstance(value, list | tuple):
            value = [item.strip(" '\"") for item in str(value).strip("[]() ").split(",")]
            value = [item for item in value if item.lower() not in ("", "none")]
        return tuple(_converted(name, item, typing.get_args(kind)[0], rule) for item in value)
    text = str(value).strip()
    if kind is bool:
        if text.lower() not in ("true", "false", "yes", "no", "1", "0"):
            raise InputError(f"{name} must be true or false, not '{text}'.")
        return text.lower() in ("true", "yes", "1")
    if kind is str:
        if rule.choices and text not in rule.choices:
            raise unknown_name(name, text, rule.choices)
        return text
    try:
        number = kind(value if kind is float and isinstance(value, numbers.Real) else text)
    except ValueError:
        number = math.nan
    if not rule.low <= number <= rule.high:
        limits = (
            f"of at least {rule.low:g}"
            if rule.high >= 1e9 and not number > 1e9
            else f"from {rule.low:g} to {rule.high:,.10g}"
        )
        raise InputError(f"{name} must be a {'whole ' * (kind is int)}number {limits}, not '{text}'.")
    return number
