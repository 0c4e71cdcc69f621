"""Experiments on a user's torch model, run eagerly."""

import functools
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as trees

from harness.doctor.findings import Examination
from harness.doctor.gradients import check_gradients
from harness.doctor.growth import Step, check_step_growth
from harness.doctor.trial_sizes import Sizes
from harness.errors import InputError
from harness.workloads.description import Tensors
from models_torch.convert.user_model import UserModel
from models_torch.doctor.compile_checks import check_compiling

_ODD_LENGTH = 37
_CUTS = {"detach", "detach_", "copy_", "argmax", "argmin", "round", "sign", "numpy", "item", "tolist", "data"}


class _Patient:
    def __init__(self, program: UserModel) -> None:
        self.program, self.first = program, {name: each.clone() for name, each in program.model.state_dict().items()}

    def restore(self) -> None:
        for name, tensor in self.program.model.state_dict(keep_vars=True).items():
            tensor.data = self.first[name].clone()
            if tensor.grad_fn:  # a buffer that still holds the last run's graph
                tensor.detach_()

    def fresh_run(self, inputs: Tensors) -> Tensors:
        self.restore()
        return {name: np.array(output) for name, output in self.program.run(inputs).items()}

    def weight_gradients(self, inputs: Tensors) -> dict[str, np.ndarray | None]:
        self.restore()
        weights = {name: each for name, each in self.program.model.named_parameters() if each.requires_grad}
        for weight in weights.values():
            weight.data += 0.02 * torch.randn_like(weight)
        with self.program.in_training():
            outputs = [y for y in self.program(*self.program.tensors(inputs)) if y.requires_grad]
            found = (
                torch.autograd.grad(
                    outputs, list(weights.values()), [torch.randn_like(y) for y in outputs], allow_unused=True
                )
                if outputs and weights
                else [None] * len(weights)
            )
        self.restore()
        return {
            name: None if each is None else each.to_dense().numpy() for name, each in zip(weights, found, strict=True)
        }

    def input_gradient(self, inputs: Tensors, name: str, weighting: Tensors) -> np.ndarray | None:
        self.restore()
        tensors = dict(zip(inputs, self.program.tensors(inputs), strict=True))
        leaf = tensors[name].requires_grad_()
        outputs = dict(
            zip(self.program.output_names, self.program(*(tensors | {name: leaf.clone()}).values()), strict=True)
        )
        loss = torch.stack([(outputs[key] * torch.from_numpy(each)).sum() for key, each in weighting.items()]).sum()
        gradient = torch.autograd.grad(loss, leaf, allow_unused=True)[0] if loss.requires_grad else None
        return None if gradient is None else gradient.numpy()

    def training_step(self, inputs: Tensors) -> Step:
        def step() -> None:
            self.restore()
            losses = [y.square().mean() for y in self.program(*self.program.tensors(inputs)) if y.requires_grad]
            if losses:
                torch.stack(losses).sum().backward()

        return step

    def watched(self, inputs: Tensors) -> "_Work":
        self.restore()
        tensors = self.program.tensors(inputs)
        with _Work(self.program) as work:
            self.program(*tensors)
        return work


class _Work(TorchFunctionMode):
    """By the user's line: how many values its calls touch, counting those whose gradient they must fill."""

    def __init__(self, program: UserModel) -> None:
        super().__init__()
        self.here, self.values, self.cuts, self.attends = program.factory.here, Counter[str](), Counter[str](), False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        made = [each for each in trees.tree_leaves(result) if isinstance(each, Tensor)]
        read = [each for each in trees.tree_leaves(args) if isinstance(each, Tensor) and each.requires_grad]
        if made or name == "__setitem__":
            self.values[self.here()] += sum(each.numel() for each in (*made, *read))
        if name in _CUTS or getattr(getattr(func, "__self__", None), "__name__", "") in _CUTS:
            self.cuts[self.here()] += 1
        self.attends |= "attention" in name or any(list(each.shape).count(_ODD_LENGTH) > 1 for each in made)
        return result


def examine_model(examination: Examination, program: UserModel) -> None:
    with torch.compiler.set_stance("force_eager"):
        sizes = Sizes.of(program.run, program.example, examination)
        patient = _Patient(program)
        with examination.checking("no-gradient"):

            def cut() -> str:
                cuts = patient.watched(sizes.at()).cuts.most_common(1)
                return cuts[0][0] if cuts else program.factory.place_of(program.model.forward)

            check_gradients(examination, sizes, patient, cut)
        with examination.checking("superlinear-step"):
            if "time" not in sizes.axes:
                raise InputError("The model takes only one length.")
            short = patient.watched(sizes.at(time=_ODD_LENGTH))
            check_step_growth(
                examination,
                sizes,
                patient.training_step,
                short.attends,
                functools.partial(_blame, patient, sizes, short),
            )
    patient.restore()
    check_compiling(examination, program, sizes)


def _blame(patient: _Patient, sizes: Sizes, short: _Work) -> tuple[str, str]:
    long = patient.watched(sizes.at(time=2 * _ODD_LENGTH)).values
    place = max(long, key=lambda place: long[place] - 2 * short.values[place])
    if short.attends:
        return place, "Attention compares every frame with every other. Attend within windows, or to fewer frames."
    return place, (
        "This line works on the whole sequence in every step, forward or backward. Take frames with x.unbind(1), not "
        "x[:, t]; collect results in a list and stack them once; and carry a state instead of reading the past again."
    )
