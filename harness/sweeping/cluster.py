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
from typing import Any, NamedTuple

from harness.errors import InputError, TwinbenchError, Unavailable
from harness.progress import Progress
from harness.sweeping.case_runner import Outcome, run_case_on_cluster
from harness.sweeping.suite import Case

ATTEMPTS = 3
_POLL_S = 0.5
_CONNECT_S = 15


class _DaskWorker(NamedTuple):
    address: str
    host: str
    resources: dict[str, float]


class _RunningCase(NamedTuple):
    case: Case
    worker_address: str
    future: Any


def connect(address: str) -> Any:
    """Return a Dask client of the scheduler at `address`, which may also be the path of a scheduler file."""
    try:
        from distributed import Client
    except ImportError:
        raise Unavailable("--scheduler needs Dask. Run: pip install distributed") from None
    try:
        where = {"scheduler_file": address} if os.path.isfile(address) else {"address": address}
        return Client(**where, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"No Dask scheduler answers at {address} ({error}). Start it, or check the address.") from None


def sees_gpu() -> bool:
    """Return whether this process may use an NVIDIA GPU. It is run on the cluster's workers."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles") or not shutil.which("nvidia-smi"):
        return False
    return b"GPU" in subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).stdout


@dataclass
class Dispatcher:
    """Gives cases to the workers of a cluster, and runs a case again if its worker is lost."""

    client: Any
    wait_s: float
    """How long cases wait for a suitable worker while nothing runs."""
    progress: Progress
    running_by_host: dict[str, _RunningCase] = field(default_factory=dict)
    has_gpu_by_address: dict[str, bool] = field(default_factory=dict)
    lost_workers: Counter[str] = field(default_factory=Counter)
    """How often each case has lost its worker, by the case's folder."""

    def run(self, cases: Sequence[Case]) -> Iterator[tuple[Case, Outcome]]:
        """Yield each case with its outcome, in the order in which they end."""
        waiting = list(cases)
        last_busy = time.monotonic()
        while waiting or self.running_by_host:
            workers = self._workers()
            yield from self._collect_ended(workers, waiting)
            self._start_waiting(workers, waiting)
            if self.running_by_host:
                last_busy = time.monotonic()
            elif waiting:
                # Any idle worker takes a case for the CPU, so if there are workers, it is a GPU that is lacking.
                lacking = "worker with a GPU" if workers else "worker"
                if time.monotonic() - last_busy >= self.wait_s:
                    reason = f"The cluster had no {lacking} for {self.wait_s:g} s. Start one, or raise --wait."
                    yield from ((case, Outcome({}, reason)) for case in waiting)
                    return
                self.progress(f"Waiting for a {lacking}", None)
            time.sleep(_POLL_S)

    def _workers(self) -> list[_DaskWorker]:
        """Return the workers that the scheduler has now."""
        try:
            if self.client.status == "running":
                found = self.client.scheduler_info(n_workers=-1)["workers"]
                return [
                    _DaskWorker(address, info["host"], info.get("resources", {})) for address, info in found.items()
                ]
        except (OSError, KeyError):
            pass
        raise TwinbenchError("The scheduler is gone. Finished cases are kept: start it, and run this command again.")

    def _collect_ended(self, workers: list[_DaskWorker], waiting: list[Case]) -> Iterator[tuple[Case, Outcome]]:
        """Yield the cases that have ended. One that lost its worker goes back to `waiting` while it has attempts."""
        addresses = {worker.address for worker in workers}
        for host, (case, address, future) in list(self.running_by_host.items()):
            if address in addresses and not future.done():
                continue
            del self.running_by_host[host]
            outcome = _outcome_of(future) if address in addresses else None
            future.cancel()
            if outcome is not None:
                yield case, outcome
                continue
            self.lost_workers[case.folder] += 1
            if self.lost_workers[case.folder] < ATTEMPTS:
                self.progress(f"{case.label} lost its worker, and will run again", None)
                waiting.insert(0, case)
            else:
                yield case, Outcome({}, f"It lost its worker {ATTEMPTS} times. Give the workers more memory.")

    def _start_waiting(self, workers: list[_DaskWorker], waiting: list[Case]) -> None:
        """Start each waiting case that has a free worker. GPU cases choose first, since fewer workers can take them."""
        for case in sorted(waiting, key=lambda case: case.request.device != "cuda"):
            if worker := self._free_worker_for(case, workers):
                future = self.client.submit(run_case_on_cluster, case.request, workers=[worker.address], pure=False)
                self.running_by_host[worker.host] = _RunningCase(case, worker.address, future)
                waiting.remove(case)
                self.progress(f"{case.label} runs on {worker.address}", None)

    def _free_worker_for(self, case: Case, workers: list[_DaskWorker]) -> _DaskWorker | None:
        needs_gpu = case.request.device == "cuda"
        for worker in workers:
            if worker.host not in self.running_by_host and (not needs_gpu or self._has_gpu(worker)):
                return worker
        return None

    def _has_gpu(self, worker: _DaskWorker) -> bool:
        """Return whether the worker declares the resource GPU or, if it says nothing about that, finds one."""
        if worker.address not in self.has_gpu_by_address:
            resources = {name.upper(): count for name, count in worker.resources.items()}
            if "GPU" in resources:
                has_gpu = bool(resources["GPU"])
            else:
                answers = self.client.run(sees_gpu, workers=[worker.address], on_error="ignore")
                has_gpu = bool(answers.get(worker.address))
            self.has_gpu_by_address[worker.address] = has_gpu
        return self.has_gpu_by_address[worker.address]


def _outcome_of(future: Any) -> Outcome | None:
    """Return the outcome of a task that is done, or None if its worker was lost before it could be fetched."""
    from distributed import KilledWorker

    try:
        outcome: Outcome = future.result(timeout=60)
    except (KilledWorker, OSError):
        return None
    except Exception as error:
        return Outcome({}, f"The worker could not run it ({error!r}). It needs the same twinbench installed.")
    return outcome
