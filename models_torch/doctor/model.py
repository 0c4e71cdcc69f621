"""Checking a user's torch model in eager mode: for missing gradients, and for steps that grow too fast with length."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.doctor.findings import Examination
from harness.doctor.gradients import check_gradients
from harness.doctor.growth import Step, check_step_growth
from harness.doctor.trial_sizes import Sizes
from harness.errors import InputError
from harness.workloads.description import Tensors
from models_torch import compat
from models_torch.convert.user_model import UserModel
from models_torch.doctor.compile_checks import check_compiling, place_of_forward

# No layer is likely to have this width, so a tensor with two such axes compares frames with frames.
_ODD_LENGTH = 37
_STOPS_GRADIENT = {"detach", "detach_", "copy_", "argmax", "argmin", "round", "sign", "numpy", "item", "tolist", "data"}


def examine_model(examination: Examination, program: UserModel) -> None:
    """Run every check of a model: first the eager ones, then those of torch.compile."""
    with torch.compiler.set_stance("force_eager"):
        sizes = Sizes.of(program.run, program.example, examination)
        model = _ExaminedModel(program)
        with examination.checking("no-gradient"):
            check_gradients(examination, sizes, model, functools.partial(_line_that_stops_gradients, model, sizes))
        with examination.checking("superlinear-step"):
            if "time" not in sizes.axes:
                raise InputError("The model takes only one length.")
            short = model.profile(sizes.at(time=_ODD_LENGTH))
            blame = functools.partial(_superlinear_line_and_cure, model, sizes, short)
            check_step_growth(examination, sizes, model.training_step, short.attends, blame)
    model.restore()
    check_compiling(examination, program, sizes)


class _LineProfile(TorchFunctionMode):
    """Counts, for each of the user's lines, the work that its torch calls do and the gradients that they stop."""

    def __init__(self, program: UserModel) -> None:
        super().__init__()
        self.here = program.factory.here
        self.values = Counter[str]()
        """How many values the calls touch, counting those whose gradient they must fill."""
        self.gradient_stops = Counter[str]()
        self.attends = False
        """Whether any call compares every frame with every other."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        made = compat.tensors_in(result)
        read = [tensor for tensor in compat.tensors_in(args) if tensor.requires_grad]
        if made or name == "__setitem__":
            self.values[self.here()] += sum(tensor.numel() for tensor in (*made, *read))
        attribute = getattr(getattr(func, "__self__", None), "__name__", "")  # `x.data` arrives as a `__get__`
        if name in _STOPS_GRADIENT or attribute in _STOPS_GRADIENT:
            self.gradient_stops[self.here()] += 1
        if "attention" in name or any(list(tensor.shape).count(_ODD_LENGTH) > 1 for tensor in made):
            self.attends = True
        return result


class _ExaminedModel:
    """A user's model behind the `Differentiable` protocol. Every run starts from the state that it had at first."""

    def __init__(self, program: UserModel) -> None:
        self.program = program
        self.first_state = {name: tensor.clone() for name, tensor in program.model.state_dict().items()}

    def restore(self) -> None:
        """Put back the first weights and buffers."""
        for name, tensor in self.program.model.state_dict(keep_vars=True).items():
            tensor.data = self.first_state[name].clone()
            if tensor.grad_fn:  # a buffer that still holds the last run's graph
                tensor.detach_()

    def fresh_run(self, inputs: Tensors) -> Tensors:
        self.restore()
        return {name: np.array(output) for name, output in self.program.run(inputs).items()}

    def weight_gradients(self, inputs: Tensors) -> dict[str, np.ndarray | None]:
        self.restore()
        weights = {name: weight for name, weight in self.program.model.named_parameters() if weight.requires_grad}
        for weight in weights.values():
            weight.data += 0.02 * torch.randn_like(weight)
        gradients: Sequence[Tensor | None] = [None] * len(weights)
        with self.program.in_training():
            outputs = self._differentiable_outputs(inputs)
            if outputs and weights:
                weighting = [torch.randn_like(output) for output in outputs]
                gradients = torch.autograd.grad(outputs, list(weights.values()), weighting, allow_unused=True)
        self.restore()
        return dict(zip(weights, map(_to_array, gradients), strict=True))

    def input_gradient(self, inputs: Tensors, name: str, weighting: Tensors) -> np.ndarray | None:
        self.restore()
        tensors = dict(zip(inputs, self.program.tensors(inputs), strict=True))
        leaf = tensors[name].requires_grad_()
        tensors[name] = leaf.clone()  # the model may write into its input
        outputs = dict(zip(self.program.output_names, self.program(*tensors.values()), strict=True))
        terms = [(outputs[key] * torch.from_numpy(factors)).sum() for key, factors in weighting.items()]
        loss = torch.stack(terms).sum()
        if not loss.requires_grad:
            return None
        return _to_array(torch.autograd.grad(loss, leaf, allow_unused=True)[0])

    def training_step(self, inputs: Tensors) -> Step:
        """Return a function that runs the model forward and backward on these inputs."""

        def step() -> None:
            self.restore()
            losses = [output.square().mean() for output in self._differentiable_outputs(inputs)]
            if losses:
                torch.stack(losses).sum().backward()

        return step

    def profile(self, inputs: Tensors) -> _LineProfile:
        """Run the model forward, and return what each of its lines did."""
        self.restore()
        tensors = self.program.tensors(inputs)
        with _LineProfile(self.program) as profile:
            self.program(*tensors)
        return profile

    def _differentiable_outputs(self, inputs: Tensors) -> list[Tensor]:
        return [output for output in self.program(*self.program.tensors(inputs)) if output.requires_grad]


def _to_array(gradient: Tensor | None) -> np.ndarray | None:
    return None if gradient is None else gradient.to_dense().numpy()


def _line_that_stops_gradients(model: _ExaminedModel, sizes: Sizes) -> str:
    stops = model.profile(sizes.at()).gradient_stops
    return stops.most_common(1)[0][0] if stops else place_of_forward(model.program)


def _superlinear_line_and_cure(model: _ExaminedModel, sizes: Sizes, short: _LineProfile) -> tuple[str, str]:
    """Return the line whose work most exceeds twice as much at twice the length, and what to do about it."""
    long = model.profile(sizes.at(time=2 * _ODD_LENGTH))
    place = max(long.values, key=lambda place: long.values[place] - 2 * short.values[place])
    if short.attends:
        return place, "Attention compares every frame with every other. Attend within windows, or to fewer frames."
    return place, (
        "This line works on the whole sequence in every step, forward or backward. Take frames with x.unbind(1), not "
        "x[:, t]; collect results in a list and stack them once; and carry a state instead of reading the past again."
    )
