"""The commands of the command line, and how their errors become messages."""

import inspect
from typing import Annotated

import typer

from harness.cli import compare, data, decode, diff, doctor, encode, help_text, info, port, report, sweep, train
from harness.cli.options import INTERRUPTED
from harness.errors import TwinbenchError, os_error_message
from harness.interrupts import was_interrupted
from harness.version import __version__

# The commands in the order in which the help lists them, each with the text that ends its own help.
_COMMANDS = (
    (compare.compare, compare.EPILOG),
    (train.train, train.EPILOG),
    (encode.encode, encode.EPILOG),
    (decode.decode, decode.EPILOG),
    (port.port, port.EPILOG),
    (doctor.doctor, doctor.EPILOG),
    (sweep.sweep, sweep.EPILOG),
    (report.report, report.EPILOG),
    (diff.diff, diff.EPILOG),
    (data.data, data.EPILOG),
    (info.info, info.EPILOG),
)
# The options whose value may be left out, and the value that they then have.
_IMPLIED_VALUES = {"--augment": "all", "--dynamic": "batch,time"}

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=help_text.epilog([help_text.ARM, help_text.WORKLOAD], [compare.EXAMPLE]),
)
for command, epilog in _COMMANDS:
    # Typer would cut off a summary that it takes from the docstring itself, where the terminal is narrow.
    summary = inspect.cleandoc(str(command.__doc__)).partition("\n")[0]
    app.command(short_help=summary, epilog=epilog)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"twinbench {__version__}")
        raise typer.Exit


@app.callback()
def twinbench(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_print_version)] = False,
) -> None:
    """Compare TensorFlow with PyTorch on work that is proved to be the same, and port models between them.

    'twinbench COMMAND --help' describes a command. Each exits with 0 if all is well, 1 if a check failed or the work
    could not be done, 2 for bad usage or input, and 130 when it is interrupted.
    """


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit status. An error that the user can mend is printed as a message."""
    try:
        app(_with_implied_values(arguments), prog_name="twinbench")
    except SystemExit as ending:
        return int(ending.code or 0)
    except KeyboardInterrupt:
        return INTERRUPTED
    except (TwinbenchError, ModuleNotFoundError, MemoryError, OSError) as error:
        return INTERRUPTED if was_interrupted() else _fail(*_message_and_status(error))
    return 0


def _message_and_status(error: Exception) -> tuple[str, int]:
    if isinstance(error, TwinbenchError):
        return str(error), error.exit_status
    if isinstance(error, ModuleNotFoundError):
        return f"This needs the Python package '{error.name}'. Install twinbench with its dependencies.", 1
    if isinstance(error, OSError):
        return os_error_message(error), 1
    return "Out of memory. Lower --batch-size, --window or the model's sizes.", 1


def _with_implied_values(arguments: list[str]) -> list[str]:
    """Give a bare `--augment` or `--dynamic` its value, since Typer has no option whose value may be left out."""
    completed = []
    for position, argument in enumerate(arguments):
        if argument in _IMPLIED_VALUES and not _starts_with_a_value(arguments[position + 1 :]):
            completed.append(f"{argument}={_IMPLIED_VALUES[argument]}")
        else:
            completed.append(argument)
    return completed


def _starts_with_a_value(arguments: list[str]) -> bool:
    """Return whether there is a first argument, and it is neither an option nor a factory."""
    return bool(arguments) and not arguments[0].startswith("-") and ".py:" not in arguments[0]


def _fail(message: str, status: int) -> int:
    """Print an error message, and return `status`."""
    from harness.results.views.terminal import say

    for line in f"Error: {message}".split("\n"):
        say(line, "red", error=True)
    return status
