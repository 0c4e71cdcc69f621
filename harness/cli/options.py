"""Options that mean the same in every command."""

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

Data = Annotated[list[str] | None, Option("--data", metavar="PATH", help="A file, folder or glob; repeatable.")]
Paths = Annotated[list[str] | None, Argument(help="Files, folders or globs; the same as --data.")]
Labels = Annotated[str | None, Option(metavar="TABLE", help="For landmarks: a table with the columns path and label.")]
Columns = Annotated[str | None, Option(metavar="LIST", help="Names or 0-based positions: 0-7 or x,y,z.")]
SeriesBy = Annotated[str | None, Option(metavar="COLUMN", help="Split a table into series by this column.")]
Missing = Annotated[str | None, Option(metavar="POLICY", help="For missing values: refuse, interpolate or split.")]
Na = Annotated[list[str] | None, Option(metavar="MARKER", help="A value that means missing, such as -200; repeatable.")]
Separator = Annotated[str | None, Option(metavar="CHAR", help="Between columns, if misread; or tab, whitespace.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark, . or , if it is ambiguous.")]
Header = Annotated[bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")]
SkipRows = Annotated[int | None, Option(metavar="N", help="Lines to skip at the top of each file.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The text encoding, if misread.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet of a workbook.")]

Window = Annotated[int | None, Option(metavar="ROWS", help="Rows in each example.")]
Stride = Annotated[int | None, Option(metavar="ROWS", help="Rows from one window to the next.")]
BatchSize = Annotated[int | None, Option(metavar="N", help="Examples in each step.")]
Seed = Annotated[int | None, Option(metavar="N", help="Fixes synthetic data, weights, order and draws.")]
Augment = Annotated[str | None, Option(metavar="[LIST]", help="Augment: all, or a list such as swap,noise=0.1.")]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting; see 'twinbench info WORKLOAD'.")
]

Device = Annotated[str, Option(metavar="cpu|cuda", help="Where to compute.")]
Threads = Annotated[int | None, Option(metavar="N", help="Threads for each arm.  [default: all cores]")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="The limit for each worker process.")]
Python = Annotated[list[str] | None, Option(metavar="tf|torch=PATH", help="A framework's own interpreter; repeatable.")]
Steps = Annotated[int | None, Option(metavar="N", min=1, help="Recommend for a job of this many steps.")]
Framework = Annotated[str | None, Option(metavar="tf|torch", help="Of the factory.  [default: by its imports]")]

Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write.  [default: a new folder in runs/]")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace this command's files in --out.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of text.")]


_READING = {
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
}


def reads_files(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how files are read. The command finds them through `source_of`."""

    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        command(**{name: value for name, value in given.items() if name not in _READING})

    added = [Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in _READING.items()]
    parameters = [*signature(command).parameters.values(), *added]
    vars(with_options)["__signature__"] = Signature(parameters)
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


def source_of(paths: list[str] | None, options: dict[str, Any]) -> Source | None:
    """The data that a command's options describe. `options` is its `context.params`."""
    names = [field.name for field in dataclasses.fields(Source)[1:]]
    given = {name: options[name] for name in names if options.get(name) is False or options.get(name)}
    if given and not paths:
        raise InputError(f"--{next(iter(given)).replace('_', '-')} says how to read files. Name them with --data.")
    return Source(paths, **given) if paths else None


def settings_of(options: dict[str, Any]) -> dict[str, Any]:
    settings: dict[str, Any] = pairs(options.get("set_"), "--set")
    for name in ("window", "stride", "batch_size", "seed", "augment"):
        if options.get(name) is not None and str(options[name]) != settings.setdefault(name, str(options[name])):
            raise InputError(f"--{name.replace('_', '-')} and --set {name} disagree. Give only one of them.")
    return settings


def pairs(texts: list[str] | None, option: str) -> dict[str, str]:
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"{option} takes KEY=VALUE, but '{text}' has no '='.")
    return {key.strip().replace("-", "_"): value for key, _, value in (text.partition("=") for text in texts or ())}
