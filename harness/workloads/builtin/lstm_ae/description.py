"""The `lstm-ae` workload: a recurrent autoencoder on sliding windows.

It encodes a window to one state, repeats that state for each row, and decodes the last row first.
"""

from dataclasses import dataclass

from harness.workloads.description import dense_shapes
from harness.workloads.series import Autoencoder
from harness.workloads.settings import TrainingSettings, channels_setting, setting

_GATES = {"lstm": 4, "gru": 3}
_WINDOWS_PER_SYNTHETIC_SERIES = 100


@dataclass(frozen=True)
class LstmAeSettings(TrainingSettings):
    window: int = 14
    stride: int | None = 1
    batch_size: int = 32
    sequences: int = 128
    channels: int = channels_setting()
    units: int = setting(64, "width of the encoder and the decoder")
    cell: str = setting("lstm", "the recurrent cell", choices=tuple(_GATES))


class LstmAe(Autoencoder):
    name = "lstm-ae"
    summary = "LSTM or GRU autoencoder on sliding windows"
    defaults = LstmAeSettings()
    why_no_stream = "its decoder starts from the last state of its encoder, which has seen later frames"
    adjustments = ("torch's LSTM has two biases where Keras's has one, so its second is held at zero.",)

    def synthetic_lengths(self, settings: LstmAeSettings) -> tuple[int, int]:
        return settings.sequences, settings.window + _WINDOWS_PER_SYNTHETIC_SERIES - 1

    def step_values(self, settings: LstmAeSettings) -> int:
        return settings.batch_size * settings.window * (settings.channels + 4 * _GATES[settings.cell] * settings.units)

    def shapes(self, settings: LstmAeSettings) -> dict[str, tuple[int, ...]]:
        units = settings.units
        gates = _GATES[settings.cell] * units
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, inputs in (("encoder", settings.channels), ("decoder", units)):
            shapes |= {
                f"{layer}.kernel": (inputs, gates),
                f"{layer}.recurrent_kernel": (units, gates),
                f"{layer}.bias": (gates,),
            }
            if settings.cell == "gru":  # its reset gate scales the second bias, so the two cannot be summed
                shapes[f"{layer}.recurrent_bias"] = (gates,)
        return shapes | dense_shapes("head", units, settings.channels)


WORKLOAD = LstmAe()
