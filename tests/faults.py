"""Planting faults inside real workers."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from harness.workers.task import Task
from harness.workers.worker import Worker

_SUBMIT = Worker.submit


@dataclass(frozen=True)
class WithFault(Task):
    task: Task
    fault: Callable

    def __str__(self):
        return str(self.task)

    def run(self, context):
        with pytest.MonkeyPatch.context() as patch:
            self.fault(patch, context.framework, self.task)
            return self.task.run(context)


def plant(monkeypatch, fault):
    """Run the module-level function `fault(patch, framework, task)` in the worker, before each task."""
    monkeypatch.setattr(Worker, "submit", lambda worker, task: _SUBMIT(worker, WithFault(task, fault)))
