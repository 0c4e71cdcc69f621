"""An examination: what the doctor's checks collect inside their worker, and how each is watched over."""

import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness.errors import InputError
from harness.model.factory import Factory
from harness.results.documents import DoctorFinding
from harness.workers.messages import Cause, Failure
from harness.workers.task import Activity


@dataclass
class Examination:
    factory: Factory
    emit: Callable[[object], None]
    timeout: float | None
    findings: list[DoctorFinding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each check that could not be made was skipped."""
    notes: list[str] = field(default_factory=list)

    def find(self, check: str, evidence: str, place: str, cure: str, **figures: Any) -> None:
        """Record a finding."""
        self.findings.append(DoctorFinding(check=check, evidence=evidence, place=place, cure=cure, figures=figures))

    def found(self, check: str) -> bool:
        return any(finding["check"] == check for finding in self.findings)

    @contextmanager
    def stage(self, doing: str) -> Iterator[None]:
        """Run the block under a time limit. An error or a hang in it is reported with the user's own line."""
        self.emit(Activity(doing))
        limit = min(self.timeout or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX)
        watchdog = threading.Timer(limit, self._give_up, [doing])
        watchdog.daemon = True
        watchdog.start()
        try:
            with self.factory.blamed(doing):
                yield
        finally:
            watchdog.cancel()

    @contextmanager
    def checking(self, *checks: str) -> Iterator[None]:
        """Run the block as these checks. If it cannot be run, they are skipped with its reason, and others go on."""
        try:
            with self.stage(f"Checking for {', '.join(checks)}"):
                yield
            self.checked += [check for check in checks if check not in (*self.checked, *self.skipped)]
        except InputError as error:
            self.skipped |= dict.fromkeys(checks, str(error).removeprefix(f"{self.factory}: "))

    def _give_up(self, doing: str) -> None:
        # tf.data runs the user's code in threads of its own, so the main thread is looked at last.
        main = threading.main_thread().ident
        frames = sorted(sys._current_frames().items(), key=lambda item: item[0] == main)
        places = (self.factory.place(traceback.extract_stack(frame)) for _, frame in frames)
        place = next(filter(None, places), self.factory.definition())
        reason = f"{self.factory}: {doing} was still running after {self.timeout:g} s, at {place}"
        self.emit(Failure(Cause.BAD_INPUT, f"{reason}. If it is only slow, raise --timeout."))
