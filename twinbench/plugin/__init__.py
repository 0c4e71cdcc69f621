"""What a workload in another package is written with, and the Keras forms of `port --ops`. `examples/` has both."""

from harness.data.windows import Batch
from harness.model.keras_forms import keras_module, keras_op
from harness.workloads.contract import Twin
from harness.workloads.description import InputSpec, ModelWorkload, dense_shapes
from harness.workloads.series import Autoencoder
from harness.workloads.settings import TrainingSettings, channels_setting, setting

__all__ = [
    "Autoencoder",
    "Batch",
    "InputSpec",
    "ModelWorkload",
    "TrainingSettings",
    "Twin",
    "channels_setting",
    "dense_shapes",
    "keras_module",
    "keras_op",
    "setting",
]
