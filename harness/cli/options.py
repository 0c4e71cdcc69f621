"""The options that several commands share, and the functions that turn them into arguments of the Python API."""

import dataclasses
import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from harness.data.file_source import Source
from harness.errors import InputError

INTERRUPTED = 130
"""The exit status after Ctrl-C."""

Data = Annotated[
    list[str] | None, Option("--data", metavar="PATH", help="A file, folder or glob of your data; repeatable.")
]
Paths = Annotated[list[str] | None, Argument(help="Files, folders or globs of your data; the same as --data.")]
Labels = Annotated[
    str | None,
    Option(metavar="TABLE", help="For the landmarks workload: a table of the clips, with the columns path and label."),
]
Columns = Annotated[
    str | None, Option(metavar="LIST", help="The columns to read, by name or position from 0: x,y,z or 0-7.")
]
SeriesBy = Annotated[
    str | None, Option(metavar="COLUMN", help="Split a table into one series for each value in this column.")
]
Missing = Annotated[
    str | None,
    Option(metavar="POLICY", help="What to do about missing values: refuse, interpolate, or split the series there."),
]
Na = Annotated[list[str] | None, Option(metavar="MARKER", help="A value that means missing, such as -200; repeatable.")]
Separator = Annotated[
    str | None,
    Option(metavar="CHAR", help="What separates the columns: a character, tab or whitespace.  [default: detected]"),
]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark: '.' or ','.  [default: detected]")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns.  [default: detected]")
]
SkipRows = Annotated[int | None, Option(metavar="N", help="Lines to skip at the top of each file.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding, such as utf-8.  [default: detected]")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet to read from a spreadsheet file.")]
Array = Annotated[
    str | None,
    Option(
        metavar="NAMES",
        help="The arrays to read from an .npz, .mat or HDF5 file: A,B gives a series for each, and A+B joins them "
        "as channels.",
    ),
]
Layout = Annotated[
    str | None,
    Option(
        metavar="columns|rows|channels-first",
        help="What a file has: a channel in each column, a whole series in each row as the UCR archive does, or "
        "arrays whose last axis is time.  [default: columns]",
    ),
]
Inherit = Annotated[
    bool,
    Option(
        "--inherit/--no-inherit",
        help="Whether files are read with the options that a trained run was given, where you give none.",
    ),
]

Window = Annotated[int | None, Option(metavar="ROWS", help="Cut the data into windows, or examples, of so many rows.")]
Stride = Annotated[int | None, Option(metavar="ROWS", help="Rows from the start of one window to that of the next.")]
BatchSize = Annotated[int | None, Option(metavar="N", help="Examples in each step.")]
Loss = Annotated[
    str | None,
    Option(
        metavar="mse|l1|cross-entropy|bce",
        help="The loss for a factory's model, in the place of its own.  [default: by its targets, or mse]",
    ),
]
Seed = Annotated[
    int | None,
    Option(metavar="N", help="The seed for synthetic data, initial weights, the order of examples and random draws."),
]
Augment = Annotated[
    str | None,
    Option(metavar="[LIST]", help="The augmentations to apply, such as scale,noise=0.1. Without a list, all."),
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting of the workload; repeatable. 'twinbench info WORKLOAD' lists them.",
    ),
]

Device = Annotated[str, Option(metavar="cpu|cuda", help="Compute on the CPU, or on an NVIDIA GPU.")]
Threads = Annotated[int | None, Option(metavar="N", help="CPU threads to compute with.  [default: all cores]")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="The time limit for each task of a worker process.")]
Python = Annotated[
    list[str] | None,
    Option(metavar="tf|torch=PATH", help="Run a framework with the Python of another environment; repeatable."),
]
Steps = Annotated[
    int | None, Option(metavar="N", min=1, help="Recommend an arm for a job of so many steps, start-up included.")
]
Framework = Annotated[
    str | None,
    Option(metavar="tf|torch", help="The framework that the factory uses.  [default: the one that its file imports]"),
]

Codec = Annotated[Path, Argument(help="The codec: a folder from 'twinbench train', or a .safetensors file in it.")]
CodecFramework = Annotated[
    str | None,
    Option(metavar="tf|torch", help="The framework to run the codec in.  [default: the one that trained it]"),
]
Chunk = Annotated[int, Option(metavar="FRAMES", help="Frames to give the codec at once; 1 goes frame by frame.")]

Out = Annotated[Path | None, Option(metavar="DIR", help="The folder to write to.  [default: a new one in runs/]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace this command's files in --out.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]

_READING_OPTIONS = {
    "columns": Columns,
    "series_by": SeriesBy,
    "missing": Missing,
    "na": Na,
    "separator": Separator,
    "decimal": Decimal,
    "header": Header,
    "skip_rows": SkipRows,
    "encoding": Encoding,
    "sheet": Sheet,
    "array": Array,
    "layout": Layout,
}
# The settings that have an option of their own, besides `--set`.
_SETTING_OPTIONS = ("window", "stride", "batch_size", "seed", "augment")


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how files are read to a command, which gets their values through `source_of`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        command(**{name: value for name, value in given.items() if name not in _READING_OPTIONS})

    # Typer finds a command's options in its signature and its annotations.
    parameters = list(signature(command).parameters.values())
    for name, annotation in _READING_OPTIONS.items():
        parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    vars(with_options)["__signature__"] = Signature(parameters)
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def source_of(paths: list[str] | None, options: dict[str, Any]) -> Source | None:
    """Return the files and how to read them, or None without files. `options` is the command's `context.params`.

    With --resume, the source may have options and no paths: it stands for the run's own files.
    """
    given: dict[str, Any] = {}
    for field in dataclasses.fields(Source):
        value = options.get(field.name)
        if field.name != "paths" and value != field.default and (value or value is False):  # --no-header gives False
            given[field.name] = value
    if paths or (given and options.get("resume")):
        return Source(paths or (), **given)
    if given:
        raise InputError(f"{_flag(next(iter(given)))} says how to read files. Name them with --data.")
    return None


def settings_of(options: dict[str, Any]) -> dict[str, str]:
    """Return the settings from `--set` and from options such as `--window`. `options` is `context.params`."""
    settings = pairs(options.get("set_"), "--set")
    for name in _SETTING_OPTIONS:
        if options.get(name) is None:
            continue
        value = str(options[name])
        if name in settings and settings[name] != value:
            raise InputError(f"{_flag(name)} and --set {name} disagree. Give only one of them.")
        settings[name] = value
    return settings


def pairs(texts: list[str] | None, option: str) -> dict[str, str]:
    """Return the values of a repeatable KEY=VALUE option by their keys. `option` is its flag, for the error."""
    values = {}
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{option} takes KEY=VALUE, but '{text}' has no '='.")
        key, _, value = text.partition("=")
        values[key.strip().replace("-", "_")] = value
    return values


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"
