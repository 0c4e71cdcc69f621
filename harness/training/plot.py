"""The plot of a training run: its losses and, for an autoencoder, a reconstruction."""

import io
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator

from harness.files import write_atomically
from harness.model.checkpoint import Checkpoint
from harness.workloads.job import WindowJob

_SHOWN_CHANNELS, _SHOWN_ROWS = 4, 300


def draw_training(path: Path, last: Checkpoint, best: Checkpoint, job: WindowJob, trivial_loss: float | None) -> None:
    reconstructs = best.workload.takes_scaled_data
    figure = Figure(figsize=(12 if reconstructs else 7, 4.8), layout="constrained")
    panels = np.ravel(figure.subfigures(1, 2 if reconstructs else 1, squeeze=False))
    _draw_losses(panels[0], last, trivial_loss)
    if reconstructs:
        _draw_reconstruction(panels[1], best, job)
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about glyphs of column names that the font lacks
        figure.savefig(picture, format="png", dpi=110)
    write_atomically(path, picture.getvalue())


def _draw_losses(panel: SubFigure, last: Checkpoint, trivial_loss: float | None) -> None:
    axes, run = panel.subplots(), last.run
    epochs = [epoch.epoch for epoch in run.history]
    axes.plot(epochs, [epoch.loss for epoch in run.history], ".-", label="training")
    if trivial_loss is not None:
        axes.plot(epochs, [epoch.score for epoch in run.history], ".-", label="validation")
        axes.axhline(trivial_loss, color="grey", linestyle=":", label="ignoring the input")
    if run.best_score is not None:
        axes.plot(run.best_epoch, run.best_score, "ko", fillstyle="none", markersize=10, label="best checkpoint")
    if run.codec and last.has_codebook:
        axes.axvline(run.codec["after_epoch"], color="grey", linestyle="--", label="codebook fitted")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
    axes.legend()
    panel.suptitle(f"{last.workload.name}, trained with {run.arm}")


def _draw_reconstruction(panel: SubFigure, best: Checkpoint, job: WindowJob) -> None:
    windows, scaling = job.examples.validation or job.examples.train, best.preprocessing.scaling
    assert scaling is not None
    batch = windows.take(np.array([len(windows) // 2]))
    outputs = best.workload.reference().run(best.settings, best.state.weights, batch, training=False).outputs
    names = best.preprocessing.columns[:_SHOWN_CHANNELS]
    rows = np.ravel(panel.subplots(len(names), sharex=True, squeeze=False))
    for channel, (axes, name) in enumerate(zip(rows, names, strict=True)):
        for values, label, colour in ((batch["x"], "data", "0.6"), (outputs, "reconstruction", "C3")):
            axes.plot(scaling.invert(values[0, :_SHOWN_ROWS])[:, channel], color=colour, linewidth=1, label=label)
        axes.set_ylabel(f"channel {name}" if name.isdigit() else name[:16], parse_math=False, fontsize="small")
    rows[-1].set_xlabel("row")
    panel.legend(*rows[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    panel.suptitle(f"A {'validation' if job.examples.validation else 'training'} window, through the best checkpoint")
