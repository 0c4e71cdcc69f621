"""Keras files: a twin inside stock layers that scale, so that it takes and gives raw data."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np

from harness.data.scaling import Scaling
from harness.errors import InputError
from harness.model.architecture import not_ours
from harness.model.checkpoint import Checkpoint
from harness.porting.contract import Exporter, Imported, Opened
from harness.porting.targets import LAYER_FILE
from harness.workers.task_loop import first_line
from harness.workloads.contract import LayerInputs
from models_tf import layer_map
from models_tf.convert.export import KerasExporter


def exporter(model: Checkpoint) -> Exporter:
    return KerasExporter(model)


def read_file(path: Path) -> Imported:
    model = _load(path)
    layers = {layer.name: layer for layer in model.layers}
    scaling = None
    if "restore" in layers:
        scaling = Scaling(*(np.ravel(getattr(layers["restore"], name)).tolist() for name in ("offset", "scale")))
    if "--" not in model.name:
        raise not_ours(path)
    return Imported(model.name, layer_map.read(layer_map.slots(model)), scaling)


def open_file(path: Path, alone: bool) -> Opened:
    if alone:
        use_only_the_layers_beside(path)
    model = _load(path)
    return lambda x: {"output": model.predict_on_batch(x)}


def traced_file(path: Path, x: np.ndarray) -> LayerInputs:
    model = _load(path)
    return [*layer_map.layer_inputs(model, x), ("output", np.asarray(model(x)))]


def _load(path: Path) -> Any:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # Keras raises many kinds
        raise InputError(
            f"{path} is damaged, or needs layers that twinbench does not have ({first_line(error)[:120]}). "
            "Save it again with model.save, its layers unchanged."
        ) from error


def use_only_the_layers_beside(path: Path) -> None:
    keras.saving.get_custom_objects().clear()
    sys.modules.update(dict.fromkeys((name for name in list(sys.modules) if name.startswith("models_tf")), None))  # type: ignore[arg-type]
    if path.with_name(LAYER_FILE).exists():
        spec = importlib.util.spec_from_file_location("model", path.with_name(LAYER_FILE))
        assert spec is not None and spec.loader is not None
        sys.modules["model"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["model"])
