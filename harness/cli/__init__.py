"""The `twinbench` command. Commands import their work when they run, which keeps `--help` quick."""

import signal
import sys
from typing import Annotated

import typer

from harness.cli import codec, compare, data, doctor, info, port, report, sweep, train
from harness.cli.options import INTERRUPTED
from harness.errors import TwinbenchError
from harness.version import __version__

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    compare.compare,
    train.train,
    codec.encode,
    codec.decode,
    port.port,
    doctor.doctor,
    sweep.sweep,
    report.report,
    report.diff,
    data.data,
    info.info,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"twinbench {__version__}")
        raise typer.Exit


@app.callback()
def twinbench(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Compare TensorFlow with PyTorch on work that is proved to be the same."""


def main() -> None:
    # A request to terminate is treated like Ctrl-C: workers end, and what was measured is kept.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))


def run(arguments: list[str]) -> int:
    try:
        app(_with_default_values(arguments), prog_name="twinbench")
    except SystemExit as ending:
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except TwinbenchError as error:
        return _fail(str(error), error.exit_status)
    except ModuleNotFoundError as error:
        return _fail(f"This needs the Python package '{error.name}'. Install twinbench with its dependencies.", 1)
    except MemoryError:
        return _fail("Out of memory. Lower --batch-size, --window or the model's sizes.", 1)
    except OSError as error:
        return _fail(f"{error.strerror or error}: {error.filename or 'check the free disk space and permissions'}.", 1)
    return 0


def _with_default_values(arguments: list[str]) -> list[str]:
    """Typer has no option whose value may be left out."""
    bare, following = {"--augment": "all", "--dynamic": "batch,time"}, [*arguments[1:], "-"]
    return [
        f"{this}={bare[this]}" if this in bare and (after.startswith("-") or ".py:" in after) else this
        for this, after in zip(arguments, following, strict=False)
    ]


def _fail(message: str, status: int) -> int:
    from harness.results.views.terminal import say

    for line in f"Error: {message}".split("\n"):
        say(line, "red", error=True)
    return status
