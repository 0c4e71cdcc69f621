"""Stopping on request: Ctrl-C, `kill` and a closed terminal all raise `KeyboardInterrupt`."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
# A shell that loses its terminal, and `timeout`, send their signal twice. The second must not stop the clearing up.
_REPEAT_S = 1.0
_RETRY_S = 0.05

_last_interrupt: float | None = None


def interrupt_on_signals() -> None:
    """Let each of the signals interrupt this process. Under `nohup`, a hang-up stays ignored."""
    for number in _SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    sys.unraisablehook = _interrupt_again


def ignore_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def was_interrupted() -> bool:
    return _last_interrupt is not None


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold the signals back until the block ends. It is for the short time in which a result is being stored."""
    if threading.current_thread() is not threading.main_thread():  # no other is ever interrupted
        yield
        return
    held: list[int] = []
    handled = [number for number in _SIGNALS if callable(signal.getsignal(number))]
    before = {number: signal.signal(number, lambda number, frame: held.append(number)) for number in handled}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


def _interrupt(number: int, frame: FrameType | None) -> None:
    global _last_interrupt
    if _last_interrupt is None or time.monotonic() - _last_interrupt > _REPEAT_S:
        _last_interrupt = time.monotonic()
        raise KeyboardInterrupt


def _interrupt_again(unraisable: Any) -> None:
    """Repeat an interrupt that has struck a finaliser, where Python would print it and go on."""
    global _last_interrupt
    if not isinstance(unraisable.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(unraisable)
        return
    _last_interrupt = None
    main_thread = threading.main_thread().ident or 0
    threading.Timer(_RETRY_S, signal.pthread_kill, [main_thread, signal.SIGINT]).start()
