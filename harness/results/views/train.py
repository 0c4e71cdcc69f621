"""A training run and a codec as the terminal shows them."""

from typing import Any

from harness.results.phrases import duration
from harness.results.views.compare import print_data_summary
from harness.results.views.terminal import print_table, say

_SHOWN_EPOCHS = 20


def print_training(report: dict[str, Any]) -> None:
    say(
        f"{report['workload']['name']} with {report['arm']}: "
        f"{report['parameters']:,} parameters, {report['epochs']} epoch(s)",
        "bold",
    )
    print_data_summary(report["data"])
    ran = report["history"][len(report["history"]) - len(report["losses"]) :]
    if ran:
        say()
        rows = [
            [epoch["epoch"], _loss(epoch["loss"]), _loss(epoch["validation_loss"]), duration(epoch["seconds"])]
            for epoch in ran[-_SHOWN_EPOCHS:]
        ]
        print_table(["epoch", "loss", "validation", "time"], rows, left=0)
    say()
    if report["status"] == "stopped_early":
        say(f"Stopped early: no better loss since epoch {report['best_epoch']}. Raise --patience to go on.")
    elif report["status"] == "finished" and not ran:
        say("No epoch was run: --epochs counts from the start of the run, and it has that many.")
    if report["best_loss"] is not None:
        trivial = report["trivial_loss"]
        kind, baseline = (
            ("training", "") if trivial is None else ("validation", f"; ignoring the input gives {_loss(trivial)}")
        )
        say(f"Best {kind} loss: {_loss(report['best_loss'])}, after epoch {report['best_epoch']}{baseline}.")
    if codec := report["codec"]:
        print_codec(codec)
        say(
            f"Without the codebook the loss was {_loss(codec['loss_unquantised'])}, after epoch {codec['after_epoch']}."
        )
    for name, path in report["files"].items():
        say(f"{name + ':':12}{path or 'not drawn, as matplotlib is missing'}")


def ending_message(report: dict[str, Any]) -> str | None:
    """Why a run did not end well."""
    kept = f"{report['files']['checkpoint']} is the last good checkpoint, from epoch {report['epochs']}."
    return {
        "diverged": f"The loss turned NaN or infinite in epoch {report['epochs'] + 1}. {kept} "
        "Go on from it with --resume and a lower --set learning_rate.",
        "interrupted": f"Interrupted. {kept} Go on from it with --resume.",
    }.get(report["status"])


def print_codec(figures: dict[str, Any]) -> None:
    bits = figures["bits_per_frame"]
    ratio = "" if figures["snr_db"] is None else f" (signal to noise {figures['snr_db']:.1f} dB)"
    say(
        f"Codec: distortion {_loss(figures['distortion'])}{ratio} at {bits['fixed']} bits per frame fixed, "
        f"{bits['entropy']:.2f} with entropy coding; "
        f"{figures['vectors_used']} of {figures['codebook_size']} vectors are used."
    )


def _loss(value: float | None) -> str:
    return "-" if value is None else f"{value:#.4g}"
