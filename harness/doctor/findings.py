"""What an examination collects, inside its worker."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness.errors import InputError
from harness.model.factory import Factory
from harness.workers.task_loop import Emit


@dataclass(frozen=True)
class Finding:
    check: str
    evidence: str
    place: str
    cure: str
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass
class Examination:
    factory: Factory
    emit: Emit
    timeout: float | None
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def find(self, check: str, evidence: str, place: str, cure: str, **figures: Any) -> None:
        self.findings.append(Finding(check, evidence, place, cure, figures))

    def found(self, check: str) -> bool:
        return any(finding.check == check for finding in self.findings)

    @contextmanager
    def stage(self, doing: str) -> Iterator[None]:
        """What the user's code raises in it, or where it hangs, is reported with their own line."""
        self.emit({"doing": doing})
        watchdog = threading.Timer(
            min(self.timeout or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX), self._give_up, [doing]
        )
        watchdog.daemon = True
        watchdog.start()
        try:
            with self.factory.blamed(doing):
                yield
        finally:
            watchdog.cancel()

    @contextmanager
    def checking(self, *checks: str) -> Iterator[None]:
        """An experiment that cannot be made is skipped, with its reason, and the others go on."""
        try:
            with self.stage(f"Checking for {', '.join(checks)}"):
                yield
            self.checked += [check for check in checks if check not in (*self.checked, *self.skipped)]
        except InputError as error:
            self.skipped |= dict.fromkeys(checks, str(error).removeprefix(f"{self.factory}: "))

    def _give_up(self, doing: str) -> None:
        main = threading.main_thread().ident
        frames = sorted(
            sys._current_frames().items(), key=lambda item: item[0] == main
        )  # tf.data has threads of its own
        places = (self.factory.place(traceback.extract_stack(frame)) for _, frame in frames)
        place = next(filter(None, places), self.factory.definition())
        reason = f"{self.factory}: {doing} was still running after {self.timeout:g} s, at {place}"
        self.emit({"failure": "input", "reason": f"{reason}. If it is only slow, raise --timeout."})
