"""The plots of training: a run's losses and reconstruction, and the rate and distortion of several codecs."""

import io
import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogFormatter, MaxNLocator

from harness.files import write_atomically
from harness.model.checkpoint import Checkpoint
from harness.results.documents import CodecFigures, TrainDocument, TrainedCodec
from harness.workloads.job import WindowJob

_SHOWN_CHANNELS, _SHOWN_ROWS = 4, 300


def draw_training(path: Path, last: Checkpoint, best: Checkpoint, job: WindowJob, report: TrainDocument) -> None:
    reconstructs = best.workload.takes_scaled_data
    figure = Figure(figsize=(12 if reconstructs else 7, 4.8), layout="constrained")
    panels = np.ravel(figure.subfigures(1, 2 if reconstructs else 1, squeeze=False))
    _draw_losses(panels[0], last, report)
    if reconstructs:
        _draw_reconstruction(panels[1], best, job)
    _save(figure, path)


def draw_rate_distortion(path: Path, codecs: list[TrainedCodec]) -> None:
    figure = Figure(figsize=(11, 4.8), layout="constrained")
    fixed, coded = figure.subplots(1, 2, sharey=True)
    curves: dict[str, list[CodecFigures]] = {"this codec": list(codecs)}
    curves |= {name: [codec["baselines"][name] for codec in codecs] for name in codecs[0]["baselines"]}
    for (name, points), style in zip(curves.items(), ("o-", "s--", "^:"), strict=True):
        distortions = [point["distortion"] for point in points]
        fixed.plot([np.log2(point["codebook_size"]) for point in points], distortions, style, label=name)
        coded.plot([point["bits_per_frame"]["entropy"] for point in points], distortions, style)
    fixed.set(xlabel="bits per frame, at a fixed length", ylabel="distortion")
    coded.set(xlabel="bits per frame, with ideal entropy coding")
    if all(point["distortion"] > 0 for points in curves.values() for point in points):
        fixed.set_yscale("log")
        fixed.yaxis.set_major_formatter("{x:g}")
        fixed.yaxis.set_minor_formatter(_PlainLogFormatter(minor_thresholds=(2, 1)))
    fixed.legend()
    figure.suptitle(
        f"Distortion against rate, on {'held-out' if codecs[0]['measured_on']['held_out'] else 'training'} rows"
    )
    _save(figure, path)


class _PlainLogFormatter(LogFormatter):
    """Labels the ticks that matplotlib would, but as plain numbers."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def _save(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # about glyphs of column names that the font lacks
        figure.savefig(picture, format="png", dpi=110)
    write_atomically(path, picture.getvalue())


def _draw_losses(panel: SubFigure, last: Checkpoint, report: TrainDocument) -> None:
    axes, run, trivial_loss = panel.subplots(), last.run, report["trivial_loss"]
    epochs = [epoch.epoch for epoch in run.history]
    axes.plot(epochs, [epoch.loss for epoch in run.history], ".-", label="training")
    if trivial_loss is not None:
        axes.plot(epochs, [epoch.score for epoch in run.history], ".-", label="validation")
    if trivial_loss is not None and not last.searches:  # it would dwarf a codec's losses
        axes.axhline(trivial_loss, color="grey", linestyle=":", label="ignoring the input")
    if report["codec"]:
        for (name, figures), colour in zip(report["codec"]["baselines"].items(), ("C2", "C4"), strict=True):
            axes.axhline(figures["distortion"], color=colour, linestyle="-.", linewidth=1, label=name)
    if run.best_score is not None:
        axes.plot(run.best_epoch, run.best_score, "ko", fillstyle="none", markersize=10, label="best checkpoint")
    if run.codec and last.has_codebook and not last.searches:
        axes.axvline(run.codec["after_epoch"], color="grey", linestyle="--", label="codebook fitted")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="epoch", ylabel="loss", ylim=(0, None))
    axes.legend()
    panel.suptitle(f"{last.workload.name}, trained with {run.arm}")


def _draw_reconstruction(panel: SubFigure, best: Checkpoint, job: WindowJob) -> None:
    windows, scaling = job.examples.validation or job.examples.train, best.preprocessing.scaling
    assert scaling is not None
    batch = windows.take(np.array([len(windows) // 2]))
    if best.searches:  # its windows are short, and it is judged on recordings
        start, length = windows.starts[len(windows.starts) // 2], windows.lengths[len(windows.starts) // 2]
        batch = {"x": np.asarray(windows.values[None, start : start + min(length, _SHOWN_ROWS)])}
    outputs = best.workload.reference().run(best.settings, best.state.weights, batch, training=False).outputs
    names = best.preprocessing.columns[:_SHOWN_CHANNELS]
    rows = np.ravel(panel.subplots(len(names), sharex=True, squeeze=False))
    for channel, (axes, name) in enumerate(zip(rows, names, strict=True)):
        for values, label, colour in ((batch["x"], "data", "0.6"), (outputs, "reconstruction", "C3")):
            axes.plot(scaling.invert(values[0, :_SHOWN_ROWS])[:, channel], color=colour, linewidth=1, label=label)
        axes.set_ylabel(f"channel {name}" if name.isdigit() else name[:16], parse_math=False, fontsize="small")
    rows[-1].set_xlabel("row")
    panel.legend(*rows[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    panel.suptitle(f"{'Held-out' if job.examples.validation else 'Training'} rows, through the best checkpoint")
