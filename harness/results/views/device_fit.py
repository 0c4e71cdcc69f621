"""How a port's report shows what quantising costs, how a stream is called, and how a file suits a device."""

import math

from harness.errors import listed
from harness.machine import readable_bytes
from harness.results.phrases import duration
from harness.results.port_report import FileRow, LayerNote, MicroRun, OpProfile, OutputError, Quantised, Stream
from harness.results.views.page import Page

_LARGE_ERROR = 0.25
_NOTABLE_DIFFERENCE = 0.02
_SLOWER = 1.1
_SHOWN = 6


def add_device_fit(page: Page, file: FileRow) -> None:
    if not (file["quantised"] or "ops" in file or "stream" in file):
        return
    quantised = file["quantised"]
    page.line()
    page.line(file["name"] + (f" as {quantised['mode']}" if quantised else ""), "bold")
    if "stream" in file:
        _add_stream(page, file["stream"])
    if quantised:
        _add_errors(page, quantised)
        if quantised["calibration_examples"] and (file["part"] != "model" or set(file["free_axes"]) - {"batch"}):
            page.line(
                "That holds at the example's length. A value that grows with the length, as a sum does, saturates."
            )
        _add_layers(page, quantised)
        page.line(_size_and_latency(file, quantised))
    if "ops" in file:
        _add_ops(page, file["ops"])
        page.line(_micro(file.get("micro")))


def _add_stream(page: Page, stream: Stream) -> None:
    inputs = listed(f"axis {axis} of {name}" for name, axis in stream["time_axes"].items())
    states = (
        f"Its states start as zeros: {listed(stream['states'], _SHOWN)}." if stream["states"] else "It has no state."
    )
    page.line(f"A call takes {stream['chunk']} frame(s) of one example, along {inputs}. {states}")
    for name, output in stream["outputs"].items():
        if output["axis"] is None:
            page.line(f"{name} is the model's answer for all frames so far.")
        elif output["warm_up"]:
            page.line(f"Leave out the first {output['warm_up']} frame(s) of {name}: the whole model has none for them.")


def _add_errors(page: Page, quantised: Quantised) -> None:
    if quantised["measured_on"] is None:
        seen = (
            "calibration saw all of the data" if quantised["calibration_examples"] else "there is no data to take it on"
        )
        page.line(f"Its error on real inputs is NOT known: {seen}. Pass --data with many examples.", "yellow")
        return
    sentence = f"Against float32, on {quantised['examples']:,} examples from {quantised['measured_on']}"
    if count := quantised["calibration_examples"]:
        sentence += f", none of them among the {count:,} that calibrated it"
    page.line(f"{sentence}:")
    rows = [_error_row(name, each) for name, each in quantised["outputs"].items()]
    page.table(["output", "error", "worst channel", "its error", "same class"], rows)
    page.line("Errors are root mean squares, as a share of the output's size and of the channel's own spread.")
    for cost in (quantised["cost"], quantised["accuracy"]):
        if cost:
            page.line(f"Its {cost['measure']} goes from {cost['before']:.4g} to {cost['after']:.4g}.")
    if any((each["worst_channel_error"] or each["error"]) > _LARGE_ERROR for each in quantised["outputs"].values()):
        page.line("Some of that is far off. --max-error spares the layers that are to blame.", "yellow")


def _error_row(name: str, error: OutputError) -> list[str]:
    shares = [_share(error["worst_channel_error"]), _share(error["agreement"])]
    return [name, _share(error["error"]), error["worst_channel"] or "-", *shares]


def _share(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1%}" if value >= 0.001 else f"{100 * value:.1g}%"


def _add_layers(page: Page, quantised: Quantised) -> None:
    if costly := quantised["costly_layers"]:
        errors = ", ".join(f"{each['layer']} {_share(each['error'])}" for each in costly)
        page.line(f"The layers that lose most, each when it alone is quantised: {errors}.")
    if quantised["spared_layers"]:
        page.line(f"Spared, and so in float32: {', '.join(quantised['spared_layers'])}.")
    if floats := quantised["float_layers"]:
        page.line("These must stay in float32:", "yellow")
        for each in floats[:_SHOWN]:
            page.line(f"  {_place(each)}: {each['reason']}")
        if len(floats) > _SHOWN:
            page.line(f"  and {len(floats) - _SHOWN} more, which port.json lists")


def _place(note: LayerNote) -> str:
    return f"{note['layer']} ({note['line']})" if note["line"] else note["layer"]


def _size_and_latency(file: FileRow, quantised: Quantised) -> str:
    sentence = (
        f"Its size goes from {readable_bytes(quantised['float32_bytes'])} to {readable_bytes(file['bytes'])}, and its "
        f"latency from {duration(quantised['float32_latency_s'])} to {duration(file['latency_s'])}."
    )
    if file["bytes"] >= quantised["float32_bytes"]:
        sentence += " Its layers are too small to gain from this."
    elif (file["latency_s"] or 0) > _SLOWER * (quantised["float32_latency_s"] or math.inf):
        sentence += " This CPU runs it more slowly than float32, so time it on your device."
    return sentence


def _add_ops(page: Page, ops: OpProfile) -> None:
    total, outside = sum(ops["counts"].values()), sum(ops["outside_xnnpack"].values())
    floats = "" if ops["float_tensors"] else ", and no float tensor"
    page.line(f"It has {total:,} ops{floats}: {_counted(ops['counts'])}.")
    if total:
        rest = f" It leaves {_counted(ops['outside_xnnpack'])}." if 0 < outside < total else ""
        page.line(f"XNNPACK takes {total - outside:,} of them, or {(total - outside) * 100 // total}%.{rest}")
        slowest = ", ".join(f"{each['op']} in {each['layer']} {each['share']:.0%}" for each in ops["slowest"])
        page.line(f"The slowest, when each op runs alone: {slowest}.")
    if ops["highest_rank"] > 4:
        page.line(f"A tensor has {ops['highest_rank']} axes. Most GPU and NPU delegates take at most 4.")


def _counted(counts: dict[str, int]) -> str:
    return listed([f"{count:,} {op}" for op, count in counts.items()], _SHOWN) or "none"


def _micro(micro: MicroRun | None) -> str:
    if micro is None:
        return "To learn whether it runs on a microcontroller, run 'pip install tflite-micro'."
    if not micro["runs"]:
        return f"TFLite Micro cannot run it: {micro['problem']}."
    arena = f", and needs an arena of {readable_bytes(micro['arena_bytes'])}" if micro["arena_bytes"] else ""
    if "difference" not in micro:
        return f"TFLite Micro has all its kernels{arena}. It is too slow to be run there."
    if micro["difference"] > _NOTABLE_DIFFERENCE:
        return f"TFLite Micro runs it{arena}. It rounds otherwise, which moves an output by {micro['difference']:.0%}."
    return f"TFLite Micro runs it{arena}."
