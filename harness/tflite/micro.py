"""Running a file in TFLite Micro, the runtime for microcontrollers, through its Python build."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from harness.results.port_report import MicroRun

_TRIED_ARENA = 2**30  # pages that are not touched cost nothing
_STANDARD_ERROR = 2


def run_in_micro(
    content: bytes, inputs: Sequence[np.ndarray] | None, output_count: int
) -> tuple[MicroRun, list[np.ndarray]]:
    """Return whether the file runs, and its outputs. Without inputs, its kernels are only prepared."""
    from tflite_micro import runtime

    outputs = []
    with tempfile.TemporaryFile() as printed:
        try:
            with _errors_going_to(printed):
                interpreter = runtime.Interpreter.from_bytes(content, arena_size=_TRIED_ARENA)
                if inputs is not None:
                    for number, x in enumerate(inputs):
                        interpreter.set_input(x, number)
                    interpreter.invoke()
                    outputs = [np.array(interpreter.get_output(number)) for number in range(output_count)]
                interpreter.print_allocations()
        except (RuntimeError, ValueError, SystemError) as error:
            return MicroRun(runs=False, problem=_cause(_text(printed)) or str(error), arena_bytes=None), []
        arena = re.search(r"Arena allocation total (\d+) bytes", _text(printed))
    return MicroRun(runs=True, problem=None, arena_bytes=int(arena[1]) if arena else None), outputs


@contextlib.contextmanager
def _errors_going_to(file: IO[bytes]) -> Iterator[None]:
    """It tells the arena's size, and why it fails, only on standard error."""
    before = os.dup(_STANDARD_ERROR)
    os.dup2(file.fileno(), _STANDARD_ERROR)
    try:
        yield
    finally:
        os.dup2(before, _STANDARD_ERROR)
        os.close(before)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")


def _cause(printed: str) -> str:
    if missing := re.search(r"Didn't find op for builtin opcode '(\w+)'", printed):
        return f"it has no kernel for {missing[1]}"
    lines = [re.sub(r"^\S+:\d+ ", "", line.strip()) for line in printed.splitlines() if line.strip()]
    return "; ".join(lines[:2]).rstrip(".")
