"""Forecast six hours of benzene from the last two days: python forecaster_keras.py AirQualityUCI.csv"""

import sys

import keras
import numpy as np

import twinbench
from models_tf import as_dataset

COLUMNS = ["C6H6(GT)", "PT08.S1(CO)", "T", "RH"]


def main(path: str, epochs: int = 10) -> tuple[float, float]:
    """Return the mean absolute error on held-out rows, and that of repeating the last value."""
    keras.utils.set_random_seed(0)
    reading = twinbench.Source(path, columns=",".join(COLUMNS), na=["-200"], missing="split")
    train, validation = twinbench.make_examples(reading, window=48, targets="C6H6(GT)", horizon=6)
    dataset = as_dataset(train, batch_size=64)

    model = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(64, "relu"), keras.layers.Dense(6)])
    model.compile("adam", "mae")
    model.fit(dataset, epochs=epochs, shuffle=False, verbose=2)  # the dataset shuffles itself

    predicted = validation.invert(model.predict(as_dataset(validation, 256), verbose=0))
    past, future = validation.take()
    truth, last_value = validation.invert(future), validation.invert(past[:, -1:, 0])
    return float(np.abs(predicted - truth).mean()), float(np.abs(last_value - truth).mean())


if __name__ == "__main__":
    print("Mean absolute error: {:.2f}. Repeating the last value: {:.2f}.".format(*main(sys.argv[1])))
