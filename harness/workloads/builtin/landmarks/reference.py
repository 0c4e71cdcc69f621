"""The sign recogniser, with both of its losses."""

import autograd.numpy as np
from autograd.tracer import getval

from harness.data.windows import Batch
from harness.workloads.builtin.landmarks.description import NO_LABEL, NORM_EPSILON, NORM_MOMENTUM, LandmarksSettings
from harness.workloads.reference_layers import Array, Layers, differentiated, log_softmax, project, shifted, sigmoid

_IMPOSSIBLE = -1e30


@differentiated
def run(settings: LandmarksSettings, layers: Layers, batch: Batch) -> tuple[Array, Array]:
    features, present = _normalised(batch["x"])
    h = layers.dense("stem", features)
    for block in (f"blocks_{number}" for number in range(settings.blocks)):
        wide = _swish(layers.dense(f"{block}_expand", h))
        taps = shifted(wide, settings.kernel - 1, 0)
        kernel = layers.enter(f"{block}_depthwise", None if not layers.trace else _padded(wide, settings.kernel - 1))(
            "kernel"
        )
        wide = _batch_norm(layers, f"{block}_norm", sum(tap * kernel[at] for at, tap in enumerate(taps)))
        h = h + layers.dense(f"{block}_project", _swish(wide))
    h = h + _attention(layers, _layer_norm(layers, "attention_norm", h), present, settings.heads)
    h = h + layers.dense("mixer_project", _swish(layers.dense("mixer_expand", _layer_norm(layers, "mixer_norm", h))))
    if settings.loss == "ctc":
        logits = layers.dense("head", h)
        return _ctc(log_softmax(logits), batch["y"]), logits
    share = (present / present.sum(1, keepdims=True)).astype(features.dtype)
    logits = layers.dense("head", np.sum(h * share[..., None], 1))
    return -np.mean(log_softmax(logits)[np.arange(len(logits)), batch["y"]]), logits


def _padded(x: Array, before: int) -> Array:
    return np.pad(getval(x), [(0, 0), (before, 0), (0, 0)], "constant")


def _swish(x: Array) -> Array:
    return x * sigmoid(x)


def _normalised(x: Array) -> tuple[Array, Array]:
    """Each axis standardised over a clip's detected points, and the frames that have any (all, if none has)."""
    points = x.reshape(len(x), -1, 3)
    seen = ~np.isnan(points)
    count = np.maximum(seen.sum(1, keepdims=True), 1).astype(x.dtype)
    centred = np.where(seen, points - np.where(seen, points, 0).sum(1, keepdims=True) / count, 0)
    features = centred / np.sqrt((centred**2).sum(1, keepdims=True) / count + NORM_EPSILON)
    present = seen.reshape(x.shape).any(-1)
    return features.reshape(x.shape), present | ~present.any(1, keepdims=True)


def _moments(x: Array, axes: int | tuple[int, ...]) -> tuple[Array, Array]:
    mean = np.mean(x, axis=axes, keepdims=True)
    return mean, np.mean((x - mean) ** 2, axis=axes, keepdims=True)


def _layer_norm(layers: Layers, layer: str, x: Array) -> Array:
    weight, (mean, variance) = layers.enter(layer, x), _moments(x, -1)
    return (x - mean) / np.sqrt(variance + NORM_EPSILON) * weight("gamma") + weight("beta")


def _batch_norm(layers: Layers, layer: str, x: Array) -> Array:
    weight = layers.enter(layer, x)
    mean, variance = _moments(x, (0, 1)) if layers.training else (weight("moving_mean"), weight("moving_variance"))
    if layers.training:
        count = x.shape[0] * x.shape[1]
        for role, value in (("moving_mean", getval(mean)), ("moving_variance", getval(variance) * count / (count - 1))):
            layers.record.statistics[f"{layer}.{role}"] = (
                NORM_MOMENTUM * weight(role) + (1 - NORM_MOMENTUM) * value.ravel()
            )
    return (x - mean) / np.sqrt(variance + NORM_EPSILON) * weight("gamma") + weight("beta")


def _attention(layers: Layers, x: Array, present: Array, heads: int) -> Array:
    weight = layers.enter("attention", x)

    def by_head(part: str) -> Array:
        projected = project(x, weight(f"{part}_kernel")) + weight(f"{part}_bias")
        return np.swapaxes(np.reshape(projected, (*x.shape[:2], heads, -1)), 1, 2)

    scores = by_head("query") @ np.swapaxes(by_head("key"), 2, 3) / (x.shape[2] // heads) ** 0.5
    shares = np.exp(log_softmax(scores + np.where(present, 0, _IMPOSSIBLE).astype(x.dtype)[:, None, None]))
    mixed = np.reshape(np.swapaxes(shares @ by_head("value"), 1, 2), x.shape)
    return project(mixed, weight("output_kernel")) + weight("output_bias")


def _ctc(log_chances: Array, labels: Array) -> Array:
    """The mean negative log likelihood, over paths through each clip's labels with a blank around each."""
    clips, frames, blank = len(labels), log_chances.shape[1], log_chances.shape[2] - 1
    path = np.full((clips, 2 * labels.shape[1] + 1), blank)
    path[:, 1::2] = np.where(labels == NO_LABEL, blank, labels)
    emitted = log_chances @ np.eye(blank + 1, dtype=log_chances.dtype)[path].swapaxes(1, 2)
    never = np.full(path.shape, _IMPOSSIBLE, log_chances.dtype)
    skip_cost = np.where((path != blank) & (path != np.roll(path, 2, 1)), 0, never)

    def moved(alpha: Array, places: int) -> Array:
        return np.concatenate([never[:, :places], alpha[:, :-places]], 1)

    alpha = emitted[:, 0] + np.where(np.arange(path.shape[1]) < 2, 0, never)
    for frame in range(1, frames):
        alpha = np.logaddexp(np.logaddexp(alpha, moved(alpha, 1)), moved(alpha, 2) + skip_cost) + emitted[:, frame]
    rows, end = np.arange(clips), 2 * (labels != NO_LABEL).sum(1)
    return -np.mean(np.logaddexp(alpha[rows, end], alpha[rows, end - 1]))
