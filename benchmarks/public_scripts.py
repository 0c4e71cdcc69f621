"""Compare public training scripts, unedited, with their generated twins, and write each one's parity and step times.

Clone github.com/pytorch/examples as `pytorch-examples`, and github.com/keras-team/keras as `keras`, into one folder, at
the commits below. Name that folder as the first argument. Name scripts to run only those.
"""

import tempfile
from pathlib import Path
from typing import Any

import harness
from benchmarks.public_models import run_survey

_TORCH = "torch_scripts.py", "github.com/pytorch/examples at 77f55b9"
_KERAS = "keras_scripts.py", "examples in github.com/keras-team/keras at 2588a15"
SCRIPTS = {
    **dict.fromkeys(("mnist", "mnist_rnn", "word_language_model", "super_resolution"), _TORCH),
    **dict.fromkeys(("addition_rnn", "subclass", "functional", "mnist_convnet"), _KERAS),
}


def measure(name: str) -> dict[str, Any]:
    file, origin = SCRIPTS[name]
    with tempfile.TemporaryDirectory() as folder:
        result = harness.compare(f"{Path(__file__).with_name(file)}:{name}", arms="tf:graph,torch:eager", out=folder)
    return {
        "origin": origin,
        "loss": result.workload["loss"],
        "optimizer": result.workload["optimizer"],
        "passed": result.succeeded,
        "error": max(result.parity.errors.values(), default=None),
        "smaller_case": any(arm.parity and arm.parity.ill_conditioned for arm in result.arms),
        "step_s": {arm.id: arm.step_s.median if arm.step_s else None for arm in result.arms},
        "verdict": result.verdicts["stock"].summary,
    }


if __name__ == "__main__":
    run_survey(__doc__, list(SCRIPTS), measure)
