"""What a workload in another package is written with. `examples/workload_plugin` has one."""

from harness.data.windows import Batch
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
    "setting",
]
