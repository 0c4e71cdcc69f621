"""The NumPy reference for the sign recogniser, with both of its losses."""

import autograd.numpy as np
from autograd.tracer import getval

from harness.data.windows import Batch
from harness.workloads.builtin.landmarks.description import NO_LABEL, NORM_EPSILON, NORM_MOMENTUM, LandmarksSettings
from harness.workloads.reference_layers import Array, Layers, differentiated, log_softmax, project, shifted, sigmoid

# Stands for the logarithm of 0. Minus infinity would make the gradients NaN.
_LOG_ZERO = -1e30


@differentiated
def run(settings: LandmarksSettings, layers: Layers, batch: Batch) -> tuple[Array, Array]:
    """Return the loss and the logits."""
    features, present = _normalised(batch["x"])
    h = layers.dense("stem", features)
    for number in range(settings.blocks):
        block = f"blocks_{number}"
        wide = _swish(layers.dense(f"{block}_expand", h))
        wide = _causal_depthwise(layers, f"{block}_depthwise", wide, settings.kernel)
        wide = _batch_norm(layers, f"{block}_norm", wide)
        h = h + layers.dense(f"{block}_project", _swish(wide))
    h = h + _attention(layers, _layer_norm(layers, "attention_norm", h), present, settings.heads)
    wide = _swish(layers.dense("mixer_expand", _layer_norm(layers, "mixer_norm", h)))
    h = h + layers.dense("mixer_project", wide)
    if settings.loss == "ctc":
        logits = layers.dense("head", h)
        return _ctc(log_softmax(logits), batch["y"]), logits
    share = (present / present.sum(1, keepdims=True)).astype(features.dtype)
    logits = layers.dense("head", np.sum(h * share[..., None], 1))
    return -np.mean(log_softmax(logits)[np.arange(len(logits)), batch["y"]]), logits


def _causal_depthwise(layers: Layers, layer: str, x: Array, size: int) -> Array:
    """Return each channel convolved by itself over the last `size` frames."""
    # The twins pad before this layer, so the input that is traced must be padded too.
    padded = np.pad(getval(x), [(0, 0), (size - 1, 0), (0, 0)], "constant") if layers.trace else None
    kernel = layers.enter(layer, padded)("kernel")
    return sum(tap * kernel[at] for at, tap in enumerate(shifted(x, size - 1, 0)))


def _swish(x: Array) -> Array:
    return x * sigmoid(x)


def _normalised(x: Array) -> tuple[Array, Array]:
    """Return the features, and a mask of the frames with a detected point (all frames, if none has one).

    The features are x, y and z, each standardised over the clip's detected points, and 0 where undetected.
    """
    points = x.reshape(len(x), -1, 3)
    seen = ~np.isnan(points)
    count = np.maximum(seen.sum(1, keepdims=True), 1).astype(x.dtype)
    mean = np.where(seen, points, 0).sum(1, keepdims=True) / count
    centred = np.where(seen, points - mean, 0)
    features = centred / np.sqrt((centred**2).sum(1, keepdims=True) / count + NORM_EPSILON)
    present = seen.reshape(x.shape).any(-1)
    return features.reshape(x.shape), present | ~present.any(1, keepdims=True)


def _mean_and_variance(x: Array, axes: int | tuple[int, ...]) -> tuple[Array, Array]:
    mean = np.mean(x, axis=axes, keepdims=True)
    return mean, np.mean((x - mean) ** 2, axis=axes, keepdims=True)


def _layer_norm(layers: Layers, layer: str, x: Array) -> Array:
    weight = layers.enter(layer, x)
    mean, variance = _mean_and_variance(x, -1)
    return (x - mean) / np.sqrt(variance + NORM_EPSILON) * weight("gamma") + weight("beta")


def _batch_norm(layers: Layers, layer: str, x: Array) -> Array:
    """Return `x` normalised. In training, also record the new moving statistics, with an unbiased variance."""
    weight = layers.enter(layer, x)
    if layers.training:
        mean, variance = _mean_and_variance(x, (0, 1))
        count = x.shape[0] * x.shape[1]
        of_batch = {"moving_mean": getval(mean), "moving_variance": getval(variance) * count / (count - 1)}
        for role, value in of_batch.items():
            moved = NORM_MOMENTUM * weight(role) + (1 - NORM_MOMENTUM) * value.ravel()
            layers.record.statistics[f"{layer}.{role}"] = moved
    else:
        mean, variance = weight("moving_mean"), weight("moving_variance")
    return (x - mean) / np.sqrt(variance + NORM_EPSILON) * weight("gamma") + weight("beta")


def _attention(layers: Layers, x: Array, present: Array, heads: int) -> Array:
    """Return multi-head self-attention, in which only the `present` frames are attended to."""
    weight = layers.enter("attention", x)

    def by_head(part: str) -> Array:
        projected = project(x, weight(f"{part}_kernel")) + weight(f"{part}_bias")
        return np.swapaxes(np.reshape(projected, (*x.shape[:2], heads, -1)), 1, 2)

    scores = by_head("query") @ np.swapaxes(by_head("key"), 2, 3) / (x.shape[2] // heads) ** 0.5
    mask = np.where(present, 0, _LOG_ZERO).astype(x.dtype)[:, None, None]
    shares = np.exp(log_softmax(scores + mask))
    mixed = np.reshape(np.swapaxes(shares @ by_head("value"), 1, 2), x.shape)
    return project(mixed, weight("output_kernel")) + weight("output_bias")


def _ctc(log_probabilities: Array, labels: Array) -> Array:
    """Return the CTC loss, as a mean over the clips, by the forward algorithm.

    `path` is each clip's labels with a blank around each. `alpha` is the log probability of having reached each place
    on that path.
    """
    clips, frames, symbols = log_probabilities.shape
    blank = symbols - 1
    path = np.full((clips, 2 * labels.shape[1] + 1), blank)
    path[:, 1::2] = np.where(labels == NO_LABEL, blank, labels)
    emitted = log_probabilities @ np.eye(symbols, dtype=log_probabilities.dtype)[path].swapaxes(1, 2)
    never = np.full(path.shape, _LOG_ZERO, log_probabilities.dtype)
    # A blank may be skipped only between two different labels.
    skip_cost = np.where((path != blank) & (path != np.roll(path, 2, 1)), 0, never)

    def moved(alpha: Array, places: int) -> Array:
        return np.concatenate([never[:, :places], alpha[:, :-places]], 1)

    alpha = emitted[:, 0] + np.where(np.arange(path.shape[1]) < 2, 0, never)
    for frame in range(1, frames):
        alpha = np.logaddexp(np.logaddexp(alpha, moved(alpha, 1)), moved(alpha, 2) + skip_cost) + emitted[:, frame]
    rows = np.arange(clips)
    end = 2 * (labels != NO_LABEL).sum(1)
    return -np.mean(np.logaddexp(alpha[rows, end], alpha[rows, end - 1]))
