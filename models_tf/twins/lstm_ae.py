"""The LSTM or GRU autoencoder in Keras, from stock layers."""

import keras
from keras import layers, ops

from harness.workloads.builtin.lstm_ae.description import LstmAeSettings
from harness.workloads.contract import Twin
from models_tf.twins.losses import squared_error


def twin(settings: LstmAeSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    use_cudnn: bool | str = False if mode == "xla" else "auto"  # XLA cannot compile cuDNN's kernel
    return Twin(lstm_autoencoder(settings.channels, settings.units, settings.cell, use_cudnn), squared_error)


def lstm_autoencoder(
    channels: int = 8, units: int = 64, cell: str = "lstm", use_cudnn: bool | str = "auto"
) -> keras.Model:
    """Return a new recurrent autoencoder.

    The model maps (batch, time, channels) to its reconstruction. It encodes the window to one state, and decodes the
    last row first; the output is in the input's order.

    Args:
        channels: The number of values in a row.
        units: The width of the encoder and of the decoder.
        cell: "lstm" or "gru".
        use_cudnn: Passed on to the recurrent layers. It must be False under XLA.
    """
    recurrent = {"lstm": layers.LSTM, "gru": layers.GRU}[cell]
    x = keras.Input((None, channels))
    code = recurrent(units, use_cudnn=use_cudnn, name="encoder")(x)
    # The code is repeated by broadcasting, since RepeatVector would fix the length.
    repeated = ops.expand_dims(code, 1) + ops.zeros_like(x[:, :, :1])
    decoded = recurrent(units, return_sequences=True, use_cudnn=use_cudnn, name="decoder")(repeated)
    last_row_first = layers.Dense(channels, name="head")(decoded)
    return keras.Model(x, ops.flip(last_row_first, 1), name="lstm_autoencoder")
