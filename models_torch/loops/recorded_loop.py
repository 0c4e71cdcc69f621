"""A recorded step's whole loop as one differentiable op."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from harness.loops.backward import Wanted, backward_step
from harness.loops.recorder import Frames, Operand, Weight
from harness.loops.step import Inputs, Results, Step
from models_torch.loops.step_tracer import RecordedStep


class Runner(Protocol):
    """A way to run steps: in chunks of torch's ops, or in a kernel of ours."""

    def prepared(self, step: Step) -> Step:
        """Return the forward step in the form that suits this runner, or raise `NotCovered`."""

    def run(self, step: Step, inputs: Inputs) -> Results:
        """Run a forward or a backward step over all frames."""


def run_recorded(
    recorded: RecordedStep,
    runner: Runner,
    states: Sequence[Tensor],
    sequences: Sequence[Tensor],
    shared: Sequence[Tensor],
) -> list[Tensor]:
    """Return the last states and then the outputs of all frames, in the shapes and types that the step gives them."""
    recording, batch, length = recorded.recording, recorded.batch, len(sequences[0])
    step = runner.prepared(recording.step)
    device, dtype = states[0].device, recorded.dtype
    with recorded.outside.running([*sequences, *shared]):
        frames = [_as_frames(each).to(device, dtype).expand(length, batch, -1) for each in recording.frames]
        weights = [_as_weight(each).to(device, dtype) for each in recording.weights]
    pairs = zip(states, recording.states, strict=True)
    first = [state.movedim(each.axis, 0).reshape(batch, -1).to(dtype) for state, each in pairs]
    with torch.autocast(device.type, enabled=False):
        results = _Loop.apply(runner, step, length, len(frames), *frames, *first, *weights)
    shaped = map(_shaped, results, [*recording.states, *recording.outputs])
    return [x.to(own_dtype) for x, own_dtype in zip(shaped, recorded.dtypes, strict=True)]


def _as_frames(frames: Frames) -> Tensor:
    assert frames.operand.outside
    x: Tensor = frames.operand.outside()
    if not frames.operand.per_frame:
        x = x[None]
    x = x[:, None] if frames.axis is None else x.movedim(1 + frames.axis, 1)
    return x.reshape(*x.shape[:2], math.prod(x.shape[2:]))


def _as_weight(weight: Weight) -> Tensor:
    assert weight.operand.outside
    x: Tensor = weight.operand.outside()
    return x.T if weight.transposed else x.reshape(weight.shape)


def _shaped(x: Tensor, like: Operand) -> Tensor:
    """Return (batch, width) or (time, batch, width) with the axes of one of the step's tensors after any time."""
    batch_axis = x.dim() - 2
    others = like.shape[: like.axis] + like.shape[like.axis + 1 :]
    return x.reshape(*x.shape[:-1], *others).movedim(batch_axis, batch_axis + like.axis)


class _Loop(torch.autograd.Function):
    """Takes the frames, the first states and the weights, and gives the last states and the outputs."""

    @staticmethod
    def forward(ctx: Any, runner: Runner, step: Step, length: int, frame_count: int, *tensors: Tensor) -> Any:
        frames, states, weights = _in_parts(tensors, frame_count, step)
        results = runner.run(step, Inputs(frames, states, weights, length))
        ctx.runner, ctx.step, ctx.length, ctx.frame_count, ctx.kept = runner, step, length, frame_count, results.kept
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return *results.states, *results.outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        frames, states, weights = _in_parts(ctx.saved_tensors, ctx.frame_count, ctx.step)
        frames_wanted, _, weights_wanted = _in_parts(ctx.needs_input_grad[4:], ctx.frame_count, ctx.step)
        d_outputs = gradients[len(states) :]
        d_states = [torch.zeros_like(x) if d is None else d for x, d in zip(states, gradients, strict=False)]
        wanted = Wanted(tuple(frames_wanted), tuple(weights_wanted), tuple(d is not None for d in d_outputs))
        step = backward_step(ctx.step, wanted)
        frames += [d for d in d_outputs if d is not None]
        with torch.autocast(states[0].device.type, enabled=False):
            results = ctx.runner.run(step, Inputs(frames, d_states, weights, ctx.length, ctx.kept))
        found = iter(results.outputs)
        d_frames = [next(found) if is_wanted else None for is_wanted in frames_wanted]
        d_weights: list[Tensor | None] = [None] * len(weights)
        for total, share in zip(step.totals, results.totals, strict=True):
            missing = weights[total.weight].shape[-1] - share.shape[-1]
            share = F.pad(share, (total.start, missing - total.start)) if missing else share
            earlier = d_weights[total.weight]
            d_weights[total.weight] = share if earlier is None else earlier + share
        return None, None, None, None, *d_frames, *results.states, *d_weights


def _in_parts(items: Sequence[Any], frame_count: int, step: Step) -> tuple[list[Any], list[Any], list[Any]]:
    end = frame_count + len(step.next_states)
    return list(items[:frame_count]), list(items[frame_count:end]), list(items[end:])
