"""`twinbench port`: from a source to a folder of verified files and their report. Read `port_source` first."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.data.file_source import Source, as_source
from harness.errors import InputError, TwinbenchError, listed
from harness.files import PathLike
from harness.frameworks import check_framework
from harness.model.ported_file import REPORT_FILE
from harness.model.source import Interface, ModelSource, UserData
from harness.model.source_outputs import make_cases
from harness.model.sources import FactoryLike, PortOptions, as_factory, refuse_options, source_to_port
from harness.model.workspace import Workspace, open_workspace
from harness.output import OutputFolder
from harness.porting.delivery import deliver
from harness.porting.destination import Destination, Original, Written
from harness.porting.device_fit import add_device_fit
from harness.porting.export import Export
from harness.porting.foreign_file import ForeignFile
from harness.porting.hand_written import HandWritten
from harness.porting.moving_back import MovedBack, is_keras_file, with_trained_weights
from harness.porting.quantising.request import Quantising
from harness.porting.quantising.stage import quantise
from harness.porting.report import port_report
from harness.porting.targets import Format, choose_formats
from harness.porting.verification import Verdict, verify
from harness.progress import Progress, silent
from harness.results.port_report import FileRow, PortReport
from harness.results.views.page import displayed
from harness.results.views.port import notebook_port_page
from harness.workers.launcher import Launcher


def port(
    source: FactoryLike,
    *,
    to: str | Sequence[str] | None = None,
    data: Source | PathLike | None = None,
    quantize: str | None = None,
    keep_float: str | Sequence[str] = (),
    max_error: float | str | None = None,
    stream: bool = False,
    chunk: int | None = None,
    channels_last: bool = False,
    onnx_exporter: str | None = None,
    weights: PathLike | None = None,
    weights_key: str | None = None,
    allow_pickle: bool = False,
    dynamic: str | Sequence[str] = (),
    into: FactoryLike | None = None,
    check: PathLike | None = None,
    ops: PathLike | None = None,
    framework: str | None = None,
    timeout: float | None = 900,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> PortReport:
    """Write a model's files and verify each, as `twinbench port` does. Return what its `--json` prints.

    `source` is a checkpoint, a saved Keras model, a file of an earlier port, `FILE.py:FACTORY`, such a function, or the
    `(model, example_inputs)` that one returns. The other arguments are the command's options.
    Unless `passed` is true, no model file and no `port.json` has been written.
    """
    formats = None if to is None else choose_formats(to)
    quantising = Quantising.checked(quantize, _items(keep_float), max_error)
    stream = stream or chunk is not None
    _check_options(formats, quantize, stream, chunk, onnx_exporter)
    axes = _items(dynamic)
    if into is not None:
        others = {"to": to, "data": data, "quantize": quantize, "dynamic": axes, "check": check}
        refuse_options(others | {"stream": stream, "channels-last": channels_last}, "does not go with --into")
    if check is not None:
        converting = {"to": to, "quantize": quantize, "stream": stream, "onnx-exporter": onnx_exporter}
        refuse_options(converting, "does not go with --check")
    options = PortOptions(framework, weights, weights_key, allow_pickle, ops, as_source(data), channels_last)
    launcher = Launcher(threads=1, timeout=timeout, python=python or {})
    with OutputFolder(out, overwrite) as output, open_workspace(launcher, progress) as workspace:
        output.check([REPORT_FILE])
        model: ModelSource
        destination: Destination
        if into is not None and is_keras_file(source):  # the model that is run is the one that takes the weights
            trained = Path(str(source))
            model = with_trained_weights(source_to_port(into, options, {}, workspace), trained, workspace)
            destination = MovedBack(trained, str(model))
        else:
            model = source_to_port(source, options, {"dynamic": axes, "into": into}, workspace)
            export = Export(formats or choose_formats(model.default_formats), quantising, onnx_exporter, stream, chunk)
            destination = _destination(model, into, check, axes, export, workspace)
        output.check(destination.file_names(), model.files)
        destination.preload(model, workspace)
        user_data = model.read_data(options.data, quantising=quantising is not None)
        return displayed(port_source(model, destination, user_data, axes, output, workspace), notebook_port_page)


def _items(given: str | Sequence[str]) -> list[str]:
    texts = [given] if isinstance(given, str) else given
    return [item.strip() for text in texts for item in text.split(",")]


def _destination(
    source: ModelSource,
    into: FactoryLike | None,
    check: PathLike | None,
    axes: Sequence[str],
    export: Export,
    workspace: Workspace,
) -> Destination:
    if into is not None:
        return HandWritten.facing(source, as_factory(into, workspace.folder))
    if check is not None:
        return ForeignFile.named(check, axes)
    return export


def port_source(
    source: ModelSource,
    destination: Destination,
    data: UserData | None,
    dynamic: Sequence[str],
    output: OutputFolder,
    workspace: Workspace,
) -> PortReport:
    """Port any source: describe it, run it on test inputs, write, verify, quantise, deliver, and report."""
    folder = output.make("port")
    workspace.launcher = workspace.launcher.logging_to(folder)
    workspace.progress("Running the source", None)
    interface = source.describe(workspace, dynamic)
    if interface.lost_outputs:
        raise InputError(
            f"The model of {source} returns {listed(interface.lost_outputs)}, which no file can give. "
            "Return a tensor, or leave it out."
        )
    if destination.quantising and data is None:
        data = _own_data(source, interface, destination.quantising, workspace)
    original = Original(source, interface, make_cases(source, interface, data, workspace), data)

    written, rows = _write_and_verify(original, destination, workspace, cautious=False)
    is_right_in_float32 = all(row["passed"] or row["quantised"] for row in rows)
    is_too_long_to_unroll = bool(written.loops and interface.thrift)
    if written.is_guess and not is_right_in_float32 and not is_too_long_to_unroll:
        workspace.progress("Trying again, more slowly, with no loop rolled and no axis freed unasked", None)
        with contextlib.suppress(TwinbenchError):  # then the first attempt is the better explanation
            written, rows = _write_and_verify(original, destination, workspace, cautious=True)

    if all(row["passed"] for row in rows):
        add_device_fit(written, rows, workspace)
    report = port_report(original, written, rows, destination.into, folder)
    if report["passed"]:
        files = [*(file.path for file in written.files if file.is_delivered), *written.companions]
        output.check([file.name for file in files], source.files)
        deliver(files, folder, report)
    return report


def _write_and_verify(
    original: Original, destination: Destination, workspace: Workspace, cautious: bool
) -> tuple[Written, list[FileRow]]:
    """Write and verify the files, and do so again for as long as guards can keep out the inputs that they fail on."""
    written = destination.write(original, workspace, cautious)
    while True:
        verdicts = _verify_and_quantise(written, destination.quantising, original, workspace)
        failing = [(file, each.failed) for file, each in zip(written.files, verdicts, strict=True) if each.failed]
        guards = written.cases.guards_against(dict.fromkeys(title for _, failed in failing for title in failed))
        own = [title for file, failed in failing if file.takes_own_guards for title in failed]
        can_hold = all(file.holds_guards or file.takes_own_guards for file, _ in failing)
        if not (guards and can_hold and written.with_guards):
            break
        workspace.progress("Writing the files again, with guards", None)
        written = written.with_guards(guards, written.cases.guards_against(own))
    for file, verdict in zip(written.files, verdicts, strict=True):
        if verdict.failed and not verdict.row["quantised"] and file.find_wrong_layer:
            verdict.row["first_wrong_layer"] = file.find_wrong_layer(verdict.failed[0])
    return written, [verdict.row for verdict in verdicts]


def _verify_and_quantise(
    written: Written, request: Quantising | None, original: Original, workspace: Workspace
) -> list[Verdict]:
    verdicts = [verify(file, written.cases, original, workspace) for file in written.files]
    if request is None or any(verdict.failed for verdict in verdicts):
        return verdicts
    return [
        quantise(file, verdict, request, written.cases, original, workspace) if file.target.quantisable else verdict
        for file, verdict in zip(written.files, verdicts, strict=True)
    ]


def _check_options(
    formats: Sequence[Format] | None, quantize: str | None, stream: bool, chunk: int | None, onnx_exporter: str | None
) -> None:
    if quantize and formats and Format.TFLITE not in formats:
        raise InputError("--quantize applies to TFLite files. Add tflite to --to.")
    if stream and formats and all(each.framework for each in formats):
        raise InputError("--stream applies to TFLite and ONNX files. Add one of them to --to.")
    if chunk is not None and chunk < 1:
        raise InputError(f"--chunk is the number of frames in one call, so it must be 1 or more, not {chunk}.")
    check_framework(onnx_exporter, "--onnx-exporter")


def _own_data(source: ModelSource, interface: Interface, request: Quantising, workspace: Workspace) -> UserData | None:
    data = source.own_data(workspace, interface)
    if data is None and (request.mode.activations or request.max_error):
        need = f"--quantize {request.mode} calibrates" if request.mode.activations else "--max-error is measured"
        raise InputError(f"{need} on real inputs, so pass --data: an .npz of them, or the model's recordings.")
    return data
