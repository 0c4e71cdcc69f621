"""The `landmarks` workload: sign recognition from MediaPipe landmarks.

The model is causal convolution blocks, a transformer block and a head. It gives a clip one label or, with the CTC loss,
a sequence of labels.
"""

import dataclasses
import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from harness.data import synthetic
from harness.data.examples import Examples, Preprocessing
from harness.data.file_source import Source
from harness.data.ingest import read_data
from harness.data.landmarks import Point
from harness.data.store import SeriesStore
from harness.data.windows import Batch
from harness.errors import InputError
from harness.workloads.builtin.clips import fitted_clips
from harness.workloads.description import InputSpec, ModelWorkload, dense_shapes
from harness.workloads.series import split_store
from harness.workloads.settings import TrainingSettings, setting

# The lips, both hands, and the shoulders, elbows and wrists.
POINTS: list[Point] = [
    *(("face", index) for index in (0, 13, 14, 17, 61, 291)),
    *(("left_hand", index) for index in range(21)),
    *(("pose", index) for index in range(11, 17)),
    *(("right_hand", index) for index in range(21)),
]
CHANNELS = 3 * len(POINTS)
EXPANSION = 2
"""The inside of each block is this many times the model's width."""
NORM_EPSILON = 1e-5
NORM_MOMENTUM = 0.9
NO_LABEL = -1
"""Pads a clip's labels to the length of the longest phrase."""
_SYNTHETIC_SIGNS = 4


class _Clips(NamedTuple):
    """Clips of one length, with their labels."""

    store: SeriesStore
    labels: np.ndarray
    """A class number for each clip or, for CTC, a row of them."""
    classes: list[str]


@dataclass(frozen=True)
class LandmarksSettings(TrainingSettings):
    window: int = 64
    batch_size: int = 32
    sequences: int = 1280
    width: int = setting(64, "features of each frame")
    blocks: int = setting(2, "convolution blocks", low=0, high=64)
    kernel: int = setting(5, "frames that a convolution sees")
    heads: int = setting(4, "attention heads")
    dropout: float = setting(0.1, "dropout before the head", low=0, high=0.99)
    classes: int = setting(10, "labels of synthetic data; files bring their own")
    loss: str = setting("classifier", "one label for a clip, or a sequence of them", choices=("classifier", "ctc"))

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(f"The width of {self.width} cannot be shared by {self.heads} heads. Make it a multiple.")
        if self.window < 2:
            raise InputError("Batch norm needs clips of at least 2 frames. Raise --window.")

    def model_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that both twins' models take."""
        return {
            "classes": self.classes,
            "width": self.width,
            "blocks": self.blocks,
            "kernel": self.kernel,
            "heads": self.heads,
            "dropout": self.dropout,
            "per_frame": self.loss == "ctc",
        }


class Landmarks(ModelWorkload):
    name = "landmarks"
    summary = "sign recognition from MediaPipe landmarks, as a classifier or with CTC"
    defaults = LandmarksSettings()
    why_no_stream = "its layer attention looks at later frames"
    takes_labels = True
    parity_changes = {"dropout": 0.0}  # noqa: RUF012
    adjustments = (
        "Both norms use epsilon 1e-5, and batch norm keeps 0.9 of its statistics in each step.",
        "Keras's moving variance is made unbiased, as torch's is.",
    )

    def examples(
        self, settings: LandmarksSettings, source: Source | None, known: Preprocessing | None = None
    ) -> Examples:
        store, labels, classes = _read_clips(settings, source, known) if source else _synthetic_clips(settings)
        whole_clips = dataclasses.replace(settings, stride=None)
        by_class = known.split_by_class if known else bool(source) and settings.loss != "ctc"
        train, validation, description = split_store(store, whole_clips, source, labels, classes if by_class else ())
        preprocessing = Preprocessing(store.columns, classes=classes, split_by_class=by_class)
        return Examples(train, validation, preprocessing, description)

    def sized_for(self, settings: LandmarksSettings, preprocessing: Preprocessing) -> LandmarksSettings:
        return dataclasses.replace(settings, classes=len(preprocessing.classes))

    def step_values(self, settings: LandmarksSettings) -> int:
        features = CHANNELS + settings.width * (8 + 4 * EXPANSION * settings.blocks) + settings.heads * settings.window
        return settings.batch_size * settings.window * features

    def synthetic_values(self, settings: LandmarksSettings) -> int:
        return settings.sequences * settings.window * CHANNELS

    def shapes(self, settings: LandmarksSettings) -> dict[str, tuple[int, ...]]:
        width = settings.width
        wide = EXPANSION * width
        shapes = dense_shapes("stem", CHANNELS, width)
        for number in range(settings.blocks):
            block = f"blocks_{number}"
            shapes |= dense_shapes(f"{block}_expand", width, wide)
            shapes[f"{block}_depthwise.kernel"] = (settings.kernel, wide)
            shapes |= {f"{block}_norm.{role}": (wide,) for role in ("gamma", "beta", "moving_mean", "moving_variance")}
            shapes |= dense_shapes(f"{block}_project", wide, width)
        shapes |= {"attention_norm.gamma": (width,), "attention_norm.beta": (width,)}
        for part in ("query", "key", "value", "output"):
            shapes |= {f"attention.{part}_kernel": (width, width), f"attention.{part}_bias": (width,)}
        shapes |= {"mixer_norm.gamma": (width,), "mixer_norm.beta": (width,)}
        shapes |= dense_shapes("mixer_expand", width, wide) | dense_shapes("mixer_project", wide, width)
        logits = settings.classes + 1 if settings.loss == "ctc" else settings.classes  # CTC adds the blank
        return shapes | dense_shapes("head", width, logits)

    def multiply_adds(self, settings: LandmarksSettings) -> int:
        attention = 2 * settings.window**2 * settings.width
        total = super().multiply_adds(settings) + attention
        if settings.loss != "ctc":  # the head sees the mean of the frames, and not each of them
            total -= (settings.window - 1) * settings.width * settings.classes
        return total

    def smaller(self, settings: LandmarksSettings) -> LandmarksSettings:
        """Return the settings with half the batch. Shorter clips could not hold their labels."""
        return dataclasses.replace(settings, batch_size=max(1, settings.batch_size // 2))

    def trivial_loss(self, settings: LandmarksSettings, examples: Examples) -> float:
        """Return the validation loss of guessing labels by their frequencies in training.

        For CTC, the number of labels is guessed in the same way.
        """
        seen, held_out = examples.train.labels, examples.validation.labels
        assert seen is not None and held_out is not None

        def cross_entropy(training: np.ndarray, validation: np.ndarray, kinds: int) -> float:
            counts = np.bincount(training, minlength=kinds) + 1
            return float(-np.log(counts / counts.sum())[validation].sum()) / len(held_out)

        loss = cross_entropy(seen[seen != NO_LABEL], held_out[held_out != NO_LABEL], settings.classes)
        if settings.loss == "ctc":
            loss += cross_entropy((seen != NO_LABEL).sum(1), (held_out != NO_LABEL).sum(1), seen.shape[1] + 1)
        return loss

    def input_spec(self, settings: LandmarksSettings) -> InputSpec:
        return InputSpec(None, CHANNELS)

    def fresh_input(self, settings: LandmarksSettings, count: int, generator: np.random.Generator) -> np.ndarray:
        seed = int(generator.integers(2**31))
        clips = _synthetic_clips(dataclasses.replace(settings, sequences=count, seed=seed))
        return clips.store.values.reshape(count, settings.window, CHANNELS)

    def blank_labels(self, settings: LandmarksSettings, count: int) -> Batch:
        return {"y": np.zeros((count, 1) if settings.loss == "ctc" else count, np.int64)}

    def quality(self, settings: LandmarksSettings, outputs: np.ndarray, batch: Batch) -> tuple[str, float]:
        best = outputs.argmax(-1)
        if settings.loss != "ctc":
            return "accuracy", float(np.mean(best == batch["y"]))
        blank = settings.classes
        right = []
        for path, labels in zip(best, batch["y"], strict=True):
            phrase = [symbol for symbol, _ in itertools.groupby(path) if symbol != blank]
            right.append(phrase == list(labels[labels != NO_LABEL]))
        return "share of phrases read exactly", float(np.mean(right))


def _synthetic_clips(settings: LandmarksSettings) -> _Clips:
    """Return clips that each show one hand shape or, for CTC, a few in turn, with a rest after each."""
    generator = np.random.default_rng([settings.seed, 3])
    frames = settings.window
    most = min(_SYNTHETIC_SIGNS, frames // 2) if settings.loss == "ctc" else 1
    labels = generator.integers(0, settings.classes, (settings.sequences, most))
    counts = generator.integers((most + 1) // 2, most + 1, settings.sequences)
    labels[np.arange(most) >= counts[:, None]] = NO_LABEL
    lengths = generator.integers((3 * frames + 3) // 4, frames + 1, settings.sequences)
    # The whole part is the sign that a frame belongs to, and the fraction is how far that sign has got.
    progress = np.minimum(np.arange(frames) / lengths[:, None], 0.999) * counts[:, None]
    shapes = np.where(progress % 1 < 0.75, np.take_along_axis(labels, progress.astype(int), 1), -1)
    store = synthetic.signs(shapes, POINTS, settings.seed)
    store.values[(np.arange(frames) >= lengths[:, None]).ravel()] = np.nan
    classes = [str(number) for number in range(settings.classes)]
    return _Clips(store, labels if settings.loss == "ctc" else labels[:, 0], classes)


def _read_clips(settings: LandmarksSettings, source: Source, known: Preprocessing | None) -> _Clips:
    """Return the user's clips. For CTC, each character of a clip's label is a class."""
    from harness.data.label_table import with_label_table

    if known and not known.classes:
        raise InputError("The model's labels are unknown. Put the port.json of its port beside it.")
    store = read_data(with_label_table(source))
    texts = store.labels
    assert texts is not None
    symbols = [list(text) if settings.loss == "ctc" else [text] for text in texts]
    classes = known.classes if known else sorted({symbol for clip in symbols for symbol in clip})
    number = {symbol: index for index, symbol in enumerate(classes)}
    labels = np.full((len(symbols), max(map(len, symbols))), NO_LABEL)
    for row, clip in enumerate(symbols):
        if unknown := set(clip) - number.keys():
            raise InputError(f"The model was not trained on the label '{min(unknown)}'. Remove {store.names[row]}.")
        # CTC needs a blank between two equal symbols.
        needed = len(clip) + sum(this == after for this, after in itertools.pairwise(clip))
        if needed > settings.window:
            raise InputError(
                f"CTC needs {needed} frames for the phrase '{texts[row]}'. Pass --window {needed} or more."
            )
        labels[row, : len(clip)] = [number[symbol] for symbol in clip]
    if len(classes) < 2 and settings.loss != "ctc":
        raise InputError(f"Every clip has the label '{classes[0]}'. A classifier needs at least two.")
    fitted = fitted_clips(store, POINTS, settings.window, source)
    return _Clips(fitted, labels if settings.loss == "ctc" else labels[:, 0], classes)


WORKLOAD = Landmarks()
