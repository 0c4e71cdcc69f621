"""What one command works with: its launcher, a scratch folder, a way to show progress, and workers that last."""

import contextlib
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.progress import Progress
from harness.scratch import scratch_folder
from harness.workers.fork_server import fork_servers
from harness.workers.launcher import Launcher
from harness.workers.messages import Cause, WorkerFailure
from harness.workers.task import Context, Reply, Task
from harness.workers.worker import Listener, Worker


class _StartFramework(Task[None]):
    """Do nothing, which fails if the framework is not installed."""

    def run(self, context: Context) -> None:
        pass


@dataclass
class Workspace:
    launcher: Launcher
    folder: Path
    progress: Progress
    _workers: dict[str, Worker] = field(default_factory=dict)

    def call(self, framework: str, task: Task[Reply], listener: Listener | None = None) -> Reply:
        """Run a task in this framework's lasting worker, which still holds what earlier tasks have loaded."""
        if framework not in self._workers:
            self._workers[framework] = self.launcher.start(framework)
        try:
            return self._workers[framework].call(task, listener)
        except WorkerFailure:
            self.end_worker(framework)
            raise

    def is_installed(self, framework: str) -> bool:
        try:
            self.call(framework, _StartFramework())
        except WorkerFailure as failure:
            if failure.cause is not Cause.UNAVAILABLE:
                raise
            return False
        return True

    @property
    def started(self) -> list[str]:
        """The frameworks that have a lasting worker now."""
        return list(self._workers)

    def end_worker(self, framework: str) -> None:
        if framework in self._workers:
            self._workers.pop(framework).end()

    def end_workers(self) -> None:
        for framework in list(self._workers):
            self.end_worker(framework)


@contextlib.contextmanager
def open_workspace(launcher: Launcher, progress: Progress) -> Iterator[Workspace]:
    """Yield a workspace. When the block ends, so do its workers and its scratch folder."""
    with fork_servers(), scratch_folder() as folder:
        workspace = Workspace(dataclasses.replace(launcher, scratch=folder), folder, progress)
        try:
            yield workspace
        finally:
            workspace.end_workers()
