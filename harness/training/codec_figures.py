"""What a codec costs and loses on whole recordings, beside the baselines."""

import math
from typing import cast

import numpy as np

from harness.data.recordings import CodecTotals, Recordings
from harness.model.checkpoint import Checkpoint
from harness.results.documents import CodecFigures, TrainedCodec
from harness.training.baselines import LinearCodec, fit_baselines
from harness.workloads.builtin.frae.reference import code_recordings
from harness.workloads.job import WindowJob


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
        distortion=totals.distortion,
        snr_db=snr_db,
    )


def judged_recordings(job: WindowJob) -> Recordings:
    """Return the held-out recordings, or those of the training if there are none."""
    return Recordings.of(job.validation_set or job.training_set)


def measured_baselines(job: WindowJob, size: int) -> tuple[dict[str, LinearCodec], dict[str, CodecFigures]]:
    """Return the baselines, fitted on the job's training rows, and their figures."""
    baselines = fit_baselines(job.training_set, size, job.settings.history, job.settings.seed)
    recordings = judged_recordings(job)
    return baselines, {name: codec_figures(recordings.code(each.frames, size)) for name, each in baselines.items()}


def measure_codec(best: Checkpoint, job: WindowJob) -> TrainedCodec:
    """Return the figures of a run's best checkpoint. They come from the reference, so no framework has a say."""
    settings, plan, recordings = best.settings, best.run.codec or {}, judged_recordings(job)
    baselines = plan.get("baselines")
    if baselines is None:
        _, baselines = measured_baselines(job, settings.codebook_size)
    figures = codec_figures(code_recordings(settings, best.state.weights, recordings))
    is_trained = best.epochs > 0  # if not, it is a baseline, and only rounding tells them apart
    return cast(
        TrainedCodec,
        {
            **plan,
            **figures,
            "baselines": baselines,
            "beats_baselines": is_trained and all(figures["distortion"] < b["distortion"] for b in baselines.values()),
            "measured_on": {
                "held_out": job.has_validation,
                "whole": recordings.is_whole,
                "recordings": len(recordings.series),
                "frames": recordings.frames,
            },
        },
    )
