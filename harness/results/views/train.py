"""How a training run is shown."""

from collections.abc import Mapping

from harness.results.documents import TrainDocument
from harness.results.phrases import counted, duration, loss_text, setting_text
from harness.results.statuses import TrainingStatus
from harness.results.views.codec import add_sizes, add_trained_codec
from harness.results.views.compare import add_data_summary
from harness.results.views.page import Code, Page

_MOST_EPOCHS = 20


def training_page(report: TrainDocument, with_failure: bool = True) -> Page:
    """Lay out the last epochs, the best loss and the files, and unless told otherwise why the run failed if it did."""
    page = Page()
    files: Mapping[str, object] = report["files"]
    if curve := report.get("rate_distortion"):
        page.line(f"{report['workload']['name']} with {report['arm']}: {counted(len(curve['sizes']), 'size')}", "bold")
        _add_data_and_choices(page, report)
        add_sizes(page, curve)
        files = {"figures": curve["file"], "picture": curve["picture"]}
    else:
        _add_run(page, report)
    if report["device"] == "cuda":
        page.line("Some GPU kernels are not deterministic, so a repeated or resumed run will differ slightly.")
    page.line()
    rows = [[name, path or "not drawn, as matplotlib is missing"] for name, path in files.items()]
    page.table(["file", "path"], rows, left=2)
    if with_failure and (message := failure_message(report)):
        page.line(message, "bold red")
    return page


def failure_message(report: TrainDocument) -> str | None:
    """Return why the run ended before its time and how to go on, or None if it ended well."""
    kept = f"{report['files']['checkpoint']} is the last good checkpoint, from epoch {report['epochs']}."
    if report["status"] == TrainingStatus.DIVERGED:
        return (
            f"The loss turned NaN or infinite in epoch {report['epochs'] + 1}. {kept} "
            "Go on from it with --resume and a lower --set learning_rate."
        )
    if report["status"] == TrainingStatus.INTERRUPTED:
        return f"Interrupted. {kept} Go on from it with --resume."
    return None


def _add_run(page: Page, report: TrainDocument) -> None:
    size = f"{report['parameters']:,} parameters, {report['epochs']} epoch(s)"
    page.line(f"{report['workload']['name']} with {report['arm']}: {size}", "bold")
    _add_data_and_choices(page, report)
    _add_epochs(page, report)
    page.line()
    _add_outcome(page, report)
    if report["codec"]:
        add_trained_codec(page, report["codec"])
    for warning in report["warnings"]:
        page.line(warning, "yellow")
    if report["continue_with"]:
        page.line("The loss was still falling fast when the run ended. To go on:", "yellow")
        page.blocks.append(Code([f"  {report['continue_with']}"]))


def _add_data_and_choices(page: Page, report: TrainDocument) -> None:
    add_data_summary(page, report["data"])
    if report["chosen"]:
        chosen = ", ".join(f"{name}={setting_text(value)}" for name, value in report["chosen"].items())
        page.line(f"Chosen to suit the data and the run: {chosen}. --set overrides each.")


def _add_epochs(page: Page, report: TrainDocument) -> None:
    """Add a table of the last epochs that this call ran. Those from before a run was resumed are left out."""
    count = min(len(report["losses"]), _MOST_EPOCHS)
    if not count:
        return
    rows = [
        [epoch["epoch"], loss_text(epoch["loss"]), loss_text(epoch["validation_loss"]), duration(epoch["seconds"])]
        for epoch in report["history"][-count:]
    ]
    page.line()
    page.table(["epoch", "loss", "validation", "time"], rows, left=0)


def _add_outcome(page: Page, report: TrainDocument) -> None:
    if report["status"] == TrainingStatus.STOPPED_EARLY:
        page.line(f"Stopped early: no better loss since epoch {report['best_epoch']}. Raise --patience to go on.")
    elif report["status"] == TrainingStatus.FINISHED and not report["losses"]:
        page.line("No epoch was run: --epochs counts from the start of the run, and it has that many.")
    if report["best_loss"] is None:
        return
    best = f"{loss_text(report['best_loss'])}, after epoch {report['best_epoch']}"
    if report["trivial_loss"] is None:  # the run has no validation data
        page.line(f"Best training loss: {best}.")
    else:
        page.line(f"Best validation loss: {best}; ignoring the input gives {loss_text(report['trivial_loss'])}.")
