"""The LSTM or GRU autoencoder."""

import autograd.numpy as np

from harness.data.windows import Batch
from harness.workloads.builtin.lstm_ae.description import LstmAeSettings
from harness.workloads.reference_layers import Array, Layers, differentiated, sigmoid


@differentiated
def run(settings: LstmAeSettings, layers: Layers, batch: Batch) -> tuple[Array, Array]:
    x = batch["x"]
    code = _states(settings, layers, "encoder", list(x.swapaxes(0, 1)))[-1]
    decoded = _states(settings, layers, "decoder", [code] * x.shape[1])
    outputs = layers.dense("head", np.stack(decoded, 1))[:, ::-1]
    return np.mean((outputs - x) ** 2), outputs


def _states(settings: LstmAeSettings, layers: Layers, layer: str, frames: list[Array]) -> list[Array]:
    weight = layers.enter(layer, np.stack(frames, 1) if layers.trace else None)
    hidden = memory = np.zeros((len(frames[0]), settings.units), frames[0].dtype)
    states = []
    for frame in frames:
        outer, inner = np.dot(frame, weight("kernel")) + weight("bias"), np.dot(hidden, weight("recurrent_kernel"))
        if settings.cell == "lstm":
            admit, forget, candidate, emit = np.split(outer + inner, 4, 1)
            memory = sigmoid(forget) * memory + sigmoid(admit) * np.tanh(candidate)
            hidden = sigmoid(emit) * np.tanh(memory)
        else:
            outer, inner = np.split(outer, 3, 1), np.split(inner + weight("recurrent_bias"), 3, 1)
            update, reset = sigmoid(outer[0] + inner[0]), sigmoid(outer[1] + inner[1])
            hidden = update * hidden + (1 - update) * np.tanh(outer[2] + reset * inner[2])
        states.append(hidden)
    return states
