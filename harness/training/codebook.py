"""Giving a trained FRAE its codebook, and measuring what that costs."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from harness.errors import InputError
from harness.model.checkpoint import Checkpoint
from harness.workers.launcher import Launcher
from harness.workloads.builtin.frae.reference import latents
from harness.workloads.contract import State
from harness.workloads.job import Job

_FITTED_FRAMES = 100_000


def is_pending(checkpoint: Checkpoint) -> bool:
    return checkpoint.run.codec is not None and not checkpoint.settings.codebook_size


def scheduled(start: Checkpoint, job: Job, epochs: int) -> Checkpoint:
    """A new run gives half of its epochs to the plain model. One that is trained already gets its codebook at once."""
    codec = start.run.codec
    if codec is None or "after_epoch" in codec:
        return start
    frames = len(job.windows) * job.settings.window
    if codec["codebook_size"] > frames:
        raise InputError(
            f"A codebook of {codec['codebook_size']:,} cannot be fitted on {frames:,} frames. Lower codebook_size."
        )
    return start.with_run(codec={**codec, "after_epoch": start.epochs or max(1, epochs // 2)})


def fitted(checkpoint: Checkpoint, job: Job) -> Checkpoint:
    """k-means on the latents of training windows. They come from the reference, so both frameworks get one codebook."""
    from sklearn.cluster import KMeans

    assert checkpoint.run.codec is not None
    size, settings, weights = checkpoint.run.codec["codebook_size"], checkpoint.settings, checkpoint.state.weights
    count = min(len(job.windows), math.ceil(max(_FITTED_FRAMES, 4 * size) / settings.window))
    chosen = np.random.default_rng([settings.seed, 5]).choice(len(job.windows), count, replace=False)
    seen = latents(settings, weights, job.windows.take(chosen)["x"].astype(np.float64)).reshape(-1, settings.latent)
    with warnings.catch_warnings(action="ignore"):  # about repeated latents, which the report shows as unused vectors
        centres = KMeans(size, n_init=1, random_state=settings.seed).fit(seen).cluster_centers_
    # A straight-through gradient pushes latents away from a fixed codebook, so the loss of an encoder that trains on
    # only rises. Unless asked otherwise, fine-tuning therefore moves the decoder alone.
    settings = settings.changed(
        {"codebook_size": size, "train_encoder": checkpoint.run.codec.get("train_encoder", False)}
    )
    trained, before = checkpoint.workload.trained_shapes(settings), checkpoint.state
    first, second = (
        {name: moments[name] for name in trained} for moments in (before.first_moment, before.second_moment)
    )
    state = State({**weights, "quantiser.codebook": centres.astype(np.float32)}, first, second, before.step)
    codec = {
        **checkpoint.run.codec,
        "after_epoch": checkpoint.epochs,
        "loss_unquantised": checkpoint.run.history[-1].score,
    }
    quantised = dataclasses.replace(checkpoint, settings=settings, state=state)
    return quantised.with_run(best_score=None, codec=codec)


def rate_and_distortion(checkpoint: Checkpoint, job: Job, launcher: Launcher, framework: str) -> dict[str, Any]:
    """On the validation windows, or on the training ones if there are none."""
    path = job.folder / "measured.safetensors"
    checkpoint.save(path)
    arguments = {"checkpoint": str(path), "job": job.to_dict()}
    measured = launcher.call(framework, "harness.training.codec_tasks:measure", arguments).answer
    return {**(checkpoint.run.codec or {}), **codec_figures(**measured)}


def codec_figures(counts: list[int], squared_error: float, squared_signal: float, values: int) -> dict[str, Any]:
    """Distortion is the mean squared error of the standardised channels."""
    shares = np.array([count for count in counts if count]) / sum(counts)
    return {
        "codebook_size": len(counts),
        "vectors_used": len(shares),
        "bits_per_frame": {
            "fixed": (len(counts) - 1).bit_length(),
            "entropy": float((shares * np.log2(1 / shares)).sum()),
        },
        "distortion": squared_error / values,
        "snr_db": 10 * math.log10(squared_signal / squared_error) if squared_error and squared_signal else None,
    }
