"""The parts into which `--explain` divides a training step, and what each package implements to time them."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

NO_LAYER = "(outside the layers)"
LOSS = "(loss)"
LOSS_OR_NO_LAYER = "(loss, or outside the layers)"
AUGMENTATION = "(augmentation)"


class Part(NamedTuple):
    """One pass through one layer."""

    layer: str
    backward: bool = False


OPTIMISER = Part("(optimiser)")
WATCHING = Part("(watching)")
"""The watch's own work, where that can be told apart. It is no part of the step."""

StepTimes = dict[Part, float]
"""The seconds of each part of one step, in the order in which they began."""


class LayerWatch(Protocol):
    """The two classes in each package's `runtime.layer_watch`. Each is made from a runner that has taken no step.

    In a hand-written twin, a layer is one that a checkpoint names, with the ops that follow it up to the next one.
    Keras puts an activation inside its layer and torch after it, and this way both count it alike. In a user's model,
    a layer is a torch module, with the ops that it calls itself.
    """

    steps: list[StepTimes]
    """The steps that were recorded. It is complete once `recording` has ended."""

    def recording(self) -> AbstractContextManager[None]: ...
