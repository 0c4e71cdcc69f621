"""A port as the terminal shows it."""

from typing import Any

from harness.machine import readable_bytes
from harness.results.phrases import duration
from harness.results.views.terminal import print_table, say


def print_port(report: dict[str, Any]) -> None:
    if "workload" not in report:
        _print_user_port(report)
        return
    checked, files = report["verification"], report["files"]
    say(f"{report['workload']} from {report['source']['path']}", "bold")
    say(f"Each file was run in its runtime against the {report['source']['framework']} model, on {checked['inputs']}.")
    say()
    print_table(
        ["file", "verified", "error", "size", "latency", "for"],
        [_row(file, f"{report['window']:,} rows") for file in files],
        left=2,
    )
    say()
    say(
        f"Errors are shares of the output's scale; the limit for float32 is {checked['tolerance']:g}. "
        "Latency is on one thread."
    )
    if checked["frames_left_out"]:
        say(
            f"{checked['frames_left_out']:,} frames were not judged: "
            "they follow a near-tie or chaotic feedback, where rounding decides."
        )
    _print_lengths(report)
    for file in files:
        if file["quantised"] and file["passed"]:
            _print_cost(file)
    _print_delivery(report)


def _print_user_port(report: dict[str, Any]) -> None:
    into, checked = report["into"], report["verification"]
    say(f"{report['source']['path']}{f' into {into}' if into else ''}: {report['parameters']:,} parameters", "bold")
    for side in ("inputs", "outputs"):
        shapes = (
            f"{name} ({', '.join(map(str, each['shape']))}) {each['dtype']}" for name, each in report[side].items()
        )
        say(f"{side.capitalize()}: {'; '.join(shapes)}")
    for note in report["notes"]:
        say(note)
    if report["layers"]:
        say()
        rows = [[pair["source"], pair["target"], pair["kind"], _error(pair["error"])] for pair in report["layers"]]
        print_table(["from", "into", "kind", "error"], rows, left=3)
    if report["files"]:
        say()
        rows = [[*_row(file, "")[:-1], ", ".join(file["free_axes"]) or "none"] for file in report["files"]]
        print_table(["file", "verified", "error", "size", "latency", "free axes"], rows, left=2)
        say()
        say(
            f"Each file was run in its runtime against the source, on {len(checked['cases'])} inputs. "
            "Errors are shares "
            f"of each output's scale; the limit is {checked['tolerance']:g}. Latency is for the example, on one thread."
        )
    for file in (file for file in report["files"] if file["passed"]):
        if file.get("other_lengths") == "not_refused":
            say(
                f"{file['name']} does NOT always refuse another shape, and then its output is wrong. See --dynamic.",
                "yellow",
            )
        if quantised := file["quantised"]:
            say(
                f"{file['name']} in float32 was {readable_bytes(quantised['float32_bytes'])}, "
                f"and took {duration(quantised['float32_latency_s'])}."
            )
    _print_delivery(report)


def _error(error: float | None) -> str:
    return "-" if error is None else f"{error:.1e}"


def _print_delivery(report: dict[str, Any]) -> None:
    if not report["passed"]:
        return
    say(f"Saved in {report['folder']}, with port.json.")
    if report["left_from_before"]:
        say(f"Also there, but not from this port: {', '.join(report['left_from_before'])}.", "yellow")
    if report["python"]:
        say()
        say("To run it, with neither TensorFlow nor torch:", "bold")
        for line in report["python"].splitlines():
            say(line)


def problems(report: dict[str, Any]) -> list[str]:
    lines = [report["problem"]] if report.get("problem") else []
    for file in (file for file in report["files"] if not file["passed"]):
        lines.append(f"{file['name']} is wrong. {file['problem']}")
        if file.get("first_wrong_layer"):
            lines[-1] += f" The first layer that differs is {file['first_wrong_layer']}."
        elif "first_wrong_layer" in file:
            lines[-1] += " No layer differs on one short input, so look at its loop, its state or its shapes."
    return lines and [*lines, f"No file was written to {report['folder']}; any model there is from an earlier port."]


def _row(file: dict[str, Any], whole: str) -> list[str]:
    error = _error(file["error"])
    if quantised := file["quantised"]:
        error = f"{quantised['rms_error']:.1e} rms, {quantised['mode']}"
    unit = whole if file["part"] == "model" else "1 frame"
    return [
        file["name"],
        "yes" if file["passed"] else "NO",
        error,
        readable_bytes(file["bytes"]),
        duration(file["latency_s"]),
        unit,
    ]


def _print_lengths(report: dict[str, Any]) -> None:
    length = report["input"]["shape"][1]
    if length is None:
        say("The files take raw data of any length and batch size.")
        return
    say(f"This model takes exactly {length} tokens, in any batch size; port.json lists its vocabulary.")
    if careless := [file["name"] for file in report["files"] if file.get("other_lengths") == "not_refused"]:
        say(
            f"Another length is NOT always refused by {', '.join(careless)}, and then the output is meaningless.",
            "yellow",
        )


def _print_cost(file: dict[str, Any]) -> None:
    quantised = file["quantised"]
    cost, smaller = quantised["cost"], file["bytes"] < quantised["float32_bytes"]
    say(
        f"{file['name']} as {quantised['mode']}: {cost['measure']} {cost['before']:.4g} -> {cost['after']:.4g} on "
        f"{cost['examples']} held-out examples; "
        f"size {readable_bytes(quantised['float32_bytes'])} -> {readable_bytes(file['bytes'])}; "
        f"latency {duration(quantised['float32_latency_s'])} -> {duration(file['latency_s'])}."
        + ("" if smaller else " Its layers are too small to gain from this.")
    )
