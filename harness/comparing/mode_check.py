"""Inside a worker: find out which modes this machine can run."""

from dataclasses import dataclass

from harness.errors import Unavailable
from harness.workers.task import Context, Task

Reasons = dict[str, str | None]
"""By mode: why it is unavailable, or None."""


@dataclass(frozen=True)
class CheckModes(Task[Reasons]):
    modes: list[str]

    def run(self, context: Context) -> Reasons:
        reasons: Reasons = dict.fromkeys(self.modes)
        for mode in self.modes:
            try:
                context.backend.check_mode(mode)
            except Unavailable as error:
                reasons[mode] = str(error)
        return reasons
