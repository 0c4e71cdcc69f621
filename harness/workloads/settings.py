"""The settings that all workloads share, and how `--set KEY=VALUE` changes them. Each workload adds its own."""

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
SCHEDULES = ("constant", "cosine", "linear")
MOST_SCHEDULED_STEPS = 10**7

_NO_UPPER_LIMIT = 1e9

T = TypeVar("T")


@dataclass(frozen=True)
class Rule:
    """What a setting means, and the values that it takes: a number from `low` to `high`, or one of `choices`."""

    meaning: str
    low: float
    high: float
    choices: Sequence[str]


def setting(
    default: T, meaning: str, *, low: float = 1, high: float = _NO_UPPER_LIMIT, choices: Sequence[str] = ()
) -> T:
    """Return a dataclass field with a `Rule`. A subclass that only changes the default inherits the rule."""
    return dataclasses.field(default=default, metadata={"rule": Rule(meaning, low, high, choices)})


@dataclass(frozen=True)
class Settings:
    """The settings of every workload: how its data is cut, ordered and augmented."""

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
        """Return each setting's rule, by the setting's name."""
        rules = {}
        for base in reversed(cls.__mro__):
            if dataclasses.is_dataclass(base):
                rules.update(
                    {field.name: field.metadata["rule"] for field in dataclasses.fields(base) if field.metadata}
                )
        return rules

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with these values, which may be given as text. Raise on a wrong name or value."""
        rules = self.rules()
        kinds = typing.get_type_hints(type(self))
        values = {}
        for given, value in changes.items():
            name = given.replace("-", "_")
            if name not in rules:
                raise unknown_name("setting", given, rules)
            values[name] = _converted(name, value, kinds[name], rules[name])
        return dataclasses.replace(self, **values)

    def plan(self, examples: int) -> Plan:
        """Return the order in which these settings go through this many examples."""
        return Plan(examples, self.batch_size, self.seed, self.shuffle, self.last_batch, self.steps_per_epoch)


@dataclass(frozen=True)
class TrainingSettings(Settings):
    """The settings of a workload that trains a model with Adam."""

    pipeline: str = setting("gather", "how batches are fed", choices=PIPELINES)
    learning_rate: float = setting(1e-3, "Adam's step size", low=1e-12, high=1e30)
    beta1: float = setting(0.9, "Adam's decay of the first moment", low=0, high=0.999)
    beta2: float = setting(0.999, "Adam's decay of the second moment", low=0, high=0.9999)
    epsilon: float = setting(1e-8, "Adam's epsilon, added after the bias correction", low=1e-15, high=1)
    clip_norm: float | None = setting(None, "limit of the gradients' joint norm; none means no clipping", low=1e-12)
    schedule: str = setting("constant", "how the learning rate falls to a hundredth", choices=SCHEDULES)
    schedule_steps: int = setting(1000, "steps over which it falls; train takes the run's", high=MOST_SCHEDULED_STEPS)


def settings_of_a_given_model(chosen: Mapping[str, Any]) -> Settings:
    """Return the settings for answering inputs with a model whose sizes are fixed already."""
    for name in chosen:
        if name not in ("batch_size", "seed"):
            raise InputError(f"With --inference, {name} cannot be set for this model. These can: batch_size, seed.")
    return Settings().changed(chosen)


def channels_setting() -> int:
    """Return the field `channels`, for the workloads on series."""
    return setting(8, "channels of synthetic data; files bring their own", high=MAX_CHANNELS)


def _converted(name: str, value: Any, kind: Any, rule: Rule) -> Any:
    """Return the value as the type `kind`. Raise if it is not one, or breaks the rule."""
    text = str(value).strip()
    if isinstance(kind, types.UnionType):  # only ever `X | None`
        if text.lower() == "none":
            return None
        return _converted(name, value, typing.get_args(kind)[0], rule)
    if typing.get_origin(kind) is tuple:
        return tuple(_converted(name, item, typing.get_args(kind)[0], rule) for item in items_of(value))
    if kind is bool:
        if text.lower() not in ("true", "false", "yes", "no", "1", "0"):
            raise InputError(f"{name} must be true or false, not '{text}'.")
        return text.lower() in ("true", "yes", "1")
    if kind is str:
        if rule.choices and text not in rule.choices:
            raise unknown_name(name, text, rule.choices)
        return text
    return _number(name, value, kind, rule)


def items_of(value: Any) -> Sequence[Any]:
    """Return the items of a list, which may be given as text such as `20,20` or `['a', 'b']`."""
    if isinstance(value, list | tuple):
        return value
    items = [item.strip(" '\"") for item in str(value).strip("[]() ").split(",")]
    return [item for item in items if item.lower() not in ("", "none")]


def _number(name: str, value: Any, kind: type[int] | type[float], rule: Rule) -> float:
    text = str(value).strip()
    try:
        # A whole number is parsed from the text, so that 2.5 is refused and not cut to 2.
        number = float(value) if kind is float and isinstance(value, numbers.Real) else kind(text)
    except ValueError:
        number = math.nan
    if rule.low <= number <= rule.high:
        return number
    if rule.high < _NO_UPPER_LIMIT or number > _NO_UPPER_LIMIT:
        limits = f"from {rule.low:g} to {rule.high:,.10g}"
    else:
        limits = f"of at least {rule.low:g}"
    noun = "whole number" if kind is int else "number"
    raise InputError(f"{name} must be a {noun} {limits}, not '{text}'.")
