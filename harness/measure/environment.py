"""Describing the machine and the software that a figure was measured on."""

import dataclasses
import datetime
import os
from collections.abc import Mapping
from typing import cast

from harness.machine import describe_machine
from harness.results.descriptions import Environment
from harness.version import __version__
from harness.workloads.contract import FrameworkInfo

_TUNING_PREFIXES = ("XLA_FLAGS", "TF_XLA_", "TF_ENABLE_", "TORCHINDUCTOR_", "TORCHDYNAMO_", "KMP_", "GOMP_", "ONEDNN_")


def describe_environment(frameworks: Mapping[str, FrameworkInfo]) -> Environment:
    environment = {
        "twinbench": __version__,
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        **describe_machine(),
        "frameworks": {name: dataclasses.asdict(info) for name, info in frameworks.items()},
        "variables": {name: value for name, value in os.environ.items() if name.startswith(_TUNING_PREFIXES)},
    }
    return cast(Environment, environment)
