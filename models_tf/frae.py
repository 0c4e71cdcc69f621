"""The FRAE twin."""

from collections.abc import Callable
from functools import partial
from typing import Any

import tensorflow as tf

from harness.workloads.contract import Twin
from harness.workloads.frae import FraeSettings
from models_tf.frae_model import Frae
from models_tf.losses import squared_error


def twin(settings: FraeSettings, mode: str) -> Twin:
    model = Frae(**settings.model_arguments(), unroll=mode == "unrolled")
    for layer in model.encoder:
        layer.trainable = settings.train_encoder or mode == "export"
    return Twin(model, squared_error, partial(recomputing_pass, model) if mode == "xla" else None)


def recomputing_pass(model: Frae, x: tf.Tensor) -> tf.Tensor:
    """The model's output, with a backward loop of our own.

    Autodiff through a while loop stacks every intermediate value, and XLA copies those stacks in each iteration,
    so a step is quadratic in the length. This keeps only the states, and computes each frame again on the way back.
    """
    frames = tf.transpose(x, [1, 0, 2])
    zero = model.initial_state(frames.shape[1])

    @tf.custom_gradient
    def outputs_of(frames: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
        states = tf.scan(lambda state, frame: model.step(frame, state)["state"], frames, zero)

        def backward(d_outputs: tf.Tensor, variables: list[tf.Variable]) -> tuple[None, list[tf.Tensor | None]]:
            trained = [variable.value for variable in model.trainable_variables]
            before = tf.concat([zero[None], states[:-1]], 0)

            def body(time: tf.Tensor, d_state: tf.Tensor, sums: list[tf.Tensor]) -> tuple[Any, ...]:
                state = before[time]
                with tf.GradientTape() as tape:
                    tape.watch(state)
                    result = model.step(frames[time], state)
                d_state, d_weights = tape.gradient(
                    [result["output"], result["state"]],
                    [state, trained],
                    [d_outputs[time], d_state],
                    unconnected_gradients="zero",
                )
                return time - 1, d_state, [total + part for total, part in zip(sums, d_weights, strict=True)]

            start = (frames.shape[0] - 1, zero, [tf.zeros(variable.shape) for variable in trained])
            sums = dict(zip(map(id, trained), tf.while_loop(lambda time, *_: time >= 0, body, start)[2], strict=True))
            return None, [sums.get(id(variable)) for variable in variables]

        return states[..., : model.channels], backward

    return tf.transpose(outputs_of(frames), [1, 0, 2])
