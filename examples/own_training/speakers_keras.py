"""Tell the speaker of utterances that differ in length: python speakers_keras.py JapaneseVowels_TRAIN.ts"""

import sys

import keras
import numpy as np

import twinbench
from models_tf import as_dataset


def classifier(channels: int, classes: int) -> keras.Model:
    values, mask = keras.Input((None, channels)), keras.Input((None,), dtype="bool")
    # The padding comes last, so it does not reach the frames that count.
    frames = keras.layers.GRU(32, return_sequences=True)(values)
    mean = keras.layers.GlobalAveragePooling1D()(frames, mask=mask)
    return keras.Model((values, mask), keras.layers.Dense(classes)(mean))


def main(path: str, epochs: int = 15) -> tuple[float, float]:
    """Return the accuracy on held-out series, and that of always naming the commonest speaker."""
    keras.utils.set_random_seed(0)
    train, validation = twinbench.make_examples(path, labels=True)
    dataset = as_dataset(train, batch_size=16, bucket=True)

    model = classifier(len(train.columns), len(train.classes))
    model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(dataset, epochs=epochs, shuffle=False, verbose=2)  # the dataset shuffles itself

    predicted = validation.invert(model.predict(as_dataset(validation), verbose=0))
    truth = validation.invert(validation.labels)
    commonest = train.classes[np.bincount(train.labels).argmax()]
    return float(np.mean(predicted == truth)), float(np.mean(truth == commonest))


if __name__ == "__main__":
    print("Accuracy: {:.1%}. Always the commonest speaker: {:.1%}.".format(*main(sys.argv[1])))
