"""`Passes`: the epoch with which each pass over a pipeline begins."""

import threading
from dataclasses import dataclass
from numbers import Integral

from harness.data.plan import Plan
from harness.errors import InputError

_LOCK = threading.Lock()  # tf.data begins passes from its own threads


@dataclass
class Passes:
    """A pass delivers `epochs` epochs of the plan, or has no end if that is None. The next goes on from there."""

    plan: Plan
    next_epoch: int = 0
    epochs: int | None = 1

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass begin with this epoch. Those after it go on from there."""
        if not isinstance(epoch, Integral) or epoch < 0:
            raise InputError(f"An epoch is a whole number from 0 on, not {epoch!r}.")
        self.next_epoch = int(epoch)

    def begin(self) -> int:
        """Return the first epoch of a pass that begins now. One without an end counts as one epoch."""
        with _LOCK:
            first = self.next_epoch
            self.next_epoch += self.epochs or 1
        return first
