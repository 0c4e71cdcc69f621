"""Every `--help` is complete at 80 columns, explains its terms, and ends with an example that works."""

import inspect
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import typer.main

from harness.cli.commands import app

COMMANDS = typer.main.get_command(app).commands
EVERY_HELP = pytest.mark.parametrize("command", ["", *COMMANDS], ids=["twinbench", *COMMANDS])
DEFINITIONS = {
    r"\barms?\b": "An arm is one framework's implementation run in one mode, written framework:mode, such as tf:xla.",
    r"\bfactory\b": "A factory is a function",
    r"\bcode(c|book)\b": "A codec is",
}
# The doctor's example has a fault to find, and noise decides whether a diff of two quick runs passes.
EXIT_STATUSES = {"doctor": {1}, "diff": {0, 1}}


@pytest.fixture
def help_of(twinbench, monkeypatch):
    def shown(command, columns=80):
        monkeypatch.setenv("COLUMNS", str(columns))
        ran = twinbench(f"{command} --help")
        assert (ran.status, ran.err) == (0, "")
        return ran.out

    return shown


def squeezed(text):
    """Lines are wrapped at hyphens as well as at spaces."""
    return "".join(text.split())


def example_lines(text):
    heading, *lines = text.rstrip().rpartition("\n\n")[2].splitlines()
    assert re.fullmatch(r"Example.*:", heading.strip())
    return [line.strip() for line in lines]


@EVERY_HELP
def test_help_fits_in_80_columns_and_nothing_is_cut_off(help_of, command):
    text = help_of(command)
    assert max(map(len, text.splitlines())) <= 80
    assert not [line for line in text.splitlines()[1:] if line.endswith("...")]


@pytest.mark.parametrize("columns", [60, 80])
def test_the_top_help_has_each_commands_whole_summary(help_of, columns):
    text = squeezed(help_of("", columns))
    for name, command in COMMANDS.items():
        summary = inspect.getdoc(command.callback).partition("\n\n")[0]
        assert summary.endswith(".") and squeezed(name + summary) in text


@pytest.mark.parametrize("command", COMMANDS)
def test_every_argument_and_option_is_described_by_a_sentence(help_of, command):
    text = squeezed(help_of(command))
    for parameter in COMMANDS[command].params:
        description = parameter.help.partition("[default")[0].strip()
        assert re.fullmatch(r"[A-Z].*\.", description), parameter.name
        assert squeezed(parameter.help) in text


@EVERY_HELP
def test_help_explains_the_terms_that_it_uses(help_of, command):
    text = help_of(command)
    for term, definition in DEFINITIONS.items():
        if re.search(term, text, re.IGNORECASE):
            assert squeezed(definition) in squeezed(text)


def test_no_help_imports_anything_heavy():
    code = f"""
import sys
from harness import cli
for command in {[[], *([name] for name in COMMANDS)]}:
    cli.run([*command, "--help"])
print(*sys.modules, file=sys.stderr)
"""
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in modules
    assert not {"numpy", "scipy", "pyarrow", "matplotlib", "jinja2", "tensorflow", "torch"} & set(modules)


@pytest.fixture(scope="module")
def users_folder(tmp_path_factory):
    """A folder with the files that the examples say the user has."""
    folder = tmp_path_factory.mktemp("user")
    np.savetxt(folder / "series.csv", np.sin(np.arange(2000)[:, None] * [0.3, 0.5]), "%.4f", ",")
    (folder / "examples").symlink_to(Path(__file__).parents[2] / "examples")
    return folder


@pytest.fixture(scope="module")
def lines_run():
    """Several examples start with the same line, which needs to run only once."""
    return set()


@EVERY_HELP
def test_help_ends_with_an_example_that_works(help_of, twinbench, users_folder, lines_run, monkeypatch, command):
    lines = example_lines(help_of(command))
    assert lines[-1].startswith(f"twinbench {command}")
    monkeypatch.chdir(users_folder)
    monkeypatch.setattr("tempfile.tempdir", str(users_folder))  # keeps the sweep's lock apart from other tests'
    for line in lines:
        if line in lines_run:
            continue
        program, *arguments = shlex.split(line)
        if program == "twinbench":
            ran = twinbench("", *arguments)
            assert ran.status in EXIT_STATUSES.get(arguments[0], {0}), ran.out + ran.err
            assert ran.out and "Error:" not in ran.err, ran.err
        else:
            subprocess.run(line, shell=True, check=True)
        lines_run.add(line)
