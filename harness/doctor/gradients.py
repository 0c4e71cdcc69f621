"""Weights that get no gradient, and state that lets none through."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from harness.doctor.findings import Examination
from harness.doctor.trial_sizes import Sizes
from harness.errors import listed
from harness.workloads.description import Tensors

_LENGTH = 7


class Differentiable(Protocol):
    def fresh_run(self, inputs: Tensors) -> Tensors:
        """In inference mode, from the state that the model had at first."""

    def weight_gradients(self, inputs: Tensors) -> dict[str, np.ndarray | None]:
        """In training mode, at weights moved off their first values, of a random sum of the outputs."""

    def input_gradient(self, inputs: Tensors, name: str, weighting: Tensors) -> np.ndarray | None:
        """Of the outputs' sum under this weighting, as `fresh_run` computes them."""


def check_gradients(examination: Examination, sizes: Sizes, model: Differentiable, cut: Callable[[], str]) -> None:
    """`cut` gives the place at which the model stops a gradient or assigns to a variable."""
    first, second = (model.weight_gradients(sizes.at(seed, time=_LENGTH)) for seed in (0, 1))
    if idle := [name for name in first if not any(np.any(each[name]) for each in (first, second))]:
        examination.find(
            "no-gradient",
            f"{len(idle)} of {len(first)} trainable weights get no gradient, so they never learn: {listed(idle, 6)}.",
            cut(),
            "Use them on the way to the output, with no detach, stop_gradient, NumPy call, rounding or argmax after "
            "them; pass a gradient straight through such a step. Freeze those that are not meant to learn.",
            weights=idle,
        )
    if "time" in sizes.axes:
        _check_state(examination, sizes, model, cut)


def _check_state(examination: Examination, sizes: Sizes, model: Differentiable, cut: Callable[[], str]) -> None:
    length = max(_LENGTH, sizes.least)
    inputs, (name, axis) = sizes.at(time=length), sizes.axes["time"][0]
    if inputs[name].dtype.kind != "f":
        return
    moved = inputs[name].copy()
    np.moveaxis(moved, axis, 0)[-2] += 1 + np.abs(moved).mean()
    outputs, again, after = (model.fresh_run(each) for each in (inputs, inputs, {**inputs, name: moved}))
    longer = model.fresh_run(sizes.at(time=length + 1))
    weighting = {
        key: _on_last_frame(output, longer[key].shape) for key, output in outputs.items() if output.dtype.kind == "f"
    }

    def change(other: Tensors) -> float:
        return max(
            (float(np.abs((other[key] - outputs[key]) * each).max()) for key, each in weighting.items()), default=0
        )

    # At both inputs, since a maximum passes a gradient only to the frame that wins it.
    gradient, moved_gradient = (
        model.input_gradient(each, name, weighting) for each in (inputs, {**inputs, name: moved})
    )
    if gradient is None or moved_gradient is None or not change(after) > 1e-5 + 10 * change(again):
        return
    frames = np.moveaxis(np.abs(gradient) + np.abs(moved_gradient), axis, 0)
    if frames[-1].any() and not frames[-2].any():
        examination.find(
            "no-gradient",
            f"Changing one frame moves the next frame's output by {change(after):.2g}, "
            "yet its gradient there is exactly "
            "zero. The state carries values through time, but no gradient, so the model cannot learn what to remember.",
            cut(),
            "Pass the state from step to step as a tensor. Do not keep it in a variable or a buffer, "
            "and do not detach it.",
            through_time=True,
        )


def _on_last_frame(output: np.ndarray, longer: tuple[int, ...]) -> np.ndarray:
    weights = np.random.default_rng(0).uniform(0.5, 1.5, output.shape).astype(np.float32)
    for axis in (axis for axis, size in enumerate(output.shape) if size != longer[axis]):
        np.moveaxis(weights, axis, 0)[:-1] = 0
    return weights
