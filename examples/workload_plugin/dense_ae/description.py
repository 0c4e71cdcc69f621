"""What twinbench must know about the workload. This module imports no framework."""

from dataclasses import dataclass

from twinbench.plugin import Autoencoder, TrainingSettings, channels_setting, dense_shapes, setting


@dataclass(frozen=True)
class DenseAeSettings(TrainingSettings):
    """Users change these with --set."""

    channels: int = channels_setting()
    latent: int = setting(3, "values in a frame's code")


class DenseAe(Autoencoder):
    """The base class brings the data: windows of the user's series, or of synthetic ones."""

    name = "dense-ae"
    summary = "dense autoencoder on each frame"
    defaults = DenseAeSettings()
    twin_module = "dense_ae.{framework}_twin"

    def shapes(self, settings: DenseAeSettings) -> dict[str, tuple[int, ...]]:
        """Name every weight. The twins and the reference must call their layers by these names."""
        encoder = dense_shapes("encoder", settings.channels, settings.latent)
        decoder = dense_shapes("decoder", settings.latent, settings.channels)
        return encoder | decoder

    def step_values(self, settings: DenseAeSettings) -> int:
        return settings.batch_size * settings.window * (2 * settings.channels + settings.latent)


WORKLOAD = DenseAe()
