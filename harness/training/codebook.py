"""Giving a trained FRAE its codebook, and measuring what that costs."""

import dataclasses
import math
import warnings

import numpy as np

from harness.errors import InputError
from harness.model.checkpoint import Checkpoint, CodecPlan
from harness.results.documents import CodecFigures
from harness.training.codec_tasks import CodecTotals
from harness.workloads.builtin.frae.reference import latents
from harness.workloads.contract import State
from harness.workloads.job import WindowJob

_FITTED_FRAMES = 100_000


def is_pending(checkpoint: Checkpoint) -> bool:
    """Return whether the run is to get a codebook, and has none yet."""
    return checkpoint.run.codec is not None and not checkpoint.has_codebook


def schedule_codebook(start: Checkpoint, job: WindowJob, epochs: int) -> Checkpoint:
    """Decide after which epoch the codebook is fitted: after half of a new run's, or at once for a trained model."""
    codec = start.run.codec
    if codec is None or "after_epoch" in codec:
        return start
    frames = len(job.training_set) * job.settings.window
    if codec["codebook_size"] > frames:
        raise InputError(
            f"A codebook of {codec['codebook_size']:,} cannot be fitted on {frames:,} frames. Lower codebook_size."
        )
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
    from sklearn.cluster import KMeans

    settings, windows = checkpoint.settings, job.training_set
    count = min(len(windows), math.ceil(max(_FITTED_FRAMES, 4 * size) / settings.window))
    chosen = np.random.default_rng([settings.seed, 5]).choice(len(windows), count, replace=False)
    seen = latents(settings, checkpoint.state.weights, windows.take(chosen)["x"].astype(np.float64))
    with warnings.catch_warnings(action="ignore"):  # about repeated latents, which the report shows as unused vectors
        clusters = KMeans(size, n_init=1, random_state=settings.seed).fit(seen.reshape(-1, settings.latent))
    return np.asarray(clusters.cluster_centers_, np.float32)


def codec_figures(totals: CodecTotals) -> CodecFigures:
    """Return the rate and the distortion of what was encoded."""
    shares = np.array([count for count in totals.counts if count]) / sum(totals.counts)
    snr_db = None
    if totals.squared_error and totals.squared_signal:
        snr_db = 10 * math.log10(totals.squared_signal / totals.squared_error)
    return CodecFigures(
        codebook_size=len(totals.counts),
        vectors_used=len(shares),
        bits_per_frame={
            "fixed": (len(totals.counts) - 1).bit_length(),
            "entropy": float((shares * np.log2(1 / shares)).sum()),
        },
        distortion=totals.squared_error / totals.values,
        snr_db=snr_db,
    )
