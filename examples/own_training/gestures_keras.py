"""Tell gestures from Myo armband recordings, whose last column labels each row: python gestures_keras.py FOLDER"""

import sys

import keras
import numpy as np

import twinbench
from models_tf import AugmentationLayer, as_dataset


def classifier(columns: list[str], classes: int) -> keras.Model:
    return keras.Sequential(
        [
            AugmentationLayer(twinbench.Augmentation(["scale", "noise"], columns)),
            keras.layers.Conv1D(32, 3, activation="relu"),
            keras.layers.Conv1D(32, 3, activation="relu"),
            keras.layers.GlobalAveragePooling1D(),
            keras.layers.Dense(classes),
        ]
    )


def main(path: str, epochs: int = 6) -> tuple[float, float]:
    """Return the accuracy on held-out rows, and that of always naming the commonest gesture."""
    keras.utils.set_random_seed(0)
    train, validation = twinbench.make_examples(path, window=40, stride=5, labels="8")
    dataset = as_dataset(train, batch_size=64)

    model = classifier(train.columns, len(train.classes))
    model.compile(keras.optimizers.Adam(0.005), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    model.fit(dataset, epochs=epochs, shuffle=False, verbose=2)  # the dataset shuffles itself

    predicted = validation.invert(model.predict(as_dataset(validation, 256), verbose=0))
    truth = validation.invert(validation.labels)
    commonest = train.classes[np.bincount(train.labels).argmax()]
    return float(np.mean(predicted == truth)), float(np.mean(truth == commonest))


if __name__ == "__main__":
    print("Accuracy: {:.1%}. Always the commonest gesture: {:.1%}.".format(*main(sys.argv[1])))
