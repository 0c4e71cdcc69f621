"""Factories load as their authors run them."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import harness
from harness.model.file_factory import FileFactory
from harness.workers.launcher import Launcher
from harness.workers.task import Task


@dataclass(frozen=True)
class Call(Task):
    """Call the factories in one worker, and only then the functions that they have returned."""

    factories: list

    def run(self, context):
        made = [factory.call() for factory in self.factories]
        assert "Windows" in sys.modules["harness"].__all__
        return [each() if callable(each) else each for each in made]


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def call(*files):
    return Launcher().call(None, Call([FileFactory.parse(f"{file}:make") for file in files]))


@pytest.mark.parametrize(
    "marks", [["src/pkg/__init__.py", "src/pkg/sub/__init__.py"], []], ids=["regular", "namespace"]
)
@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("src/pkg/f.py", "from .layers import WIDTH"),
        ("src/pkg/f.py", "from layers import WIDTH"),
        ("src/pkg/f.py", "from src.pkg.layers import WIDTH"),
        ("src/pkg/sub/f.py", "from .. import layers; from pkg.layers import WIDTH"),
        ("src/pkg/__init__.py", "from .layers import WIDTH"),
    ],
)
def test_a_factory_in_a_package(marks, file, line):
    layers = "WIDTH = 7\ndef later():\n    import torch"
    write({**dict.fromkeys(marks, ""), "src/pkg/layers.py": layers, file: f"{line}\ndef make(): return WIDTH"})
    assert call(file) == [7] and FileFactory.parse(f"{file}:make").framework() == "torch"


@pytest.mark.parametrize("name", ["harness", "models", "models_torch", "safetensors"])
@pytest.mark.parametrize("module", ["{}.py", "{}/__init__.py"])
def test_each_factorys_own_module_wins_inside_its_code(name, module):
    factory = "import helper\ndef make(): return lambda: helper.get()"
    helper = f"def get():\n    import {name}\n    from {name} import WHO\n    return WHO + {name}.WHO"
    for side in "ab":
        write(
            {f"{side}/f.py": factory, f"{side}/helper.py": helper, f"{side}/{module.format(name)}": f"WHO = '{side}'"}
        )
    assert call("a/f.py", "b/f.py") == ["aa", "bb"]


def test_a_factory_in_a_package_that_is_called_harness():
    write(
        {
            "harness/__init__.py": "",
            "harness/cli.py": "N = 3",
            "harness/f.py": "from . import cli\nimport harness.cli\ndef make(): return cli.N + harness.cli.N",
        }
    )
    assert call("harness/f.py") == [6]
    assert subprocess.run([sys.executable, "-m", "twinbench", "--version"], capture_output=True).returncode == 0


def test_a_factory_stays_in_the_folder_that_it_changes_to_and_starts_from_ours():
    write({"data/n": "5", "f.py": "import os\nos.chdir('data')\ndef make(): return lambda: open('n').read()"})
    assert call("f.py", "f.py") == ["5", "5"]


def test_a_packaged_factory_that_changes_folder_ports_with_its_weights():
    layers = "import torch\ndef net(): return torch.nn.Linear(2, 1, bias=False), (torch.randn(2, 2),)"
    factory = "import os\nfrom .layers import net\ndef make():\n    os.chdir('/')\n    return net()"
    write({"pkg/__init__.py": "", "pkg/layers.py": layers, "pkg/f.py": factory})
    save_file({"weight": np.ones((1, 2), np.float32)}, "w.safetensors")
    report = harness.port("pkg/f.py:make", weights="w.safetensors", to="keras", out="out")
    assert report["passed"] and sorted(os.listdir("out")) == ["model.keras", "port.json", "workers.log"]


@pytest.mark.parametrize("line", ["input('Which? ')", "import getpass; getpass.getpass()", "breakpoint()"])
def test_a_factory_cannot_ask_for_input(line):
    write({"f.py": f"def make():\n    {line}\n    return 1"})
    with pytest.raises(harness.InputError, match=r"asks for input \(at f\.py:[23]"):
        call("f.py")


def test_a_checkout_of_twinbench_does_not_hide_the_one_that_runs():
    factory = "import harness\ndef make(): return harness.__version__"
    write({"twinbench/__init__.py": "", "harness/__init__.py": "", "examples/f.py": factory})
    assert call("examples/f.py") == [harness.__version__]


def test_a_package_may_be_called_as_one_of_pythons_is():
    write({"code/layers.py": "N = 3", "code/f.py": "from .layers import N\ndef make(): return N"})
    assert call("code/f.py") == [3]
