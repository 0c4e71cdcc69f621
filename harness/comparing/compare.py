"""`twinbench compare`: from a request to a stored result and its report."""

import dataclasses
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.comparing.stages import PROFILES_FOLDER, Comparison
from harness.data.file_source import Source, as_source
from harness.errors import InputError
from harness.files import PathLike, check_output_folder, make_output_folder, scratch_folder
from harness.measure.schedule import SHORTEST_SAMPLE_S, Schedule
from harness.model.factory import is_factory
from harness.model.generated_workload import GENERATED_WORKLOAD
from harness.progress import Progress, silent
from harness.results.phrases import setting_text
from harness.results.records import Result
from harness.results.statistics import MIN_SAMPLES
from harness.results.storage import HTML_FILE, RESULT_FILE, is_our_report, save_result
from harness.workers.launcher import Launcher
from harness.workloads import find_workload
from harness.workloads.arms import choose_arms
from harness.workloads.preparation import prepare_job


@dataclass(frozen=True)
class Request:
    """All that decides what a comparison measures. The fields are `compare`'s arguments."""

    workload: str = "frae"
    data: Source | None = None
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    arms: str | Sequence[str] | None = None
    device: str = "cpu"
    threads: int | None = None
    precision: str = "float32"
    loss: str | None = None
    framework: str | None = None
    profile: bool = False
    rounds: int = MIN_SAMPLES
    budget: float | None = None
    quick: bool = False
    target_loss: float | None = None
    max_epochs: int = 50
    timeout: float | None = 900
    python: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @contextmanager
    def prepared(self, progress: Progress = silent) -> Iterator[Comparison]:
        """Check everything and read the data."""
        launcher = Launcher(self.device, self.threads, self.timeout, self.python, precision=self.precision)
        schedule = Schedule(1, self.budget, SHORTEST_SAMPLE_S) if self.quick else Schedule(self.rounds, self.budget)
        with scratch_folder() as scratch, ExitStack() as stack:
            reference = None
            if is_factory(self.workload):
                from harness.model.factory_source import UserSource
                from harness.model.generated_job import generated_job

                if self.data:
                    raise InputError("Your model is timed on random inputs like its example. Leave out --data.")
                arms = choose_arms(GENERATED_WORKLOAD, self.arms, self.device)
                UserSource.checked(self.workload).require_torch(self.framework, "A Keras twin is generated from it.")
                chosen = {**self.settings, **({"loss": self.loss} if self.loss else {})}
                job, reference = stack.enter_context(generated_job(self.workload, chosen, launcher, scratch, progress))
            else:
                if self.loss:
                    raise InputError("--loss is for your own model, FILE.py:FACTORY. A workload brings its own.")
                workload = find_workload(self.workload)
                # Steps of one size are what is timed, so the smaller last batch is dropped unless it is asked for.
                wanted = workload.defaults.changed({"last_batch": "drop", **self.settings})
                arms = choose_arms(workload, self.arms, self.device)
                progress("Preparing the data", None)
                job = prepare_job(workload, wanted, self.data, scratch, self.settings)
            yield Comparison(job, arms, launcher, schedule, self.target_loss, self.max_epochs, self.profile, reference)

    def run(self, out: PathLike | None, progress: Progress, steps: int | None = None) -> Result:
        with self.prepared(progress) as comparison:
            result = comparison.run(make_output_folder(out, comparison.job.workload.name), progress)
        result.command = self.command()
        save_result(result, steps)
        return result

    def command(self) -> str:
        words = ["twinbench", "compare", self.workload]
        options = {**vars(self), "python": [f"{name}={path}" for name, path in self.python.items()] or None}
        options |= {"workload": None, "data": None, "settings": None, "arms": self.arms and setting_text(self.arms)}
        changed = {name: value for name, value in options.items() if value != getattr(Request(), name)}
        reading = (
            {
                "data": self.data.given_paths(),
                **vars(self.data),
                "paths": None,
                "skip_rows": self.data.skip_rows or None,
            }
            if self.data
            else {}
        )
        given = {
            **changed,
            **reading,
            "set": [f"{name}={setting_text(value)}" for name, value in self.settings.items()],
        }
        for name, value in given.items():
            flag = name.replace("_", "-")
            for item in value if isinstance(value, list | tuple) else [] if value is None else [value]:
                words += [f"--{'no-' * (not item)}{flag}"] if isinstance(item, bool) else [f"--{flag}", str(item)]
        return shlex.join(words)


def compare(
    workload: str = "frae",
    *,
    data: Source | PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    arms: str | Sequence[str] | None = None,
    device: str = "cpu",
    threads: int | None = None,
    precision: str = "float32",
    loss: str | None = None,
    framework: str | None = None,
    profile: bool = False,
    steps: int | None = None,
    rounds: int = MIN_SAMPLES,
    budget: float | None = None,
    quick: bool = False,
    target_loss: float | None = None,
    max_epochs: int = 50,
    timeout: float | None = 900,
    python: Mapping[str, str] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Result:
    """Prove that the arms compute the same thing, time them, and write the result and its report: `twinbench compare`.

    An arm that fails becomes a row. Ctrl-C returns what was measured, with `interrupted` set.
    """
    request = Request(
        workload=workload,
        data=as_source(data),
        settings={name.replace("-", "_"): value for name, value in (settings or {}).items()},
        arms=arms,
        device=device,
        threads=threads,
        precision=precision,
        loss=loss,
        framework=framework,
        profile=profile,
        rounds=rounds,
        budget=budget,
        quick=quick,
        target_loss=target_loss,
        max_epochs=max_epochs,
        timeout=timeout,
        python=python or {},
    )
    if out is not None:
        # The report of a result that has been removed is no reason to refuse.
        check_output_folder(out, [RESULT_FILE, *[HTML_FILE] * (not is_our_report(Path(out, HTML_FILE)))], overwrite)
        if profile and Path(out, PROFILES_FOLDER).exists() and not overwrite:
            raise InputError(f"{Path(out, PROFILES_FOLDER)} already exists. Choose another --out, or pass --overwrite.")
    return request.run(out, progress, steps)
