"""Each framework's real optimiser, against the formulas in NumPy and against its twin in the other framework."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from harness.errors import InputError
from harness.measure.reference_optimiser import ReferenceOptimiser
from harness.model.job_parts import JobParts
from harness.numerics import relative_error
from harness.workloads.contract import Slot, State
from harness.workloads.recorded_job import Purpose
from tests.frameworks import call_in

STEPS = 12
SHAPES = {"kernel": (3, 4), "bias": (4,)}

# The source of an optimiser, and of the dict's other entries.
TORCH = {
    "sgd": ("SGD(both, 0.1, weight_decay=0.1)", "{}"),
    "momentum": ("SGD(both, 0.1, 0.9, dampening=0.3)", "dict(scheduler=StepLR(made, 3), clip_norm=0.5)"),
    "nesterov": ("SGD(both, 0.1, 0.8, nesterov=True)", "dict(scheduler=OneCycleLR(made, 0.3, total_steps=8))"),
    "adam": ("Adam(both, 0.01, eps=1e-3, weight_decay=0.2, amsgrad=True)", "dict(clip_value=0.1)"),
    "cycled": ("Adam(both, eps=1e-3)", "dict(scheduler=OneCycleLR(made, 0.03, total_steps=20))"),
    "groups": (
        "AdamW([dict(params=both[:1]), dict(params=both[1:], lr=0.1, weight_decay=0)], 0.02, weight_decay=0.5)",
        "dict(scheduler=LambdaLR(made, [lambda step: step / 5, lambda step: 0.8**step]))",
    ),
    "rmsprop": ("RMSprop(both, eps=1e-3, momentum=0.5, centered=True)", "dict(scheduler=ExponentialLR(made, 0.8))"),
    "adagrad": ("Adagrad(both, 0.1, lr_decay=0.2, initial_accumulator_value=1e-4, eps=1e-2)", "{}"),
    "adadelta": ("Adadelta(both, weight_decay=0.1)", "{}"),
}
KERAS = {
    "sgd": "SGD(0.1, weight_decay=0.3, clipvalue=0.1)",
    "momentum": "SGD(ExponentialDecay(0.1, 1, 0.7), 0.9, clipnorm=0.5)",
    "nesterov": "SGD(CosineDecay(0.0, 4, warmup_target=0.1, warmup_steps=3), 0.8, nesterov=True)",
    "adam": "Adam(0.01, epsilon=1e-3, amsgrad=True, global_clipnorm=0.5)",
    "adamw": "without_decay_of_biases(AdamW(PolynomialDecay(0.02, 8), weight_decay=0.5, epsilon=1e-3))",
    "rmsprop": "RMSprop(0.01, epsilon=1e-3)",
    "centered": "RMSprop(ExponentialDecay(0.01, 1, 0.8), momentum=0.5, centered=True, epsilon=1e-3, weight_decay=0.5)",
    "adagrad": "Adagrad(0.1, 1e-4, epsilon=1e-2)",
    "adadelta": "Adadelta(1.0)",
}


def draws(step):
    """Return values from far below epsilon up to 1. Step -1 gives the first weights."""
    generator = np.random.default_rng(step + 1)
    return {
        name: (generator.normal(size=shape) * 10 ** generator.uniform(-4 * (step >= 0), 0, shape)).astype(np.float32)
        for name, shape in SHAPES.items()
    }


def program_of(parts):
    factory = SimpleNamespace(blamed=lambda doing: contextlib.nullcontext())
    return SimpleNamespace(parts=parts, model=parts.model, factory=factory)


def torch_parts(optimiser, more):
    import torch

    model = torch.nn.ParameterDict({name: torch.tensor(value) for name, value in draws(-1).items()})
    scope = {**vars(torch.optim), **vars(torch.optim.lr_scheduler), "both": [model["kernel"], model["bias"]]}
    scope["made"] = eval(optimiser, scope)
    return JobParts(model, optimizer=scope["made"], **eval(more, scope))


def torch_recipe(optimiser, more):
    from models_torch.convert.user_job import read_optimiser

    return read_optimiser(program_of(torch_parts(optimiser, more)), 100)


def torch_by_hand(optimiser, more):
    """Train as a user's loop does."""
    import torch

    parts = torch_parts(optimiser, more)
    for step in range(STEPS):
        for name, gradient in draws(step).items():
            parts.model[name].grad = torch.tensor(gradient)
        if parts.clip_norm:
            torch.nn.utils.clip_grad_norm_(parts.model.parameters(), parts.clip_norm)
        if parts.clip_value:
            torch.nn.utils.clip_grad_value_(parts.model.parameters(), parts.clip_value)
        parts.optimizer.step()
        if parts.scheduler and step + 1 < getattr(parts.scheduler, "total_steps", STEPS):
            parts.scheduler.step()
    return {name: value.detach().numpy() for name, value in parts.model.items()}


def torch_arm(recipe, fuses, own_source=None):
    import torch

    from models_torch import layer_map
    from models_torch.runtime.job_updater import JobUpdater

    parts = torch_parts(*(own_source or TORCH["sgd"]))
    slots = {name: Slot(value) for name, value in parts.model.items()}
    own = (parts.optimizer, parts.scheduler) if own_source else None
    updater = JobUpdater(SimpleNamespace(optimiser=recipe, purpose=Purpose.TIMING), own, slots, fuses, None)
    for _ in range(2):  # the second run shows that a loaded state starts afresh
        layer_map.write(slots, draws(-1))
        updater.load(State({}))
        for step in range(STEPS):
            for name, gradient in draws(step).items():
                parts.model[name].grad = torch.tensor(gradient)
            updater.optimiser.step()
    return layer_map.read(slots)


def keras_parts(optimiser):
    import keras

    def without_decay_of_biases(made):
        made.exclude_from_weight_decay(var_names=["bias"])
        return made

    layer = keras.layers.Dense(4, name="dense")
    layer.build((None, 3))
    layer.set_weights(list(draws(-1).values()))
    scope = {**vars(keras.optimizers), **vars(keras.optimizers.schedules), **locals()}
    return JobParts(layer, optimizer=eval(optimiser, scope))


def keras_recipe(optimiser):
    from models_tf.convert.user_job import read_optimiser

    return read_optimiser(program_of(keras_parts(optimiser)), 100).renamed(lambda name: [name.removeprefix("dense.")])


def keras_by_hand(optimiser):
    parts = keras_parts(optimiser)
    for step in range(STEPS):
        parts.optimizer.apply(list(draws(step).values()), parts.model.weights)
    return dict(zip(SHAPES, parts.model.get_weights(), strict=True))


def keras_arm(recipe, own_source=None):
    import tensorflow as tf

    from models_tf import layer_map
    from models_tf.runtime.job_updater import JobUpdater

    parts = keras_parts(own_source or KERAS["sgd"])
    variables = parts.model.weights
    slots = {variable.name: Slot(variable) for variable in variables}
    job = SimpleNamespace(optimiser=recipe, purpose=Purpose.TIMING)
    updater = JobUpdater(job, parts.optimizer if own_source else None, variables, slots)
    apply = tf.function(lambda gradients: updater.optimiser.apply(gradients, variables), autograph=False)
    for _ in range(2):
        layer_map.write(slots, draws(-1))
        updater.load(State({}))
        for step in range(STEPS):
            apply(list(map(tf.constant, draws(step).values())))
    return layer_map.read(slots)


def in_numpy(recipe):
    optimiser, weights = ReferenceOptimiser(recipe), {name: x.astype(np.float64) for name, x in draws(-1).items()}
    for step in range(STEPS):
        weights = optimiser.step(weights, {name: x.astype(np.float64) for name, x in draws(step).items()})
    return weights


def assert_same_moves(found, expected):
    for title, weights in found.items():
        for name, start in draws(-1).items():
            assert relative_error(weights[name] - start, expected[name] - start) < 1e-4, (title, name)


@pytest.mark.parametrize("name", TORCH)
def test_every_arm_follows_a_torch_optimiser(name):
    recipe = call_in("torch", torch_recipe, *TORCH[name])
    found = {
        "formulas": in_numpy(recipe),
        "Keras twin": call_in("tf", keras_arm, recipe),
        "rebuilt": call_in("torch", torch_arm, recipe, False),
        "own": call_in("torch", torch_arm, recipe, False, TORCH[name]),
        "own, fused": call_in("torch", torch_arm, recipe, True, TORCH[name]),
    }
    assert_same_moves(found, call_in("torch", torch_by_hand, *TORCH[name]))


@pytest.mark.parametrize("name", KERAS)
def test_every_arm_follows_a_keras_optimiser(name):
    recipe = call_in("tf", keras_recipe, KERAS[name])
    found = {
        "formulas": in_numpy(recipe),
        "torch twin": call_in("torch", torch_arm, recipe, False),
        "torch twin, fused": call_in("torch", torch_arm, recipe, True),
        "rebuilt": call_in("tf", keras_arm, recipe),
        "own": call_in("tf", keras_arm, recipe, KERAS[name]),
    }
    assert_same_moves(found, call_in("tf", keras_by_hand, KERAS[name]))


@pytest.mark.parametrize(
    ("framework", "source", "named"),
    [
        ("torch", ("RAdam(both)", "{}"), "the optimiser RAdam"),
        ("torch", ("Adam(both, maximize=True)", "{}"), "maximize"),
        ("torch", ("Adam(both)", "dict(scheduler=ReduceLROnPlateau(made))"), "ReduceLROnPlateau"),
        ("torch", ("Adam([both[0].detach().requires_grad_()])", "{}"), "not the model's"),
        ("torch", ("Adam(both)", "made.register_step_pre_hook(print) and {}"), "'clip_norm'"),
        ("tf", ("Lion()",), "the optimiser Lion"),
        ("tf", ("Adam(use_ema=True, gradient_accumulation_steps=2)",), "use_ema, gradient_accumulation_steps"),
    ],
)
def test_what_has_no_counterpart_is_named(framework, source, named):
    with pytest.raises(InputError, match=named):
        call_in(framework, torch_recipe if framework == "torch" else keras_recipe, *source)
