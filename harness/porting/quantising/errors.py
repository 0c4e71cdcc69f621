"""How far a quantised file's outputs are from the float32 file's, for each output and each of its channels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.data.scaling import Scaling
from harness.numerics import rms_error
from harness.results.port_report import OutputError
from harness.workloads.signatures import Tensors

_SCORE_WORDS = ("logit", "score", "prob", "class")
# A channel that varies by less than this share of its own size counts as constant.
_CONSTANT = 1e-5


VaryingAxes = Mapping[str, Collection[int]]
"""By output: its axes of batch and time. Every other axis may number its channels."""


@dataclass(frozen=True)
class _Channels:
    errors: np.ndarray
    axis: int


class Reference:
    """What the float32 file gives for some batches."""

    def __init__(self, batches: Sequence[Tensors], varying: VaryingAxes, scaling: Mapping[str, Scaling]) -> None:
        self._expected, self._varying, self._scaling = batches, varying, scaling

    def output_errors(self, batches: Sequence[Tensors]) -> dict[str, OutputError]:
        return {name: self._output_error(name, batches) for name in self._expected[0]}

    def worst_error(self, batches: Sequence[Tensors]) -> float:
        """Return the error of the worst channel of any output."""
        errors = self.output_errors(batches).values()
        return max(max(each["error"], each["worst_channel_error"] or 0) for each in errors)

    def typical_error(self, batches: Sequence[Tensors]) -> float:
        """Return the root mean square of the channels' errors, in the worst output. It needs fewer examples."""
        errors = []
        for name in self._expected[0]:
            found, expected = self._stacked(name, batches)
            by_axis = [float(np.sqrt(np.mean(each.errors**2))) for each in self._channels(name, found, expected)]
            errors.append(max(by_axis, default=_whole_error(found, expected)))
        return max(errors)

    def _output_error(self, name: str, batches: Sequence[Tensors]) -> OutputError:
        found, expected = self._stacked(name, batches)
        error = OutputError(
            error=_whole_error(found, expected), worst_channel=None, worst_channel_error=None, agreement=None
        )
        if channels := self._channels(name, found, expected):
            worst = max(channels, key=lambda each: each.errors.max())
            index = [":"] * (worst.axis - 1) + [str(worst.errors.argmax())]
            error["worst_channel"], error["worst_channel_error"] = f"[{', '.join(index)}]", float(worst.errors.max())
        if (axis := self._class_axis(name, expected)) is not None:
            error["agreement"] = float(np.mean(found.argmax(axis) == expected.argmax(axis)))
        return error

    def _stacked(self, name: str, batches: Sequence[Tensors]) -> tuple[np.ndarray, np.ndarray]:
        """Return the found and the expected values, with a new first axis for the batches."""
        found, expected = [each[name] for each in batches], [each[name] for each in self._expected]
        if len({x.shape for x in (*found, *expected)}) > 1:  # the values decide the size: compare what fits
            pairs = [(x.ravel(), y.ravel()) for x, y in zip(found, expected, strict=True)]
            found = [np.concatenate([x if x.size == y.size else np.zeros_like(y) for x, y in pairs])]
            expected = [np.concatenate([y for _, y in pairs])]
        if name in self._scaling:
            return self._scaling[name].apply(np.stack(found)), self._scaling[name].apply(np.stack(expected))
        return np.stack(found), np.stack(expected)

    def _channel_axes(self, name: str, stacked: np.ndarray) -> list[int]:
        axes = [axis for axis in range(1, stacked.ndim) if axis - 1 not in self._varying[name]]
        return [axis for axis in axes if stacked.shape[axis] > 1] or axes[-1:]

    def _channels(self, name: str, found: np.ndarray, expected: np.ndarray) -> list[_Channels]:
        if expected.dtype.kind != "f" or not expected.size:
            return []
        values = np.ma.masked_invalid(expected.astype(np.float64))
        by_axis = []
        for axis in self._channel_axes(name, expected):
            others = tuple(each for each in range(expected.ndim) if each != axis)
            size, spread = np.sqrt((values**2).mean(others)), values.std(others)
            scale = np.ma.where(spread > _CONSTANT * size, spread, size)
            scale = np.ma.where(scale > 0, scale, np.sqrt((values**2).mean()) or 1)  # a dead channel has none
            errors = np.sqrt(((found - values) ** 2).mean(others)) / scale
            by_axis.append(_Channels(np.ma.filled(errors, 0), axis))
        return by_axis

    def _class_axis(self, name: str, expected: np.ndarray) -> int | None:
        """Return the axis of the classes, if the output looks like scores: by its name, its shape or its sums."""
        axes = [axis for axis in self._channel_axes(name, expected) if expected.shape[axis] > 1]
        if expected.dtype.kind != "f" or not axes or not expected.size or name in self._scaling:
            return None
        with np.errstate(over="ignore"):
            for axis in axes:
                if any(np.allclose(each.sum(axis), 1, atol=1e-3) for each in (expected, np.exp(expected))):
                    return axis
        is_named = any(word in name.lower() for word in _SCORE_WORDS)
        return axes[-1] if (is_named and len(axes) == 1) or expected.ndim == 3 else None


def _whole_error(found: np.ndarray, expected: np.ndarray) -> float:
    if expected.dtype.kind == "f":
        return rms_error(found, expected)
    return float(np.mean(found != expected)) if expected.size else 0.0


def accuracy(batches: Sequence[Tensors], targets: Sequence[object]) -> float | None:
    """Return the share of right classes, if the targets are labels and the first output has a score for each."""
    right = []
    for outputs, labels in zip(batches, targets, strict=True):
        scores = next(iter(outputs.values()))
        if not (isinstance(labels, np.ndarray) and labels.dtype.kind in "iu" and scores.dtype.kind == "f"):
            return None
        axes = [at for at in range(scores.ndim) if scores.shape[:at] + scores.shape[at + 1 :] == labels.shape]
        if not axes or scores.shape[axes[-1]] < 2:
            return None
        right.append(np.mean(scores.argmax(axes[-1]) == labels))
    return float(np.mean(right))
