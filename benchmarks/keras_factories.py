"""Factories for `keras.applications`, and for models of Keras's public examples, whose code runs unedited.

An example is a script that also fetches data and trains. Only the statements that its model depends on are run, and
what it would take from the data is given here. The weights are random. `public_models.py` says where each is from.
"""

import ast
import os
from pathlib import Path
from typing import Any

import keras
import numpy as np

Made = tuple[keras.Model, Any]


def _names(statement: ast.AST, context: type) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    return _names(statement, ast.Store) if isinstance(statement, ast.Assign | ast.For) else set()


def _read(statement: ast.stmt) -> set[str]:
    """Return the script's names that a statement reads. Those that a function sets itself are its own."""
    names = _names(statement, ast.Load)
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        names -= _names(statement, ast.Store)
        for function in (node for node in ast.walk(statement) if isinstance(node, ast.arguments)):
            defaults = {name for default in function.defaults for name in _names(default, ast.Load)}
            names -= {argument.arg for argument in function.args} - defaults
    return names


def _from_example(script: str, wanted: str, occurrence: int = 0, **given: Any) -> Any:
    """Return what the script calls `wanted`, after it has set that name for the first time, or for a later one."""
    path = Path(os.environ["PUBLIC_MODELS"], "keras/examples/keras_io", f"{script}.py")
    statements = ast.parse(path.read_text()).body
    end = [at for at, statement in enumerate(statements) if wanted in _defined(statement)][occurrence]
    needed, kept = {wanted}, []
    for statement in reversed(statements[: end + 1]):
        if (_defined(statement) & needed) - given.keys():
            kept.append(statement)
            needed |= _read(statement)
    scope = {"__name__": path.stem, **given}
    exec(compile(ast.Module(kept[::-1], []), path, "exec"), scope)
    return scope[wanted]


def _noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _pixels(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0, 255, shape).astype(np.float32)


def _tokens(count: int, *shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, count, shape, np.int32)


def _with_statistics(model: keras.Model, x: np.ndarray) -> Made:
    """Let the batch norms see some inputs, as in training. Without that, a deep random network's signal dies out."""
    norms = [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0
    model(x, training=True)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    return model, (x[:1],)


def mobilenet_v3_small() -> Made:
    return _with_statistics(keras.applications.MobileNetV3Small((224, 224, 3), weights=None), _pixels(4, 224, 224, 3))


def efficientnet_b0() -> Made:
    return _with_statistics(keras.applications.EfficientNetB0(weights=None), _pixels(4, 224, 224, 3))


def resnet50() -> Made:
    return _with_statistics(keras.applications.ResNet50(weights=None), _pixels(4, 224, 224, 3))


def series_transformer() -> Made:
    script = "timeseries/timeseries_classification_transformer"
    return _from_example(script, "model", x_train=_noise(1, 500, 1), n_classes=2), (_noise(2, 500, 1),)


def series_autoencoder() -> Made:
    model = _from_example("timeseries/timeseries_anomaly_detection", "model", x_train=_noise(1, 288, 1))
    return model, (_noise(2, 288, 1),)


def traffic_forecaster() -> Made:
    roads = (np.random.default_rng(0).random((26, 26)) < 0.2) | np.eye(26, dtype=bool)
    model = _from_example("tensorflow/timeseries/timeseries_traffic_forecasting", "model", adjacency_matrix=roads)
    return model, (_noise(2, 12, 26, 1),)


def lstm_seq2seq() -> Made:
    """--dynamic batch,time"""
    model = _from_example("nlp/lstm_seq2seq", "model", num_encoder_tokens=70, num_decoder_tokens=90)
    return model, (_noise(2, 16, 70), _noise(2, 20, 90))


def speech_transformer() -> Made:
    """--dynamic batch,time"""
    model = _from_example("tensorflow/audio/transformer_asr", "model", max_target_len=200)
    return model, (_noise(2, 160, 129), _tokens(34, 2, 30))


def recommender() -> Made:
    model = _from_example("structured_data/collaborative_filtering_movielens", "model", num_users=600, num_movies=900)
    return model, (_tokens(600, 4, 2),)


def vision_transformer() -> Made:
    script = "vision/image_classification_with_vision_transformer"
    return _from_example(script, "create_vit_classifier")(), (_pixels(1, 32, 32, 3),)


def compact_transformer() -> Made:
    return _from_example("vision/cct", "create_cct_model")(), (_pixels(2, 32, 32, 3),)


def mobilevit() -> Made:
    model = _from_example("tensorflow/vision/mobilevit", "create_mobilevit")()
    return _with_statistics(model, _pixels(2, 256, 256, 3))


def involution() -> Made:
    return _from_example("tensorflow/vision/involution", "inv_model"), (_pixels(2, 32, 32, 3) / 255,)


def pet_segmenter() -> Made:
    model = _from_example("vision/oxford_pets_image_segmentation", "get_model")((160, 160), 3)
    return _with_statistics(model, _pixels(2, 160, 160, 3))


def pointnet() -> Made:
    model = _from_example("vision/pointnet_segmentation", "get_shape_segmentation_model")(256, 5)
    return _with_statistics(model, _noise(4, 256, 3))


def frame_predictor() -> Made:
    model = _from_example("vision/conv_lstm", "model", x_train=_noise(1, 5, 16, 16, 1))
    return model, (_noise(1, 5, 16, 16, 1),)
