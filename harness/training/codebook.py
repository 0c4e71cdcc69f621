"""Giving a FRAE its codebook: at the start if it searches, and else once its encoder network has been trained."""

import dataclasses
import math

import numpy as np

from harness.data.recordings import MOST_FRAMES
from harness.errors import InputError
from harness.model.checkpoint import Checkpoint, CodecPlan
from harness.training.baselines import LinearCodec, k_means
from harness.training.codec_figures import measured_baselines
from harness.workloads.builtin.frae.reference import latents
from harness.workloads.contract import State
from harness.workloads.description import Tensors
from harness.workloads.job import WindowJob


def better_baseline(job: WindowJob) -> tuple[LinearCodec, CodecPlan]:
    """Fit both baselines. Return the better one, at which a searching codec starts, and the record of both."""
    settings = job.settings
    _check_size(settings.codebook_size, job)
    baselines, figures = measured_baselines(job, settings.codebook_size)
    better = min(figures, key=lambda name: figures[name]["distortion"])
    # Without its quantiser, such a codec would pass each frame on as it is.
    plan = CodecPlan(codebook_size=settings.codebook_size, after_epoch=0, loss_unquantised=0.0)
    return baselines[better], plan | CodecPlan(baselines=figures, started_from=better)


def weights_of(baseline: LinearCodec, job: WindowJob) -> Tensors:
    """Return weights with which the job's searching codec computes just what the baseline does."""
    settings, codebook = job.settings, baseline.codebook
    # In this unit, one learning rate suits a coarse codebook and the tiny steps of a smooth signal alike.
    scale = np.array([np.sqrt(np.mean(np.square(codebook))) or 1.0], np.float32)
    weights = job.initial_weights()
    layers = settings.search_layers()
    last_layers = [layers.gain, layers.skip, *(layers.decoder[-1:] or [layers.context, layers.code])]
    silent = tuple(f"{layer.name}." for layer in last_layers if layer)
    weights |= {name: np.zeros_like(value) for name, value in weights.items() if name.startswith(silent)}
    return weights | {
        "predictor.kernel": baseline.predictor,
        "quantiser.codebook": codebook / scale,
        "quantiser.scale": scale,
    }


def is_pending(checkpoint: Checkpoint) -> bool:
    """Return whether the run is to get a codebook, and has none yet."""
    return checkpoint.run.codec is not None and not checkpoint.has_codebook


def schedule_codebook(start: Checkpoint, job: WindowJob, epochs: int) -> Checkpoint:
    """Decide after which epoch the codebook is fitted: after half of a new run's, or at once for a trained model."""
    codec = start.run.codec
    if codec is None or "after_epoch" in codec:
        return start
    _check_size(codec["codebook_size"], job)
    return start.with_run(codec=codec | CodecPlan(after_epoch=start.epochs or max(1, epochs // 2)))


def with_fitted_codebook(checkpoint: Checkpoint, job: WindowJob) -> Checkpoint:
    """Return the checkpoint with a codebook, ready to be fine-tuned."""
    codec = checkpoint.run.codec
    assert codec is not None
    vectors = _cluster_latents(checkpoint, job, codec["codebook_size"])
    # A straight-through gradient pushes latents away from a fixed codebook, so the loss of an encoder that trains on
    # only rises. Unless asked otherwise, fine-tuning therefore moves the decoder alone.
    changes = {"codebook_size": len(vectors), "train_encoder": codec.get("train_encoder", False)}
    settings = checkpoint.settings.changed(changes)
    trained, before = checkpoint.workload.trained_shapes(settings), checkpoint.state
    state = State(
        weights={**before.weights, "quantiser.codebook": vectors},
        first_moment={name: before.first_moment[name] for name in trained},
        second_moment={name: before.second_moment[name] for name in trained},
        step=before.step,
    )
    codec = codec | CodecPlan(after_epoch=checkpoint.epochs, loss_unquantised=checkpoint.run.history[-1].score)
    return dataclasses.replace(checkpoint, settings=settings, state=state).with_run(best_score=None, codec=codec)


def _cluster_latents(checkpoint: Checkpoint, job: WindowJob, size: int) -> np.ndarray:
    """Run k-means on the latents of training windows. They come from the reference, so both frameworks get the same."""
    settings, windows = checkpoint.settings, job.training_set
    count = min(len(windows), math.ceil(max(MOST_FRAMES, 4 * size) / settings.window))
    chosen = np.random.default_rng([settings.seed, 5]).choice(len(windows), count, replace=False)
    seen = latents(settings, checkpoint.state.weights, windows.take(chosen)["x"].astype(np.float64))
    return k_means(seen.reshape(-1, settings.latent), size, settings.seed, restarts=False)


def _check_size(size: int, job: WindowJob) -> None:
    frames = int(job.training_set.lengths.sum())
    if size > frames:
        raise InputError(f"A codebook of {size:,} cannot be fitted on {frames:,} frames. Lower codebook_size.")
