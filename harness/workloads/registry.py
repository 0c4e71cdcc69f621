"""Finding a workload by its name: one of ours, or one that another package offers through an entry point."""

import importlib
from importlib.metadata import EntryPoint, entry_points

from harness.errors import InputError, unknown_name
from harness.frameworks import import_root
from harness.workloads.description import WindowWorkload

BUILTIN_WORKLOADS = ("frae", "lstm-ae", "landmarks", "siamese", "windows", "augment")
ENTRY_POINT_GROUP = "twinbench.workloads"

# The plug-ins that have been loaded, by top-level package: the folder that holds each.
_plugin_roots: dict[str, str] = {}


def workload_names() -> list[str]:
    return [*BUILTIN_WORKLOADS, *_plugins()]


def find_workload(name: str) -> WindowWorkload:
    if name in BUILTIN_WORKLOADS:
        description = importlib.import_module(f"harness.workloads.builtin.{name.replace('-', '_')}.description")
        workload: WindowWorkload = description.WORKLOAD
        return workload
    plugins = _plugins()
    if name not in plugins:
        raise unknown_name("workload", name, workload_names())
    return _load_plugin(plugins[name])


def plugin_roots() -> dict[str, str]:
    """Return where the loaded plug-ins lie, so that a worker in another interpreter finds them too."""
    return dict(_plugin_roots)


def _plugins() -> dict[str, EntryPoint]:
    offered = sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda entry: entry.name)
    return {entry.name: entry for entry in offered if entry.name not in BUILTIN_WORKLOADS}


def _load_plugin(entry: EntryPoint) -> WindowWorkload:
    origin = f"The workload '{entry.name}', from {entry.value},"
    try:
        workload = entry.load()
    except Exception as error:  # another package's code may raise anything
        raise InputError(f"{origin} cannot be loaded ({error!r}). Mend or uninstall its package.") from error
    if not isinstance(workload, WindowWorkload) or workload.name != entry.name:
        raise InputError(f"{origin} must be an instance of a workload class whose name is '{entry.name}'.")
    package = entry.module.partition(".")[0]
    _plugin_roots[package] = str(import_root(package))
    return workload
