"""The LSTM autoencoder twin."""

from torch import Tensor, nn

from harness.workloads.builtin.lstm_ae.description import LstmAeSettings
from harness.workloads.contract import Twin
from models_torch.twins.losses import squared_error


def twin(settings: LstmAeSettings, mode: str) -> Twin:
    return Twin(LstmAutoencoder(settings.channels, settings.units, settings.cell), squared_error)


class LstmAutoencoder(nn.Module):
    """Maps (batch, time, channels) to its reconstruction, which is decoded last row first."""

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
        code = self.encoder(x)[0][:, -1:]
        decoded = self.decoder(code.expand(-1, x.shape[1], -1))[0]
        return self.head(decoded).flip(1)
