"""The raw inputs on which ported files are run."""

from dataclasses import dataclass, field

import numpy as np

from harness.data.file_source import Source
from harness.data.windows import Batch, Windows
from harness.errors import InputError
from harness.model.checkpoint import Checkpoint
from harness.training.start_state import training_source
from harness.workloads.description import Tensors

REPEATED, HELD_OUT = "the first again", "held out"
_EXAMPLES = 16
_CALIBRATED_ROWS, _HELD_OUT_ROWS = 20_000, 30_000


@dataclass(frozen=True)
class Cases:
    inputs: Tensors
    """By name, in the order in which they are run."""
    origin: str
    wrong_lengths: list[int] = field(default_factory=list)
    """For a model of one fixed length: others, which its files should refuse."""
    calibration: np.ndarray | None = None
    held_out: Batch | None = None


def make_cases(model: Checkpoint, source: Source | None, quantising: bool) -> Cases:
    """Inputs from the user's data if there is any, else fresh ones. Quantising falls back on the training data."""
    spec, window, scaling = (
        model.workload.input_spec(model.settings),
        model.settings.window,
        model.preprocessing.scaling,
    )
    generator, calibration, held_out = np.random.default_rng([model.settings.seed, 6]), None, None
    if source or quantising:
        source = source or _training_data(model)
        examples = model.workload.examples(model.settings, source, model.preprocessing)
        unseen = examples.validation or examples.train
        pool = unseen.take(generator.integers(len(unseen), size=_EXAMPLES))["x"]
        origin = ", ".join(source.given_paths()) if source else "the synthetic training data"
        if quantising:
            calibration = _some(examples.train, _CALIBRATED_ROWS, generator)["x"].astype(spec.dtype)
            held_out = _some(unseen, _HELD_OUT_ROWS, generator)
    else:
        pool, origin = model.workload.fresh_input(model.settings, _EXAMPLES, generator), "fresh random inputs"
        pool = scaling.invert(pool) if scaling else pool
    inputs = {"a batch": pool[:4], "a second batch": pool[4:8], "one example": pool[8:9], "seven examples": pool[9:]}
    if spec.length is None:
        inputs["a longer sequence"] = np.concatenate([pool[:3], pool[3:6], pool[6:9, :1]], 1)
        inputs |= {"a shorter sequence": pool[9:11, : window // 3 + 1], "one frame": pool[11:13, :1]}
    inputs |= {REPEATED: pool[:4]} | ({HELD_OUT: held_out["x"]} if held_out else {})
    inputs = {name: np.ascontiguousarray(x, spec.dtype) for name, x in inputs.items()}
    return Cases(inputs, origin, [] if spec.length is None else [window + 1, 2 * window], calibration, held_out)


def _training_data(model: Checkpoint) -> Source | None:
    source = training_source(model)
    try:
        if not model.run.data_sha256:
            raise InputError("A model's file does not say what it was trained on.")
        _ = source and source.files()
    except InputError as error:
        raise InputError(
            f"--quantize needs data to calibrate on and to measure its cost: pass --data. {error}"
        ) from None
    return source


def _some(windows: Windows, rows: int, generator: np.random.Generator) -> Batch:
    count = min(len(windows), max(2, min(256, rows // windows.window)))
    return windows.take(generator.choice(len(windows), count, replace=False))
