"""The NumPy reference for the LSTM or GRU autoencoder."""

import autograd.numpy as np

from harness.data.windows import Batch
from harness.workloads.builtin.lstm_ae.description import LstmAeSettings
from harness.workloads.reference_layers import Array, Layers, differentiated, sigmoid


@differentiated
def run(settings: LstmAeSettings, layers: Layers, batch: Batch) -> tuple[Array, Array]:
    """Return the mean squared error and the reconstruction."""
    x = batch["x"]
    code = _states(settings, layers, "encoder", list(x.swapaxes(0, 1)))[-1]
    decoded = _states(settings, layers, "decoder", [code] * x.shape[1])
    outputs = layers.dense("head", np.stack(decoded, 1))[:, ::-1]
    return np.mean((outputs - x) ** 2), outputs


def _states(settings: LstmAeSettings, layers: Layers, layer: str, frames: list[Array]) -> list[Array]:
    """Run one recurrent layer over the frames, and return its hidden state after each. Gates are in Keras's order."""
    weight = layers.enter(layer, np.stack(frames, 1) if layers.trace else None)
    hidden = memory = np.zeros((len(frames[0]), settings.units), frames[0].dtype)
    states = []
    for frame in frames:
        from_input = np.dot(frame, weight("kernel")) + weight("bias")
        from_hidden = np.dot(hidden, weight("recurrent_kernel"))
        if settings.cell == "lstm":
            input_gate, forget_gate, candidate, output_gate = np.split(from_input + from_hidden, 4, 1)
            memory = sigmoid(forget_gate) * memory + sigmoid(input_gate) * np.tanh(candidate)
            hidden = sigmoid(output_gate) * np.tanh(memory)
        else:
            x_update, x_reset, x_candidate = np.split(from_input, 3, 1)
            h_update, h_reset, h_candidate = np.split(from_hidden + weight("recurrent_bias"), 3, 1)
            update = sigmoid(x_update + h_update)
            reset = sigmoid(x_reset + h_reset)
            hidden = update * hidden + (1 - update) * np.tanh(x_candidate + reset * h_candidate)
        states.append(hidden)
    return states
