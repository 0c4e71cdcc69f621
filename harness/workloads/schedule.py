"""How the learning rate of a workload falls over its steps. `xp` is NumPy, or a library with the same names."""

import math
from typing import Any

from harness.workloads.settings import TrainingSettings

_FINAL_SHARE = 0.01


def scheduled_rate(xp: Any, settings: TrainingSettings, steps_done: Any) -> Any:
    """Return the rate of the step after `steps_done` others. It falls to a hundredth, and then stays there."""
    if settings.schedule == "constant":
        return settings.learning_rate * xp.ones_like(steps_done)
    progress = xp.clip(steps_done / settings.schedule_steps, 0.0, 1.0)
    left = (1 + xp.cos(math.pi * progress)) / 2 if settings.schedule == "cosine" else 1 - progress
    return settings.learning_rate * (_FINAL_SHARE + (1 - _FINAL_SHARE) * left)
