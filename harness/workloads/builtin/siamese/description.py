"""The `siamese` workload: whether two texts have the same label.

Both texts go through one convolutional tower. A pair's energy is the squared distance between the two results.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from harness.data import synthetic
from harness.data.examples import Examples, Preprocessing
from harness.data.file_source import Source
from harness.data.readers.rows import Findings
from harness.data.store import SeriesStore, equal_series
from harness.data.windows import Batch, Windows
from harness.errors import InputError
from harness.workloads.description import InputSpec, ModelWorkload, Tensors, dense_shapes
from harness.workloads.settings import TrainingSettings, setting

# The contrastive loss is `energy` for a pair with the same label, and `max(0, MARGIN - energy)` for any other.
MARGIN = 1.0
_SIZES = {
    "small": {"window": 32, "embedding": 32, "filters": (32, 32, 32, 32), "dense": (64, 32, 16), "dropout": 0.02},
    "full": {
        "window": 540,
        "embedding": 200,
        "filters": (1300, 800, 500, 300),
        "dense": (1250, 800, 250),
        "dropout": 0.1,
    },
}


@dataclass(frozen=True)
class SiameseSettings(TrainingSettings):
    window: int = 32
    batch_size: int = 20
    sequences: int = 2000
    size: str = setting("small", "sets window, embedding, filters, dense and dropout at once", choices=tuple(_SIZES))
    embedding: int = setting(32, "features of each token")
    filters: tuple[int, ...] = setting((32, 32, 32, 32), "filters of each convolution")
    kernels: tuple[int, ...] = setting((2, 3, 4, 5), "tokens that each convolution sees")
    dense: tuple[int, ...] = setting((64, 32, 16), "sizes of the dense layers")
    dropout: float = setting(0.02, "dropout after each convolution and between dense layers", low=0, high=0.99)
    vocabulary: int = setting(5000, "the most words that are known", low=3, high=2**24)
    pairs: int = setting(8, "pairs drawn for each sentence", low=2, high=1000)

    def __post_init__(self) -> None:
        if len(self.filters) != len(self.kernels) or not self.dense:
            raise InputError("Give one kernel size for each entry of filters, and at least one dense layer.")
        if self.window < 2 ** len(self.filters):
            raise InputError(
                f"Each convolution halves the text, so --window must be at least {2 ** len(self.filters)}."
            )
        if self.augment:
            raise InputError("Augmentation is for series and landmarks, not for tokens. Leave out --augment.")

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a copy with these values. A `size` brings its preset, which the other values override."""
        preset = _SIZES.get(changes.get("size", ""), {})
        return super().changed({**preset, **changes})

    def model_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that both twins' models take."""
        return {
            "vocabulary": self.vocabulary,
            "tokens": self.window,
            "embedding": self.embedding,
            "filters": self.filters,
            "kernels": self.kernels,
            "dense": self.dense,
            "dropout": self.dropout,
        }


class Siamese(ModelWorkload):
    name = "siamese"
    summary = "text similarity with a shared convolutional tower"
    defaults = SiameseSettings()
    why_no_stream = "its tower takes all tokens at once"
    parity_changes = {"dropout": 0.0}  # noqa: RUF012
    adjustments = (
        "Both flatten with channels last, and pad an even kernel more on the right.",
        "The embedding's sparse gradient is summed before Keras's Adam squares it.",
    )

    def examples(
        self, settings: SiameseSettings, source: Source | None, known: Preprocessing | None = None
    ) -> Examples:
        """Return pairs of tokenised sentences, labelled 1 where both have the same label.

        So that nothing leaks into validation, a sentence that occurs twice is kept once, and the sentences are split
        before they are paired.
        """
        from harness.data import sentences

        if known and not known.vocabulary:
            raise InputError("The model's vocabulary is unknown. Put the port.json of its port beside it.")
        normalised = known.normalised_text if known else True
        findings = Findings()
        if source:
            read = sentences.read_sentences(source, normalised, findings)
        else:
            read = synthetic.reviews(settings.sequences, settings.seed)
        by_words = {tuple(sentences.words(text)): (text, label) for text, label in zip(*read, strict=True)}
        texts = [text for text, _ in by_words.values()]
        labels = np.array([label for _, label in by_words.values()])
        classes = _checked_classes(labels)

        generator = np.random.default_rng([settings.seed, 4])
        held_out, trained = np.split(generator.permutation(len(texts)), [round(settings.validation * len(texts))])
        if known:
            vocabulary = known.vocabulary
        else:
            vocabulary = sentences.fit_vocabulary([texts[at] for at in trained], settings.vocabulary)
        tokens = sentences.tokenise(texts, vocabulary, settings.window)

        train_pairs = trained[sentences.draw_pairs(labels[trained], settings.pairs, generator)]
        validation_pairs = held_out[sentences.draw_pairs(labels[held_out], settings.pairs, generator)]
        pairs = np.concatenate([train_pairs, validation_pairs])
        # Each pair is stored as a series of `window` rows, with a channel for each of its texts.
        store = equal_series(np.ascontiguousarray(tokens[pairs].transpose(0, 2, 1)), ["first", "second"])
        same = (labels[pairs[:, 0]] == labels[pairs[:, 1]]).astype(np.float32)
        train = _pair_windows(store, same, slice(len(train_pairs)), settings.window)
        validation = _pair_windows(store, same, slice(len(train_pairs), None), settings.window)

        cut = sum(len(words) > settings.window for words in by_words)
        description = store.describe() | {
            "source": source.given_paths() if source else "synthetic",
            "train_examples": len(train),
            "validation_examples": len(validation),
            "notes": [
                *findings.notes,
                f"Pairs of {len(texts):,} distinct sentences with {len(classes):,} labels; {len(vocabulary):,} words "
                f"are known; {cut:,} sentences were cut to {settings.window} tokens.",
            ],
        }
        preprocessing = Preprocessing(store.columns, vocabulary=vocabulary, classes=classes, normalised_text=normalised)
        return Examples(train, validation, preprocessing, description)

    def step_values(self, settings: SiameseSettings) -> int:
        features = sum(3 * filters * (settings.window >> depth) for depth, filters in enumerate(settings.filters))
        return 2 * settings.batch_size * (settings.window * settings.embedding + features)

    def synthetic_values(self, settings: SiameseSettings) -> int:
        return 4 * settings.sequences * settings.pairs * settings.window

    def shapes(self, settings: SiameseSettings) -> dict[str, tuple[int, ...]]:
        shapes: dict[str, tuple[int, ...]] = {"embedding.embeddings": (settings.vocabulary, settings.embedding)}
        width = settings.embedding
        for number, (filters, kernel) in enumerate(zip(settings.filters, settings.kernels, strict=True)):
            shapes |= {
                f"convolutions_{number}.kernel": (kernel, width, filters),
                f"convolutions_{number}.bias": (filters,),
            }
            width = filters
        width *= settings.window >> len(settings.filters)
        for number, units in enumerate(settings.dense):
            shapes |= dense_shapes(f"dense_{number}", width, units)
            width = units
        return shapes

    def multiply_adds(self, settings: SiameseSettings) -> int:
        shapes = self.shapes(settings)
        uses = {f"convolutions_{depth}.kernel": settings.window >> depth for depth in range(len(settings.filters))}
        return 2 * sum(uses.get(name, 1) * math.prod(shape) for name, shape in shapes.items() if "kernel" in name)

    def initial_weights(self, settings: SiameseSettings, sample: Batch) -> Tensors:
        """Return weights at He's scale, with biases of zero.

        At torch's default scale, seven ReLU layers leave nothing of the text.
        """
        factors = {"kernel": 6**0.5, "bias": 0.0, "embeddings": 0.05}
        weights = super().initial_weights(settings, sample)
        return {name: value * factors[name.rpartition(".")[2]] for name, value in weights.items()}

    def smaller(self, settings: SiameseSettings) -> SiameseSettings:
        """Return the settings with half the batch. The first dense layer fixes the texts' length."""
        return dataclasses.replace(settings, batch_size=max(1, settings.batch_size // 2))

    def trivial_loss(self, settings: SiameseSettings, examples: Examples) -> float:
        """Return the validation loss of giving every pair the same energy, at its best value."""
        assert examples.validation.labels is not None
        same = float(examples.validation.labels.mean())
        return min(same, 1 - same) * MARGIN

    def input_spec(self, settings: SiameseSettings) -> InputSpec:
        return InputSpec(settings.window, 2, "int32")

    def fresh_input(self, settings: SiameseSettings, count: int, generator: np.random.Generator) -> np.ndarray:
        """Return random pairs that resemble real ones: low token numbers are frequent, and texts end in padding."""
        tokens = (settings.vocabulary ** generator.random((count, settings.window, 2))).astype(np.int32)
        last_word = generator.integers(settings.window, size=(count, 1, 2))
        return np.where(np.arange(settings.window)[:, None] <= last_word, tokens, 0)

    def quality(self, settings: SiameseSettings, outputs: np.ndarray, batch: Batch) -> tuple[str, float]:
        return "accuracy at half the margin", float(np.mean((outputs < MARGIN / 2) == batch["y"]))


def _checked_classes(labels: np.ndarray) -> list[str]:
    """Return the different labels. Raise unless pairs with the same label and with different ones can be drawn."""
    classes = sorted(set(labels.tolist()))
    if not 2 <= len(classes) < len(labels):
        raise InputError(
            f"The {len(labels):,} sentences have {len(classes):,} label(s). Pairs need at least two labels, "
            "and sentences that share one. Name the texts and the labels with --columns."
        )
    return classes


def _pair_windows(store: SeriesStore, same: np.ndarray, chosen: slice, tokens: int) -> Windows:
    """Return one labelled window for each of the chosen pairs."""
    return Windows(store.values, store.offsets[:-1][chosen], store.lengths[chosen], tokens, tokens, same[chosen])


WORKLOAD = Siamese()
