"""Inside a worker or a fork server: parting from the terminal, and ending with the parent."""

import contextlib
import ctypes
import fcntl
import os
import signal
import sys
import termios

_PR_SET_PDEATHSIG = 1


def continue_when_orphaned() -> None:
    """Have the kernel send SIGCONT when the parent dies, so that a paused worker finds its socket closed, and ends.

    The kernel wakes a paused orphan by itself only if it falls to a process of another session, which a subreaper need
    not be. SIGKILL would not do: the signal also comes when only the thread that started this process ends.
    """
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGCONT)


def leave_terminal() -> None:
    """Give up the terminal. Code that asked it for a password would be stopped, and wait until the timeout."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if os.getsid(0) != os.getpid():
            fcntl.ioctl(terminal, termios.TIOCNOTTY)
