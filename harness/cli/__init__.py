"""The `twinbench` command line. Each command has a module here, which parses its options and prints its result.

This module imports next to nothing, so that Ctrl-C is handled from the start. A command imports what it needs only when
it runs, which keeps `--help` quick.
"""

import signal
import sys

from harness import interrupts, streams
from harness.errors import NEEDS_LINUX


def main() -> None:
    """Run the command line of this process, and exit with its status."""
    if sys.platform == "win32":
        sys.exit(f"Error: {NEEDS_LINUX}")
    try:
        interrupts.interrupt_on_signals()
        streams.make_forgiving()
        status = run(sys.argv[1:])
        interrupts.ignore_signals()
    except BaseException as error:
        # An import that is interrupted may raise anything.
        if not (interrupts.was_interrupted() or isinstance(error, KeyboardInterrupt)):
            raise
        interrupts.ignore_signals()
        status = 128 + signal.SIGINT
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run one command line and return its exit status."""
    from harness.cli import commands

    return commands.run(arguments)
