"""How a port's report is shown."""

from harness.machine import readable_bytes
from harness.results.phrases import duration
from harness.results.port_report import FileRow, OtherLengths, PortReport, TensorRow
from harness.results.views.device_fit import add_device_fit
from harness.results.views.page import Page


def port_page(report: PortReport) -> Page:
    page = Page()
    _add_model(page, report)
    if report["layers"]:
        rows = [[pair["source"], pair["target"], pair["kind"], _error(pair["error"])] for pair in report["layers"]]
        page.line()
        page.table(["from", "into", "kind", "error"], rows, left=3)
    if report["files"]:
        _add_files(page, report)
    if report["passed"]:
        _add_delivery(page, report)
    return page


def notebook_port_page(report: PortReport) -> Page:
    """Return the page with what went wrong too. The command prints that on standard error."""
    page = port_page(report)
    for line in problems(report):
        page.line(line, "bold red")
    return page


def problems(report: PortReport) -> list[str]:
    """Return a line for each thing that went wrong."""
    lines = [report["problem"]] if report["problem"] else []
    for file in report["files"]:
        if not file["passed"]:
            lines.append(f"{file['name']} is wrong. {file['problem']}{_wrong_layer(file)}")
    if lines and not _only_checks(report):
        lines.append(f"No file was written to {report['folder']}; any model there is from an earlier port.")
    return lines


def _only_checks(report: PortReport) -> bool:
    return bool(report["checked"]) and len(report["checked"]) == len(report["files"])


def _wrong_layer(file: FileRow) -> str:
    if "first_wrong_layer" not in file:
        return ""
    if file["first_wrong_layer"]:
        return f" The first layer that differs is {file['first_wrong_layer']}."
    return " No layer differs on one input, so look at its loop, its state or its shapes."


def _add_model(page: Page, report: PortReport) -> None:
    title = report["source"]["path"]
    if report["into"] == title:
        title = f"{report['source'].get('weights')} into {title}"
    elif report["into"]:
        title += f" into {report['into']}"
    page.line(f"{title}: {report['parameters']:,} parameters", "bold")
    page.line(f"Inputs: {_tensors(report['inputs'])}")
    page.line(f"Outputs: {_tensors(report['outputs'])}")
    for note in report["notes"]:
        page.line(note)
    if report["guards"]:
        page.line()
        page.line("The files raise an error (an index out of range) instead of answering wrongly if:", "yellow")
    for guard in report["guards"]:
        page.line(f"  {guard['condition']}: {guard['reason']}")


def _tensors(tensors: dict[str, TensorRow]) -> str:
    return "; ".join(f"{name} ({', '.join(map(str, each['shape']))}) {each['dtype']}" for name, each in tensors.items())


def _add_files(page: Page, report: PortReport) -> None:
    files, checked = report["files"], report["verification"]
    page.line()
    page.table(["file", "verified", "error", "size", "latency", "free axes"], map(_row, files), left=2)
    page.line()
    page.line(
        f"Each file was run in its runtime against the {report['source']['framework']} model, in "
        f"{len(checked['cases'])} cases from {checked['inputs']} and hard ones, such as zeros and padding. Errors are "
        f"shares of each output's scale; the limit for float32 is {checked['tolerance']:g}. Latency is on one thread, "
        "for the inputs above or for one call of a stream."
    )
    if checked["frames_left_out"]:
        page.line(
            f"{checked['frames_left_out']:,} frames were not judged: "
            "they follow a near-tie or chaotic feedback, where rounding decides."
        )
    if careless := [file["name"] for file in files if file["other_lengths"] == OtherLengths.NOT_REFUSED]:
        page.line(
            f"An input whose shape differs along another axis is NOT always refused by {', '.join(careless)}, "
            "and then the output is wrong.",
            "yellow",
        )
    for file in files:
        if file["passed"] or file["quantised"]:
            add_device_fit(page, file)
    if any("ops" in file or file["quantised"] for file in files):
        page.line()


def _row(file: FileRow) -> list[str]:
    error = _error(file["error"])
    if quantised := file["quantised"]:
        measured = f"{quantised['rms_error']:.1e} rms" if quantised["measured_on"] else "not known"
        error = f"{measured}, {quantised['mode']}"
    free = ", ".join(file["free_axes"]) or "none"
    if file["part"] != "model" and "stream" not in file:
        free = "batch; takes 1 frame"
    verified = "yes" if file["passed"] else "NO"
    return [file["name"], verified, error, readable_bytes(file["bytes"]), duration(file["latency_s"]), free]


def _error(error: float | None) -> str:
    return "-" if error is None else f"{error:.1e}"


def _add_delivery(page: Page, report: PortReport) -> None:
    if _only_checks(report):
        page.line(f"The file is right. Its report is port.json in {report['folder']}.")
        return
    page.line(f"Saved in {report['folder']}, with port.json.")
    if report["left_from_before"]:
        page.line(f"Also there, but not from this port: {', '.join(report['left_from_before'])}.", "yellow")
    if report["python"]:
        page.line()
        page.line("To run it, with neither TensorFlow nor torch:", "bold")
        for line in report["python"].splitlines():
            page.line(line)
