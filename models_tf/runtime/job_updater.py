"""The optimiser of a user's job in Keras: their own, or one that computes what a described one does."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from harness.errors import Unavailable
from harness.workloads.contract import State
from harness.workloads.description import Tensors
from harness.workloads.optimiser import Optimiser
from harness.workloads.recorded_job import Purpose, RecordedJob
from harness.workloads.update_rules import clipped, memory_names, step_values, updated
from models_tf import layer_map
from models_tf.layer_map import Slots
from models_tf.runtime.updater import slots_beside


class DescribedOptimiser(keras.optimizers.Optimizer):
    """Runs a recipe whose names are those of `trained`. Keras's own optimisers have no groups, nor torch's rules."""

    def __init__(self, recipe: Optimiser, trained: dict[str, keras.Variable]) -> None:
        super().__init__(learning_rate=recipe.peak_rate)
        self.recipe = recipe
        self.names = {id(variable): name for name, variable in trained.items()}
        self.memories = {
            name: {kept: self.add_variable(trained[name].shape) for kept in memory_names(recipe.algorithm, group)}
            for name, group in recipe.groups_by_weight().items()
        }

    def scheduled(self, values: np.ndarray) -> Any:
        """Return a schedule's value for the coming step."""
        if len(values) == 1:
            return float(values[0])
        return tf.gather(values.astype(np.float32), tf.minimum(self.iterations, len(values) - 1))

    @tf.autograph.experimental.do_not_convert
    def apply(self, grads: Sequence[tf.Tensor], trainable_variables: Any = None) -> None:
        recipe = self.recipe
        variables = {self.names[id(variable)]: variable for variable in trainable_variables}
        gradients = clipped(ops, recipe, dict(zip(variables, grads, strict=True)))
        done = tf.cast(self.iterations, tf.float32)
        for group in recipe.groups:
            rate, momentum = self.scheduled(group.rates), self.scheduled(group.momenta)
            now = step_values(ops, recipe.algorithm, group, rate, momentum, done)
            for name in group.weights:
                memory = {kept: tf.convert_to_tensor(held) for kept, held in self.memories[name].items()}
                weight = tf.convert_to_tensor(variables[name])
                variables[name].assign(updated(ops, recipe, group, now, weight, gradients[name], memory))
                for kept, held in self.memories[name].items():
                    held.assign(memory[kept])
        self.iterations.assign_add(1)


class JobUpdater:
    def __init__(self, job: RecordedJob, own: Any, variables: Sequence[keras.Variable], slots: Slots) -> None:
        self.recipe = job.optimiser
        self.is_own = own is not None
        self.optimiser = own or _described(self.recipe, slots)
        if not self.optimiser.built:
            self.optimiser.build(variables)
        # Parity reads the gradients from these. A timed step does not pay for that.
        holders = [tf.Variable(tf.zeros(each.shape)) for each in variables] if job.purpose is Purpose.PARITY else []
        self.gradient_slots = slots_beside(slots, variables, holders) if holders else {}
        stock_apply = self.optimiser.apply

        @tf.autograph.experimental.do_not_convert
        def apply(grads: Sequence[Any], trainable_variables: Any = None) -> None:
            # An embedding's gradient lists a row once for each use, and Keras would square those before adding them.
            dense = [
                tf.zeros_like(v) if g is None else tf.convert_to_tensor(g)
                for g, v in zip(grads, variables, strict=True)
            ]
            for holder, gradient in zip(holders, dense, strict=False):
                holder.assign(gradient)
            stock_apply(dense, trainable_variables)

        self.optimiser.apply = apply

    def load(self, state: State) -> None:
        """Start the optimiser afresh."""
        start = self.recipe.groups[0].initial_accumulator if self.is_own else 0.0
        for variable in self.optimiser.variables:
            if variable.name != "learning_rate":
                variable.assign(np.full(variable.shape, 0 if variable is self.optimiser.iterations else start))

    def state(self, weights: Tensors) -> State:
        return State(weights, step=int(self.optimiser.iterations.numpy()))

    def first_gradients(self) -> Tensors:
        return layer_map.read(self.gradient_slots)

    def learning_rates(self, steps: Sequence[int]) -> Tensors:
        optimiser, groups = self.optimiser, self.recipe.groups
        rates = []
        for step in steps:
            optimiser.iterations.assign(step)
            rates.append([optimiser.learning_rate if self.is_own else optimiser.scheduled(g.rates) for g in groups])
        by_group = zip(groups, np.array(rates, np.float64).T, strict=True)
        return {name: own for group, own in by_group for name in group.weights}


def _described(recipe: Optimiser, slots: Slots) -> DescribedOptimiser:
    """Return the optimiser for the variables that hold the recipe's weights. A GRU has two biases in one."""
    names = {id(slots[name].variable): name for name in recipe.groups_by_weight()}
    groups = recipe.groups_by_weight()
    if any(group is not groups[names[id(slots[name].variable)]] for name, group in groups.items()):
        raise Unavailable("Keras holds in one variable what the optimiser treats as several, with other settings.")
    trained = {name: slots[name].variable for name in names.values()}
    return DescribedOptimiser(recipe.renamed(lambda name: trained.keys() & {name}), trained)
