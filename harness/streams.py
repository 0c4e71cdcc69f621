"""Standard streams that never cost a result: they may be closed, and may be unable to spell a character."""

import errno
import io
import os
import sys
from typing import Any

# A pipe whose reader has ended, a terminal that has hung up, and a stream that is not open for writing.
_GONE = (errno.EPIPE, errno.EIO, errno.EBADF)


class _Output(io.FileIO):
    """Drops what nobody reads. What is only a log is also dropped if the disk is full."""

    def __init__(self, descriptor: int, is_log: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.is_log = is_log

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.is_log or error.errno in _GONE:
                return len(data)
            self.is_log = True  # or flushing at exit would fail again
            raise OSError(error.errno, error.strerror, "the standard output") from None


def make_forgiving(only_logs: bool = False) -> None:
    """Replace `sys.stdout` and `sys.stderr`. With `only_logs`, no failure to write is ever raised."""
    # A standard stream that is closed would give its number to the next file that is opened.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = _text_stream(_Output(1, only_logs), sys.stdout)
    sys.stderr = _text_stream(_Output(2, is_log=True), sys.stderr)


def _text_stream(output: _Output, before: Any) -> io.TextIOWrapper:
    encoding = before.encoding if before else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(output), encoding, errors="backslashreplace", line_buffering=True)
