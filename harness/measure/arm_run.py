"""One arm on its way through a comparison: its processes, and the row that they add up to.

One of its processes is a true cold start, with its own import and empty compiler caches. The row's start-up and memory
come from that one. All others are forked, which saves their imports.
"""

import contextlib
import dataclasses
import re
import shutil
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from harness.files import replacing_folder
from harness.measure.observation import AnswerInputs, Observation, Observe, StartArm, StartUp, TraceArm
from harness.measure.parity import Gate
from harness.measure.timing import ProfileArm, TimeArm, Timing
from harness.results.records import ArmResult, Interval, Sample
from harness.results.statistics import interval
from harness.results.statuses import ArmStatus
from harness.workers.launcher import Launcher
from harness.workers.messages import Cause, WorkerFailure
from harness.workers.worker import Worker
from harness.workloads.arms import Arm
from harness.workloads.contract import FrameworkInfo, Trace
from harness.workloads.description import Tensors
from harness.workloads.job import Job

_STATUSES = {Cause.UNAVAILABLE: ArmStatus.UNAVAILABLE, Cause.TIMEOUT: ArmStatus.TIMEOUT}


@dataclass(frozen=True)
class OwnStart:
    """The start of a process that imported its framework itself."""

    import_s: float
    start_up: StartUp


@dataclass(frozen=True)
class RoundFigures:
    """What a round has found out about one arm, beyond the `Timing` of the arm's own process."""

    number: int
    step_s: float
    turn_step_s: list[float]
    other_cores: float | None
    busy: bool
    started_alone: bool


@dataclass(eq=False)
class ArmRun:
    arm: Arm
    job: Job
    launcher: Launcher
    weights: Path
    cache: Path
    """Its compilers' cache: empty for its cold start, and reused by the later processes."""
    row: ArmResult
    framework_info: FrameworkInfo | None = None
    parity_host_bytes: int = 0
    own_starts: list[OwnStart] = field(default_factory=list)
    """The first is the cold start. There are more only where workers cannot be forked."""
    warm_first_steps: list[float] = field(default_factory=list)
    may_share_start: bool = False
    """Whether it may start beside other arms even before its first step on a warm cache has been timed."""
    compiles_anew: bool = False
    """Whether its next start will find nothing of use in its cache."""
    _first_step_s: float = 0.0
    _starts_before_sample: tuple[int, int] = (0, 0)
    """How long `own_starts` and `warm_first_steps` were before the last sample."""

    @property
    def running(self) -> bool:
        """A row reads `interrupted` until its arm has failed or finished, which is true whenever Ctrl-C comes."""
        return self.row.status == ArmStatus.INTERRUPTED

    def stop(self, status: ArmStatus, reason: str) -> None:
        self.row.status = status
        self.row.reason = reason

    @contextlib.contextmanager
    def failure_as_row(self) -> Iterator[None]:
        """End the arm with the reason of any worker that fails in the block, and let the comparison go on."""
        try:
            yield
        except WorkerFailure as failure:
            self.stop(_STATUSES.get(failure.cause, ArmStatus.FAILED), str(failure))

    def check(self, gate: Gate, allow_different: bool = False) -> None:
        with self.failure_as_row():
            self.row.parity = gate.check(_Observer(self, gate.precision))
            if not self.row.parity.passed:
                self.fail_parity(allow_different)

    def fail_parity(self, allow_different: bool) -> None:
        assert self.row.parity is not None
        if allow_different:
            self.row.notes.append(f"It failed parity. {self.row.parity.message}")
        else:
            self.stop(ArmStatus.MISMATCH, self.row.parity.message or "")

    def answers(self) -> list[Tensors]:
        """Return an inference arm's outputs for each input. This is its cold start too, unless it has had one."""
        with self.launcher.start(self.arm.framework, self.cache, cold=not self.own_starts) as worker:
            outputs, start_up = worker.call(AnswerInputs(self.job, self.arm.mode, self.weights))
        self.note_start(worker, start_up, is_cold=not self.own_starts)
        return outputs

    def note_start(self, worker: Worker, start_up: StartUp, is_cold: bool) -> None:
        """Keep what a process has found out about the machine, and its start-up if it was the cold start."""
        self.framework_info = info = worker.started.framework
        self.row.device = info.device if info else "cpu"
        self.row.device_name = info.device_name if info else None
        self.parity_host_bytes = max(self.parity_host_bytes, start_up.peak_host_bytes)
        if is_cold:
            self.own_starts.append(OwnStart(worker.started.import_s, start_up))

    def other_cache(self, purpose: str) -> Path:
        """Return a cache for work that must not warm that of the timed job, nor be helped by it."""
        return self.cache.with_name(f"{self.cache.name}-{purpose}")

    def start_cold(self) -> None:
        """Take the cold start now, and not in the first round."""
        with self.failure_as_row(), self.launcher.start(self.arm.framework, self.cache, cold=True) as worker:
            start_up = worker.call(StartArm(self.job, self.arm.mode, self.weights))
            self.note_start(worker, start_up, is_cold=True)

    def timing_task(self) -> TimeArm:
        return TimeArm(self.job, self.arm.mode, self.weights)

    def start_timing(self) -> Worker:
        """Start a process for one sample. It is the cold start, unless parity has run on the very same job."""
        worker = self.launcher.start(self.arm.framework, self.cache, cold=not self.own_starts)
        worker.submit(self.timing_task())
        return worker

    def add_sample(self, figures: RoundFigures, timing: Timing, worker: Worker) -> None:
        """Add a process's sample. Start-up figures that it could not measure are those of the last one that could."""
        self._starts_before_sample = (len(self.own_starts), len(self.warm_first_steps))
        if figures.started_alone:
            self._first_step_s = timing.start_up.first_step_s
        if figures.started_alone and self.own_starts:
            self.warm_first_steps.append(timing.start_up.first_step_s)
        if figures.started_alone and not worker.is_forked:
            self.own_starts.append(OwnStart(worker.started.import_s, timing.start_up))
        self.row.compiler_flags = timing.compiler_flags
        self.row.compilations = timing.compilations
        self.row.losses = max(self.row.losses, timing.losses, key=len)
        self.row.notes = list(dict.fromkeys([*self.row.notes, *timing.notes]))
        own_start = self.own_starts[-1]
        # A forked process counts only those pages of the framework's libraries that it touches again, so it shows
        # less than a process of its own. It shows more only if the arm's memory grows as it runs.
        peak_host_bytes = max(timing.start_up.peak_host_bytes, own_start.start_up.peak_host_bytes)
        sample = Sample(
            round=figures.number,
            import_s=own_start.import_s,
            setup_s=own_start.start_up.setup_s,
            first_step_s=self._first_step_s,
            warm_up_steps=timing.warm_up_steps,
            turn_step_s=figures.turn_step_s,
            step_s=figures.step_s,
            input_wait_share=timing.input_wait_share,
            recompilations=timing.recompilations,
            peak_host_bytes=peak_host_bytes,
            peak_device_bytes=timing.peak_device_bytes,
            forked=worker.is_forked,
            other_cores=figures.other_cores,
            busy=figures.busy,
            latency_s=timing.latency.median_s if timing.latency else None,
            tail_latency_s=timing.latency.tail_s if timing.latency else None,
        )
        self.row.samples.append(sample)

    def discard_last_sample(self) -> None:
        """Forget the last sample, and the start of its process. If that was the cold start, the next one is."""
        self.row.samples.pop()
        own_starts, warm_first_steps = self._starts_before_sample
        del self.own_starts[own_starts:]
        del self.warm_first_steps[warm_first_steps:]
        if not self.own_starts:
            shutil.rmtree(self.cache)

    def profile(self, folder: Path) -> None:
        """Save a trace into the folder. It takes a process of its own, since a profiler slows what it watches."""
        name = re.sub(r"[^\w.=]+", "-", self.arm.id)
        traced = self.weights.with_name("trace")
        traced.mkdir()
        try:
            task = ProfileArm(self.job, self.arm.mode, self.weights, traced)
            self.launcher.call(self.arm.framework, task, cache=self.cache)
            with replacing_folder(folder / name) as partial:
                shutil.copytree(traced, partial, dirs_exist_ok=True)
            self.row.profile = f"{folder.name}/{name}"
        except WorkerFailure as failure:
            self.row.notes.append(f"It could not be profiled. {failure}")
        finally:
            shutil.rmtree(traced, ignore_errors=True)

    def summarise(self) -> None:
        """Fill the row from what its processes have measured."""
        if self.own_starts:
            self._summarise_start()
        if self.row.samples:
            self._summarise_steps()

    def _summarise_start(self) -> None:
        row, starts = self.row, self.own_starts
        row.import_s = statistics.median(start.import_s for start in starts)
        row.setup_s = statistics.median(start.start_up.setup_s for start in starts)
        row.first_step_s = starts[0].start_up.first_step_s
        row.warm_first_step_s = statistics.median(self.warm_first_steps) if self.warm_first_steps else None
        peaks = [start.start_up.peak_host_bytes for start in starts]
        row.peak_host_bytes = max(peaks + [sample.peak_host_bytes for sample in row.samples])

    def _summarise_steps(self) -> None:
        row, samples, job = self.row, self.row.samples, self.job
        if len(samples) > 1:
            row.step_s = interval([sample.step_s for sample in samples])
        else:
            seen = [samples[0].step_s, *samples[0].turn_step_s]
            row.step_s = Interval(samples[0].step_s, min(seen), max(seen))
        row.latency_s = _over_rounds([sample.latency_s for sample in samples if sample.latency_s])
        row.tail_latency_s = _over_rounds([sample.tail_latency_s for sample in samples if sample.tail_latency_s])
        row.examples_per_s = job.examples_per_step / row.step_s.median
        if job.trains and (multiply_adds := job.model.multiply_adds(job.settings)):
            # Each is two operations, and the backward pass has twice as many as the forward one.
            row.flops_per_s = 6 * multiply_adds * row.examples_per_s
        row.peak_device_bytes = max(sample.peak_device_bytes or 0 for sample in samples) or None
        shares = [sample.input_wait_share for sample in samples if sample.input_wait_share is not None]
        row.input_wait_share = statistics.median(shares) if shares else None
        if job.opening_steps > 1:
            traces = f" It traced or compiled {row.compilations} time(s) in all." if row.compilations else ""
            row.notes.append(f"Its first step is one batch of each of {job.opening_steps} shapes.{traces}")
        if recompilations := sum(sample.recompilations for sample in samples):
            row.notes.append(f"It was retraced or recompiled {recompilations} time(s) inside the timed region.")
        if not np.isfinite(row.losses).all():
            row.notes.append("Its loss stopped being finite while it was timed, which can change its speed.")


def _over_rounds(values: Sequence[float]) -> Interval | None:
    if len(values) > 1:
        return interval(values)
    return Interval(values[0], values[0], values[0]) if values else None


def begin_imports(runs: Sequence[ArmRun]) -> None:
    """Start the arms' fork servers, side by side. An arm's first worker waits for its server."""
    running = [run for run in runs if run.running]
    for run in running:
        run.launcher.preload(run.arm.framework, [run.arm.mode])
    for run in running:
        run.launcher.end_preloading(run.arm.framework)


def import_frameworks(runs: Sequence[ArmRun]) -> None:
    """Start the arms' fork servers, and wait for them. This also brings the libraries into the disk's cache."""
    begin_imports(runs)
    for run in runs:
        if run.running:
            run.launcher.wait_for_imports(run.arm.framework)


@dataclass(frozen=True)
class _Observer:
    """Runs an arm for the parity gate."""

    run: ArmRun
    precision: str

    @property
    def _launcher(self) -> Launcher:
        return dataclasses.replace(self.run.launcher, precision=self.precision)

    def _own(self, job: Job) -> Job:
        """Return the arm's own job with the settings of the gate's, which may be that of the other side."""
        return dataclasses.replace(self.run.job.for_parity(), settings=job.settings)

    def observe(self, job: Job) -> Observation:
        run, job = self.run, self._own(job)
        # Parity on the timed job itself doubles as the cold start. Another job, such as one without dropout, cannot.
        is_timed_job = job == run.job and self.precision == run.launcher.precision
        is_cold_start = is_timed_job and not run.own_starts
        cache = run.cache if is_timed_job else run.other_cache("parity")
        with self._launcher.start(run.arm.framework, cache, cold=is_cold_start) as worker:
            observation, start_up = worker.call(Observe(job, run.arm.mode, run.weights))
        run.note_start(worker, start_up, is_cold_start)
        run.row.parameters = observation.parameters
        return observation

    def trace(self, job: Job) -> Trace:
        task = TraceArm(self._own(job), self.run.arm.mode, self.run.weights)
        try:
            return self._launcher.call(self.run.arm.framework, task, cache=self.run.other_cache("parity"))
        except WorkerFailure:  # the mismatch is what matters, with or without its layer
            return []
