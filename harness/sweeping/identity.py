"""The identity of a case: a hash of all that decides its result, so that a changed case is a new one."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.comparing.request import Request
from harness.comparing.stages import prepare
from harness.errors import TooLarge
from harness.model.file_factory import FileFactory, names_a_factory
from harness.sweeping.module_task import ListLocalModules
from harness.workloads.job import WindowJob

# Format 1 hashed these fields of a source whose values it could not read.
_FIRST_SOURCE_FIELDS = 12


@dataclass(frozen=True)
class Identity:
    whole: str
    of_format_1: str
    """The hash by which format 1 found the case. It lacks the reading options, the labels and the imported modules."""


def identity_of(request: Request) -> Identity:
    """Check a case by preparing it, and return its identity. Files count by their content, never by their path.

    A stored sweep finds its finished cases by these hashes, so they must stay the same from release to release.
    """
    described = dataclasses.asdict(dataclasses.replace(request, timeout=None))
    more: dict[str, Any] = {}
    if request.data:
        described["data"] = dict(list(described["data"].items())[:_FIRST_SOURCE_FIELDS])
        more["reading"] = {name: value for name, value in request.data.options().items() if name != "labels"}
    try:
        with prepare(request) as comparison:
            if request.data:
                described["data"] = comparison.job.data_description["sha256"]
            if request.data and isinstance(comparison.job, WindowJob):
                more["examples"] = comparison.job.examples.fingerprint()
    except TooLarge:
        pass  # another machine may hold it; here it will fail by itself
    for key in ("workload", "against"):
        if names_a_factory(described[key]):
            factory = FileFactory.parse(described[key])
            described[key] = [_file_hash(factory.file), factory.function]
            if modules := _module_hashes(factory, request):
                more[f"modules of {key}"] = modules
    # Defaults are left out, so that a field added in a later release does not make every stored case a new one.
    defaults = dataclasses.asdict(Request())
    chosen = {key: value for key, value in described.items() if value != defaults[key]}
    return Identity(_hash(chosen | more), _hash(chosen))


def _module_hashes(factory: FileFactory, request: Request) -> list[str]:
    launcher = dataclasses.replace(request.launcher(), device="cpu", precision="float32")
    # With two factories, --framework settles only the one that does not say itself.
    found = factory.frameworks()
    framework = found[0] if request.against and len(found) == 1 else factory.framework(request.framework)
    files = launcher.call(framework, ListLocalModules(factory))
    return sorted(f"{file.name} {_file_hash(file)}" for file in files)


def _file_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _hash(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True, default=str).encode()).hexdigest()
