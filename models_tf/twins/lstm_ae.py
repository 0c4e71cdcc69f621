"""The LSTM autoencoder twin, from stock layers."""

import keras
from keras import layers, ops

from harness.workloads.builtin.lstm_ae.description import LstmAeSettings
from harness.workloads.contract import Twin
from models_tf.twins.losses import squared_error


def twin(settings: LstmAeSettings, mode: str) -> Twin:
    # XLA cannot compile cuDNN's kernel.
    model = lstm_autoencoder(
        settings.channels, settings.units, settings.cell, use_cudnn=False if mode == "xla" else "auto"
    )
    return Twin(model, squared_error)


def lstm_autoencoder(
    channels: int = 8, units: int = 64, cell: str = "lstm", use_cudnn: bool | str = "auto"
) -> keras.Model:
    """Maps (batch, time, channels) to its reconstruction, which is decoded last row first."""
    recurrent = {"lstm": layers.LSTM, "gru": layers.GRU}[cell]
    x = keras.Input((None, channels))
    code = recurrent(units, use_cudnn=use_cudnn, name="encoder")(x)
    # RepeatVector would fix the length.
    repeated = ops.expand_dims(code, 1) + ops.zeros_like(x[:, :, :1])
    decoded = recurrent(units, return_sequences=True, use_cudnn=use_cudnn, name="decoder")(repeated)
    return keras.Model(x, ops.flip(layers.Dense(channels, name="head")(decoded), 1), name="lstm_autoencoder")
