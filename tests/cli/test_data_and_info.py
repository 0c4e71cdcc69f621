import hashlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

from tests.frameworks import patched_python


def test_data_says_what_was_understood(twinbench):
    Path("t.csv").write_text("day;id;a;b\n01/02/2024;p;1,5;-200\n02/02/2024;p;2;3\n03/02/2024;q;4;5\n")
    found = twinbench("data t.csv --series-by id --na -200 --window 2 --json").json
    expected = {
        "kind": "data",
        "series": 2,
        "rows": 3,
        "channels": 2,
        "columns": ["a", "b"],
        "missing": 1,
        "windows": 1,
    }
    assert found.items() >= expected.items()
    assert (found["skipped_columns"], found["short_series"]) == (["day", "id"], ["t.csv#q"])
    assert found["sha256"] == hashlib.sha256(np.array([1.5, np.nan, 2, 3, 4, 5], "<f4").tobytes()).hexdigest()


def test_a_users_text_stays_text_in_the_terminal(twinbench):
    Path("t.csv").write_text("[bold]a[/],\x1b[2Jb\n1,2\n3,4\n")
    for ran in (twinbench("data t.csv"), twinbench("data t.csv --columns c")):
        assert "[bold]a[/]" in ran.out + ran.err and "\x1b" not in ran.out + ran.err


def test_info_says_why_an_arm_is_unavailable(twinbench, tmp_path):
    python = patched_python(tmp_path, "sys.modules['tensorflow'] = None")
    arms = {
        arm["name"]: arm for arm in twinbench("info --json --python", f"tf={python}").json["workloads"]["frae"]["arms"]
    }
    assert arms["torch:eager"]["available"] and "pip install tensorflow" in arms["tf:graph"]["reason"]
    shown = twinbench("info frae --python", f"tf={python}").out
    assert "feedback_gradient" in shown and "Unavailable: tf:eager" in shown


def imported_by(code):
    listing = subprocess.run(
        [sys.executable, "-c", f"{code}\nimport sys; print(*sys.modules)"], capture_output=True, text=True, check=True
    )
    return {name.partition(".")[0] for name in listing.stdout.split()}


def test_help_imports_nothing_heavy():
    assert not imported_by("from harness import cli; cli.run(['compare', '--help'])") & {"numpy", "scipy", "pyarrow"}


def test_workers_need_only_numpy_and_safetensors():
    root = Path(__file__).parents[2]
    with_tasks = [
        path for path in root.glob("harness/**/*.py") if re.search(r"^class .*\bTask\[", path.read_text(), re.M)
    ]
    modules = [".".join(path.relative_to(root).with_suffix("").parts) for path in with_tasks]
    modules += [f"harness.workloads.builtin.{name}.description" for name in ("frae", "landmarks", "siamese")]
    modules += ["harness.workers.fork_loop", "twinbench.plugin"]
    assert "harness.measure.timing" in modules
    needed = imported_by(f"import {', '.join(modules)}") - imported_by("") - sys.stdlib_module_names
    packages = {name for name in needed if "cython" not in name and name != "__mp_main__"}
    assert packages == {"twinbench", "harness", "numpy", "safetensors"}
