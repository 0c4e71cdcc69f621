"""The LSTM or GRU autoencoder in torch."""

from torch import Tensor, nn

from harness.workloads.builtin.lstm_ae.description import LstmAeSettings
from harness.workloads.contract import Twin
from models_torch.twins.losses import squared_error


def twin(settings: LstmAeSettings, mode: str) -> Twin:
    """Return the workload's model and loss, for an arm in this mode."""
    return Twin(LstmAutoencoder(settings.channels, settings.units, settings.cell), squared_error)


class LstmAutoencoder(nn.Module):
    """A recurrent autoencoder.

    The model maps (batch, time, channels) to its reconstruction. It encodes the window to one state, and decodes the
    last row first; the output is in the input's order.

    Args:
        channels: The number of values in a row.
        units: The width of the encoder and of the decoder.
        cell: "lstm" or "gru".
    """

    def __init__(self, channels: int = 8, units: int = 64, cell: str = "lstm") -> None:
        super().__init__()
        recurrent = {"lstm": nn.LSTM, "gru": nn.GRU}[cell]
        self.encoder = recurrent(channels, units, batch_first=True)
        self.decoder = recurrent(units, units, batch_first=True)
        self.head = nn.Linear(units, channels)
        for name, parameter in self.named_parameters():
            # An LSTM only ever adds its two biases, so training both would move their sum twice as far as Keras's one.
            if cell == "lstm" and "bias_hh" in name:
                nn.init.zeros_(parameter).requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        encoded, _ = self.encoder(x)
        code = encoded[:, -1:]
        decoded, _ = self.decoder(code.expand(-1, x.shape[1], -1))
        return self.head(decoded).flip(1)
