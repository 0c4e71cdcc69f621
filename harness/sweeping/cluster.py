"""Running cases on a Dask cluster: each whole on one worker, and one at a time on each machine.

Dask would put as many tasks on a machine as it has workers and threads, so the cases are placed here.
"""

import os
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.errors import InputError, TwinbenchError, Unavailable
from harness.progress import Progress
from harness.sweeping.case_runner import Outcome, run_case
from harness.sweeping.suite import Case

ATTEMPTS = 3
_POLL_S, _CONNECT_S = 0.5, 15


def connect(address: str) -> Any:
    """A client of the scheduler at an address, or in a scheduler file."""
    try:
        from distributed import Client
    except ImportError:
        raise Unavailable("--scheduler needs Dask. Run: pip install 'twinbench[cluster]'") from None
    try:
        where = {"scheduler_file": address} if os.path.isfile(address) else {"address": address}
        return Client(**where, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Start it, or check the address.") from None


def sees_gpu() -> bool:
    """On a worker."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles") or not shutil.which("nvidia-smi"):
        return False
    return b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).stdout


@dataclass
class Dispatcher:
    client: Any
    wait_s: float
    """How long cases wait for a suitable worker while nothing runs."""
    progress: Progress
    running: dict[str, tuple[Case, str, Any]] = field(default_factory=dict)
    """By host: its case, its worker's address and its future."""
    gpus: dict[str, bool] = field(default_factory=dict)
    losses: Counter[str] = field(default_factory=Counter)

    def run(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Outcome]]:
        waiting, busy_at = list(cases), time.monotonic()
        while waiting or self.running:
            workers = self._workers()
            yield from self._collect(workers, waiting)
            self._place(workers, waiting)
            if self.running:
                busy_at = time.monotonic()
            elif waiting and time.monotonic() - busy_at >= self.wait_s:
                kind = "worker with a GPU" if workers else "worker"
                reason = f"The cluster had no {kind} for {self.wait_s:g} s. Start one, or raise --wait."
                yield from ((case, Outcome({}, reason)) for case in waiting)
                return
            elif waiting:
                self.progress(f"Waiting for a worker{' with a GPU' * bool(workers)}", None)
            time.sleep(_POLL_S)

    def _workers(self) -> dict[str, Any]:
        try:
            if self.client.status == "running":
                return dict(self.client.scheduler_info(n_workers=-1)["workers"])
        except (OSError, KeyError):
            pass
        raise TwinbenchError("The scheduler is gone. Finished cases are kept: start it, and run this command again.")

    def _collect(self, workers: dict[str, Any], waiting: list[Case]) -> Iterator[tuple[Case, Outcome]]:
        for host, (case, address, future) in list(self.running.items()):
            if address in workers and not future.done():
                continue
            del self.running[host]
            outcome = _outcome(future) if address in workers else None
            future.cancel()
            if outcome is None:
                self.losses[case.folder] += 1
                if self.losses[case.folder] < ATTEMPTS:
                    self.progress(f"{case.label} lost its worker, and will run again", None)
                    waiting.insert(0, case)
                    continue
            yield case, outcome or Outcome({}, f"It lost its worker {ATTEMPTS} times. Give the workers more memory.")

    def _place(self, workers: dict[str, Any], waiting: list[Case]) -> None:
        """GPU cases choose first, since fewer workers can take them."""
        for case in sorted(waiting, key=lambda case: case.request.device != "cuda"):
            free = (address for address, worker in workers.items() if worker["host"] not in self.running)
            suited = (at for at in free if case.request.device != "cuda" or self._has_gpu(at, workers[at]))
            if address := next(suited, None):
                future = self.client.submit(run_case, case.request, workers=[address], pure=False)
                self.running[workers[address]["host"]] = case, address, future
                waiting.remove(case)
                self.progress(f"{case.label} runs on {address}", None)

    def _has_gpu(self, address: str, worker: dict[str, Any]) -> bool:
        if address not in self.gpus:
            declared = {name.upper(): count for name, count in worker.get("resources", {}).items()}.get("GPU")
            seen = declared is None and self.client.run(sees_gpu, workers=[address], on_error="ignore").get(address)
            self.gpus[address] = bool(declared or seen)
        return self.gpus[address]


def _outcome(future: Any) -> Outcome | None:
    """None if the worker was lost on the way."""
    from distributed import KilledWorker

    try:
        outcome: Outcome = future.result(timeout=60)
    except (KilledWorker, OSError):
        return None
    except Exception as error:
        return Outcome({}, f"The worker could not run it ({error!r}). It needs the same twinbench installed.")
    return outcome
