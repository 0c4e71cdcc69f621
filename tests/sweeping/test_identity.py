"""A case is known by all that decides its result, and a sweep of format 1 keeps its cases."""

import json
import shutil
from pathlib import Path

import pytest

import harness
from harness.sweeping.case_runner import Outcome
from harness.sweeping.suite import read_suite

RESULT = Path(__file__).parents[1] / "released/format-1/compared/result.json"
DATA = 'workload = "windows"\narms = ["torch:gather"]\ndata = "t.csv"\ncolumns = "a"\nwindow = 2\nbatch_size = 2\n'


@pytest.fixture
def groups():
    Path("t.csv").write_text("unit,day,a\n" + "".join(f"{row // 20},{row // 10},{row}\n" for row in range(40)))
    Path("suite.toml").write_text(DATA + '[[case]]\nseries_by = "unit"\n[[case]]\nseries_by = "day"\n')
    return read_suite(Path("suite.toml"))


@pytest.fixture
def ran(monkeypatch):
    """Let each case give a stored result at once, and return the list of those that were run."""
    requests = []

    def run_case(request, progress):
        requests.append(request)
        return Outcome({"result.json": RESULT.read_bytes()})

    monkeypatch.setattr("harness.sweeping.sweep.run_case", run_case)
    monkeypatch.setattr("harness.sweeping.sweep._write_report", lambda *_: None)
    return requests


def test_cases_that_differ_only_in_a_reading_option_are_two(groups):
    assert [case.label for case in groups] == [f"windows columns=a series_by={key}" for key in ("unit", "day")]
    assert groups[0].folder != groups[1].folder and groups[0].older_folder == groups[1].older_folder


def test_an_older_sweep_keeps_the_case_that_it_has_run_with_a_note(twinbench, groups, ran):
    older = Path("out", groups[1].older_folder)
    older.mkdir(parents=True)
    (older / "result.json").write_text(
        json.dumps(json.loads(RESULT.read_text()) | {"command": groups[1].request.command()})
    )
    first, second = harness.sweep("suite.toml", out="out")["cases"]
    assert (first["kept"], first["note"], second["kept"], second["folder"]) == (False, None, True, older.name)
    assert "older sweep" in twinbench("sweep suite.toml --out out").out and len(ran) == 1


def test_a_case_runs_again_when_a_module_that_its_factory_imports_has_changed(ran):
    Path("elsewhere").mkdir()
    files = {
        "factory.py": "import sys, torch\nsys.path.append('elsewhere')\nmake = __import__('layers').net",
        "elsewhere/layers.py": "from torch import nn, ones\ndef net(): return nn.Linear(2, 1), (ones(2, 2),)\n"
        "def unused(): import late",
        "late.py": "", "unused.py": "", "suite.toml": 'workload = "factory.py:make"\narms = ["torch:eager"]',
    }  # fmt: skip
    for name, text in files.items():
        Path(name).write_text(text)
    (case,) = read_suite(Path("suite.toml"))
    Path("out", case.older_folder).mkdir(parents=True)
    shutil.copy(RESULT, Path("out", case.older_folder))
    for name, runs in (("unused.py", 0), ("unused.py", 0), ("elsewhere/layers.py", 1), ("late.py", 2)):
        Path(name).write_text(Path(name).read_text() + "\n# edited")
        harness.sweep("suite.toml", out="out")
        assert len(ran) == runs, name
