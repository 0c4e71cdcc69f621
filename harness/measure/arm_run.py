"""One arm on its way through a comparison: its processes, and the row that they add up to."""

import contextlib
import dataclasses
import functools
import re
import shutil
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from harness.files import replace_folder
from harness.measure.parity import Gate, Observation
from harness.results.records import ArmResult, Interval, Sample
from harness.results.statistics import interval
from harness.workers.launcher import Launcher
from harness.workers.worker import Worker, WorkerFailure
from harness.workloads.arms import Arm
from harness.workloads.description import TrainableWorkload
from harness.workloads.job import Job


@dataclass(eq=False)
class ArmRun:
    arm: Arm
    job: Job
    launcher: Launcher
    weights: Path
    cache: Path
    """Its compilers' cache: empty for its first process, reused by the later ones."""
    row: ArmResult
    found: dict[str, Any] | None = None
    parity_host_bytes: int = 0

    @property
    def running(self) -> bool:
        """A row reads `interrupted` until its arm has failed or finished, which is true whenever Ctrl-C comes."""
        return self.row.status == "interrupted"

    def stop(self, status: str, reason: str) -> None:
        self.row.status, self.row.reason = status, reason

    def check(self, gate: Gate) -> None:
        with self.failure_as_row():
            self.row.parity = gate.check(functools.partial(self._observe, gate.precision))
            if not self.row.parity.passed:
                self.stop("mismatch", self.row.parity.message or "")

    def _observe(self, precision: str, job: Job) -> Observation:
        out = self.weights.with_name("observed.safetensors")
        timed_job = job.to_dict() == self.job.to_dict() and precision == self.launcher.precision
        # Another job, such as one without dropout, must not warm the cache of the timed one.
        cache = self.cache if timed_job else self.cache.with_name(f"{self.cache.name}p")
        arguments = {**self.arguments(job), "out": str(out)}
        launcher = dataclasses.replace(self.launcher, precision=precision)
        reply = launcher.call(self.arm.framework, "harness.measure.observation:observe", arguments, cache)
        self.found, facts = reply.found, reply.answer
        self.row.device, self.row.device_name = self.found["device"], self.found["device_name"]
        self.row.parameters = facts.get("parameters")
        self.parity_host_bytes = max(self.parity_host_bytes, facts["peak_host_bytes"])
        if timed_job:
            self.row.import_s, self.row.setup_s = self.found["import_s"], facts["setup_s"]
            self.row.first_step_s = facts["first_step_s"]
        return Observation(load_file(out), facts)

    def start_timing(self, task: str = "harness.measure.timing:sample") -> Worker:
        return self.launcher.start(self.arm.framework, task, self.arguments(self.job), self.cache)

    def profile(self, folder: Path) -> None:
        """In a process of its own, since a profiler slows what it watches."""
        name, traced = re.sub(r"[^\w.=]+", "-", self.arm.id), self.weights.with_name("trace")
        traced.mkdir()
        try:
            arguments = {**self.arguments(self.job), "folder": str(traced)}
            self.launcher.call(self.arm.framework, "harness.measure.timing:profile", arguments, self.cache)
            replace_folder(traced, folder / name)
            self.row.profile = f"{folder.name}/{name}"
        except WorkerFailure as failure:
            self.row.notes.append(f"It could not be profiled. {failure}")
        finally:
            shutil.rmtree(traced, ignore_errors=True)

    def add_sample(self, figures: dict[str, Any], found: dict[str, Any]) -> None:
        losses, notes = figures.pop("losses"), figures.pop("notes")
        self.row.compiler_flags = figures.pop("compiler_flags")
        self.row.losses = max(self.row.losses, losses, key=len)
        self.row.notes = list(dict.fromkeys([*self.row.notes, *notes]))
        self.row.samples.append(Sample(import_s=found["import_s"], **figures))

    def arguments(self, job: Job) -> dict[str, Any]:
        return {"job": job.to_dict(), "mode": self.arm.mode, "weights": str(self.weights)}

    @contextlib.contextmanager
    def failure_as_row(self) -> Iterator[None]:
        try:
            yield
        except WorkerFailure as failure:
            self.stop(failure.status, str(failure))

    def summarise(self) -> None:
        row, samples = self.row, self.row.samples
        if not samples:
            return
        medians = [sample.step_s for sample in samples]
        seen = [medians[0], *samples[0].turn_step_s]
        row.step_s = interval(medians) if len(samples) > 1 else Interval(medians[0], min(seen), max(seen))
        row.examples_per_s = self.job.plan.epoch_examples / self.job.plan.steps / row.step_s.median
        if isinstance(self.job.workload, TrainableWorkload):
            # Two operations for each, and the backward pass has twice as many as the forward one.
            row.flops_per_s = 6 * self.job.workload.multiply_adds(self.job.settings) * row.examples_per_s or None
        row.import_s = statistics.median(sample.import_s for sample in samples)
        row.setup_s = statistics.median(sample.setup_s for sample in samples)
        first_steps = [sample.first_step_s for sample in samples]
        if row.first_step_s is None:
            row.first_step_s = first_steps.pop(0)
        row.warm_first_step_s = statistics.median(first_steps) if first_steps else None
        row.peak_host_bytes = max(sample.peak_host_bytes for sample in samples)
        row.peak_device_bytes = max(sample.peak_device_bytes or 0 for sample in samples) or None
        shares = [sample.input_wait_share for sample in samples if sample.input_wait_share is not None]
        row.input_wait_share = statistics.median(shares) if shares else None
        if recompilations := sum(sample.recompilations for sample in samples):
            row.notes.append(f"It was retraced or recompiled {recompilations} time(s) inside the timed region.")
        if not np.isfinite(row.losses).all():
            row.notes.append("Its loss stopped being finite while it was timed, which can change its speed.")
