"""Telling from what the user passed which kind of source it is. This is the only place that asks."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from harness.errors import InputError
from harness.files import PathLike
from harness.model.builtin_source import BuiltinSource
from harness.model.factory import Factory
from harness.model.factory_source import FactorySource, WeightsFile
from harness.model.file_factory import FileFactory, names_a_factory
from harness.model.source import ModelSource
from harness.model.workspace import Workspace
from harness.workloads.registry import find_workload

FactoryLike: TypeAlias = PathLike | Callable[[], Any] | tuple[Any, Any]
"""`FILE.py:FUNCTION`, a function without arguments, or the `(model, example_inputs)` that one returns."""


def is_factory(value: object) -> bool:
    return names_a_factory(value) or not isinstance(value, str | os.PathLike)


def as_factory(value: object, folder: Path) -> Factory:
    """Return the factory that the value names or is. A live one is kept in `folder`."""
    if isinstance(value, str | os.PathLike):
        return FileFactory.parse(value)
    from harness.model.live_factory import LiveFactory  # only this needs cloudpickle

    return LiveFactory.of(value, folder)


def source_to_compare(value: object, framework: str | None, workspace: Workspace) -> ModelSource:
    """Return the source for a workload's name or a factory."""
    if not is_factory(value):
        return BuiltinSource(find_workload(str(value)))
    factory = as_factory(value, workspace.folder)
    return FactorySource(factory, factory.framework(framework))


def source_to_port(
    value: object,
    framework: str | None,
    weights: WeightsFile | None,
    forms: PathLike | None,
    factory_options: dict[str, object],
    workspace: Workspace,
) -> ModelSource:
    """Return the source for a checkpoint, a ported file or a factory. Only the last takes `factory_options`."""
    if is_factory(value):
        factory = as_factory(value, workspace.folder)
        if forms is not None and not (Path(forms).is_file() and Path(forms).suffix == ".py"):
            raise InputError(f"No such Python file: {forms}. Pass --ops the file that has your Keras forms.")
        return FactorySource(factory, factory.framework(framework), weights, Path(forms) if forms else None)
    options = {"weights": weights, "framework": framework, "ops": forms, **factory_options}
    refuse_options(options, "is for a FILE.py:FACTORY")
    workspace.progress("Reading the source", None)
    return BuiltinSource.read(Path(str(value)), workspace.launcher)


def refuse_options(options: Mapping[str, object], why: str) -> None:
    """Raise for the first of these options that was given."""
    for name, value in options.items():
        if value:
            raise InputError(f"--{name} {why}. Leave it out.")
