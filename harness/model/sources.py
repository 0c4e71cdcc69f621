"""Telling from what the user passed which kind of source it is. This is the only place that asks."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias, cast

from harness.data.file_source import Source
from harness.errors import InputError
from harness.files import PathLike
from harness.model.builtin_source import BuiltinSource
from harness.model.factory import Factory
from harness.model.factory_source import FactorySource, WeightsFile
from harness.model.file_factory import FileFactory, names_a_factory
from harness.model.saved_keras_model import SavedKerasModel, is_users_keras_file
from harness.model.source import JobRequest, ModelSource
from harness.model.user_data import read_arrays
from harness.model.workspace import Workspace
from harness.workloads.registry import find_workload, workload_names

FactoryLike: TypeAlias = PathLike | Callable[[], Any] | tuple[Any, Any] | Mapping[str, Any]
"""`FILE.py:FUNCTION`, a function without arguments, or what one returns: `(model, example_inputs)` or a dict."""


def is_factory(value: object) -> bool:
    return names_a_factory(value) or not isinstance(value, str | os.PathLike)


def as_factory(value: object, folder: Path) -> Factory:
    """Return the factory that the value names or is. A live one is kept in `folder`."""
    if isinstance(value, str | os.PathLike):
        return FileFactory.parse(value)
    from harness.model.live_factory import LiveFactory  # only this needs cloudpickle

    return LiveFactory.of(value, folder)


def _is_saved_keras_model(value: object) -> bool:
    return not is_factory(value) and is_users_keras_file(Path(str(value)))


def source_to_compare(value: object, framework: str | None, is_training: bool, workspace: Workspace) -> ModelSource:
    """Return the source for a workload's name, a factory or a saved Keras model.

    If it `is_training` with its own loss, a saved model brings what it was compiled with.
    """
    if _is_saved_keras_model(value):
        saved = SavedKerasModel.named(Path(str(value)), False, None, workspace.folder)
        return FactorySource(dataclasses.replace(saved, is_compiled=is_training), "tf")
    if not is_factory(value):
        return BuiltinSource(find_workload(str(value)))
    factory = as_factory(value, workspace.folder)
    return FactorySource(factory, factory.framework(framework))


def source_of_a_side(value: object, framework: str | None, is_training: bool, workspace: Workspace) -> FactorySource:
    """Return one of the two sources of `compare A B`. `framework` counts only for a file that does not show its own."""
    if not (is_factory(value) or _is_saved_keras_model(value)):
        raise InputError(f"'{value}' is no factory. To compare two, name each as FILE.py:FACTORY.")
    if not is_factory(value):
        return cast(FactorySource, source_to_compare(value, None, is_training, workspace))
    factory = as_factory(value, workspace.folder)
    return FactorySource(factory, factory.framework(None if len(factory.frameworks()) == 1 else framework))


def source_to_examine(value: object, framework: str | None, is_of_two: bool, workspace: Workspace) -> FactorySource:
    """Return a source for the doctor: a factory, or a saved Keras model with what it was compiled with."""
    if not (is_factory(value) or _is_saved_keras_model(value)):
        FileFactory.parse(value)  # this says what is wrong with it
    if is_of_two:
        return source_of_a_side(value, framework, True, workspace)
    return cast(FactorySource, source_to_compare(value, framework, True, workspace))


def source_to_serve(value: object, framework: str | None, request: JobRequest, workspace: Workspace) -> ModelSource:
    """Return the source of `--inference`, which may also be a checkpoint."""
    if is_factory(value) or _is_saved_keras_model(value):
        return source_to_compare(value, framework, False, workspace)
    if str(value) not in workload_names() and Path(str(value)).exists():
        return BuiltinSource.read(Path(str(value)), workspace.launcher)
    return BuiltinSource(find_workload(str(value))).with_first_weights(request, workspace)


@dataclass(frozen=True)
class PortOptions:
    """What the user has said about how to read a source."""

    framework: str | None
    weights: PathLike | None
    weights_key: str | None
    allow_pickle: bool
    forms: PathLike | None
    data: Source | None
    channels_last: bool = False


def source_to_port(
    value: object, options: PortOptions, factory_options: dict[str, object], workspace: Workspace
) -> ModelSource:
    """Return the source for a factory, a saved Keras model, or a file of ours, which takes no `factory_options`."""
    is_saved = _is_saved_keras_model(value)
    weights = WeightsFile.checked(options.weights, options.weights_key, options.allow_pickle and not is_saved)
    if not (is_saved or is_factory(value)):
        given = {"weights": weights, "framework": options.framework, "ops": options.forms, **factory_options}
        refuse_options(given | {"channels-last": options.channels_last}, "is for a FILE.py:FACTORY")
        workspace.progress("Reading the source", None)
        return BuiltinSource.read(Path(str(value)), workspace.launcher)
    factory: Factory
    if is_saved:
        data = read_arrays(options.data) if options.data else None
        factory = SavedKerasModel.named(Path(str(value)), options.allow_pickle, data, workspace.folder)
    else:
        factory = as_factory(value, workspace.folder)
    framework, forms = factory.framework(None if is_saved else options.framework), options.forms
    if framework == "tf":
        refuse_options({"ops": forms}, "gives Keras forms to the ops of a torch model")
        refuse_options({"channels-last": options.channels_last}, "is for torch: a Keras model keeps its own order")
    if forms is not None and not (Path(forms).is_file() and Path(forms).suffix == ".py"):
        raise InputError(f"No such Python file: {forms}. Pass --ops the file that has your Keras forms.")
    return FactorySource(
        factory, framework, weights, Path(forms) if forms else None, channels_last=options.channels_last
    )


def refuse_options(options: Mapping[str, object], why: str) -> None:
    """Raise for the first of these options that was given."""
    for name, value in options.items():
        if value:
            raise InputError(f"--{name} {why}. Leave it out.")
