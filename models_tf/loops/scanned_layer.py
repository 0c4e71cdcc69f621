"""The layer that runs a generated model's rolled loop through `scan`."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from models_tf.convert.loop_layer import Loop
from models_tf.loops.scan import run_loop


def scanned_loop_class(notes: list[str]) -> type[Loop]:
    """Return a class that stands in for `Loop`. If a step cannot be recorded, it adds the reason to `notes`."""

    class ScannedLoop(Loop):
        def call(self, inputs: Sequence[tf.Tensor], training: bool | None = None) -> list[tf.Tensor]:
            sequences, first, shared = self.split(inputs)

            def step(states: list[tf.Tensor], frames: list[tf.Tensor]) -> tuple[list[Any], list[Any]]:
                return self.advance([*frames, *states, *shared], training)

            last, outputs = run_loop(step, first, sequences, notes.append)
            return [*last, *outputs]

    return ScannedLoop
