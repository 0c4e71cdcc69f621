"""Describe what a release offers to programs: its flags, its signatures and the fields of its JSON."""

import importlib
import inspect

import typer.main

from harness.cli.commands import app

# The keys of these tables are the user's names, or labels for people to read. Only their values have fields.
FREE_KEYS = {"cases", "variables", "missing_by_column", "skip_reasons"}


def command_options():
    """Return each command's arguments and options, by how they are spelled."""
    described = {}
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each.param_type_name == "option"]
        described[name] = {f"argument {place}": _parameter(each) for place, each in enumerate(arguments)}
        for option in options:
            for flag in (*option.opts, *option.secondary_opts):
                described[name][flag] = _parameter(option)
    return described


def _parameter(parameter):
    return {
        "required": parameter.required,
        "default": None if parameter.required else repr(parameter.default),
        "repeatable": parameter.multiple or parameter.nargs == -1,
        "flag": getattr(parameter, "is_flag", False),
    }


def package_signatures(package):
    """Return the parameters of each name in the package's `__all__`, and of the methods that its classes define."""
    module, described = importlib.import_module(package), {}
    for name in module.__all__:
        value = getattr(module, name)
        described[name] = _parameters(value)
        if inspect.isclass(value):
            for member in vars(value):
                if member == "__call__" or not member.startswith("_"):
                    described[f"{name}.{member}"] = _parameters(getattr(value, member))
    return described


def _parameters(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):  # a property, a constant or an exception
        return []
    return [[each.name, each.kind.name, _default(each)] for each in parameters]


def _default(parameter):
    if parameter.default is parameter.empty:
        return None
    return getattr(parameter.default, "__name__", None) or repr(parameter.default)


def json_fields(value, path=""):
    """Return `path: type` for every field of a JSON document. A null has a path alone."""
    if value is None:
        return {path}
    kind = "number" if type(value) in (int, float) else type(value).__name__
    fields = {path, f"{path}: {kind}"}
    if isinstance(value, dict):
        for key, item in value.items():
            label = "*" if path.rpartition(".")[2] in FREE_KEYS else key
            fields |= json_fields(item, f"{path}.{label}")
    elif isinstance(value, list):
        for item in value:
            fields |= json_fields(item, f"{path}[]")
    return fields
