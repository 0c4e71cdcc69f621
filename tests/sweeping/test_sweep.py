"""Suites, and running their cases on this machine and on a cluster."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster

import harness
from harness.sweeping.case_runner import Outcome
from harness.sweeping.suite import read_suite, read_tables

PUBLISHED = Path(__file__).parents[2] / "results"
SUITE = """
workload = "windows"
arms = ["torch:gather"]
quick = true
set = { sequences = 2 }

[[case]]
batch_size = [8, 16]
"""


@pytest.fixture(autouse=True)
def own_machine_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def suite(text):
    Path("suite.toml").write_text(text)
    return Path("suite.toml")


def test_a_suite_is_a_grid_and_its_paths_count_from_its_own_folder():
    Path("suites").mkdir()
    np.save("suites/rows.npy", np.random.default_rng(0).random((900, 2)))
    Path("suites/grid.toml").write_text("""
        rounds = 7
        [[case]]
        workload = ["frae", "lstm-ae"]
        data = "rows.npy"
        window = [5, 10]
        device = ["cpu", "cuda"]
        arms = [["tf:graph", "torch:eager"], ["tf:xla"]]
        [[case]]
        workload = "frae"
        set = { sequences = 90, hidden = [4, 4], history = [1, 2] }
    """)
    cases = read_suite(Path("suites/grid.toml"))
    assert len(cases) == len({case.folder for case in cases}) == 18
    assert shlex.split(cases[0].request.command()) == shlex.split(
        "twinbench compare frae --arms tf:graph,torch:eager --rounds 7 --data suites/rows.npy --set window=5"
    )
    assert cases[-1].request.settings == {"sequences": 90, "hidden": [4, 4], "history": 2}
    np.save("suites/rows.npy", np.random.default_rng(1).random((900, 2)))
    assert {case.folder for case in cases} & {case.folder for case in read_suite(Path("suites/grid.toml"))} == {
        case.folder for case in cases[16:]
    }


def test_the_published_suites_are_valid():
    for path in PUBLISHED.glob("*.toml"):
        assert len(read_suite(path)) > 3


def test_the_folder_names_of_a_stored_sweep_stay_the_same():
    released = Path(__file__).parents[1] / "fixtures/sweep-1"
    stored = json.loads((released / "sweep.json").read_text())["cases"]
    assert [case.folder for case in read_suite(released / "suite.toml")] == [case["folder"] for case in stored]


def test_keras_fit_is_in_both_published_suites():
    for path in PUBLISHED.glob("*.toml"):
        assert any("tf:fit" in table.get("arms", []) for table in read_tables(path))


def test_a_suite_searches_only_when_asked_and_its_commands_say_so():
    plain, tuned = read_suite(suite("workload = 'frae'\n[[case]]\n[[case]]\ntune = true"))
    assert (plain.request.tune, plain.request.command()) == (False, "twinbench compare frae --no-tune")
    assert (tuned.request.tune, tuned.request.command()) == (True, "twinbench compare frae")


@pytest.fixture
def finished_sweep():
    """Put a stored result into the folder of each case of SUITE, and return the paths of those results."""
    files = [Path("out", case.folder, "result.json") for case in read_suite(suite(SUITE))]
    for file in files:
        file.parent.mkdir(parents=True)
        shutil.copyfile(next(PUBLISHED.glob("cpu/windows-*/result.json")), file)
    return files


def test_a_sweep_returns_a_dict_that_shows_itself_in_a_notebook(finished_sweep):
    document = harness.sweep("suite.toml", out="out")
    assert document == json.loads(Path("out/sweep.json").read_text()) and document["passed"]
    assert document._repr_html_().count("ok, from an earlier run</td>") == 2


def test_a_result_of_a_newer_format_is_never_replaced(twinbench, finished_sweep):
    newer = '{"format": 2, "kind": "compare"}'
    finished_sweep[0].write_text(newer)
    ran = twinbench("sweep suite.toml --out out")
    assert ran.status == 2 and "newer format 2" in ran.err and finished_sweep[0].read_text() == newer


def test_a_damaged_result_is_run_again_whatever_its_folder_is_called(finished_sweep, monkeypatch):
    finished_sweep[0].write_text("{")
    Path("out").rename("newer format")
    monkeypatch.setattr("harness.sweeping.sweep.run_case", lambda request, progress: Outcome({}, "It ran."))
    cases = harness.sweep("suite.toml", out="newer format")["cases"]
    assert [(case["status"], case["reason"]) for case in cases] == [("failed", "It ran."), ("ok", None)]


@pytest.mark.parametrize(
    ("addition", "words"),
    [
        (
            "[[case]]\nbatchsize = 4\n[[case]]\narms = 'torch:gathr'",
            ["2: Unknown key 'batchsize'", "3: Unknown arm 'torch:gathr'"],
        ),
        ("[[case]]\nwindow = [5, 0]", ["window must be"]),
        ("[[case]]\nwindow = []", ["empty"]),
        ("[[case]]\nrounds = 'many'", ["'rounds' cannot be"]),
        ("[[case]]\nthreads = true", ["'threads' cannot be"]),
        ("[[case]]\ndevice = 'gpu'", ["cpu, cuda"]),
        ("[[case]]\ndata = 'nowhere.csv'", ["No such file"]),
        ("[[case]\n", ["not a TOML file", "line 9"]),
    ],
)
def test_the_whole_file_is_checked_before_anything_runs(twinbench, addition, words):
    ran = twinbench(f"sweep {suite(SUITE + addition)} --out out")
    assert ran.status == 2 and all(word in ran.err for word in words) and not Path("out").exists(), ran.err


def test_after_a_kill_only_what_is_missing_runs_and_a_failing_case_stops_nothing(twinbench):
    too_large = SUITE.replace("[[case]]", "[[case]]\nwindow = 999999\nbatch_size = 99999\n[[case]]")
    line = f"sweep {suite(too_large)} --out out"
    with subprocess.Popen([sys.executable, "-m", "harness", *line.split()], stderr=subprocess.PIPE, text=True) as first:
        next(text for text in first.stderr if "Case 3 of 3" in text)
        first.kill()
    (kept,) = Path("out").glob("*/result.json")
    before = kept.read_bytes()
    ran = twinbench(f"{line} --json")
    cases = ran.json["cases"]
    assert ran.status == 1 and [(case["status"], case["kept"]) for case in cases] == [
        ("failed", False),
        ("ok", True),
        ("ok", False),
    ]
    assert "memory" in cases[0]["reason"] and kept.read_bytes() == before
    assert "step time by batch size" in Path("out/report.html").read_text()
    assert len(twinbench("diff out out --json").json["comparisons"]) == 2


def test_a_sweep_leaves_other_files_alone(twinbench):
    Path("report.html").write_text("mine")
    assert twinbench(f"sweep {suite(SUITE)} --out .").status == 2 and Path("report.html").read_text() == "mine"


def test_a_cluster_runs_one_case_at_a_time_survives_a_lost_worker_and_gives_gpu_cases_to_gpu_workers(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
        "threads_per_worker": 2,
    }
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster, set_as_default=False) as client:
        processes = client.run(os.getpid)
        placed = []
        busy = []

        def progress(activity, share):
            if " runs on " in activity:
                placed.append(activity.rpartition(" ")[2])
                busy.append(sum(map(len, client.processing().values())))
                if len(placed) == 1:
                    threading.Timer(1, os.kill, [processes[placed[0]], signal.SIGKILL]).start()

        def sweep(wait):
            path = suite(SUITE + "[[case]]\ndevice = 'cuda'")
            document = harness.sweep(path, out="out", scheduler=cluster.scheduler_address, wait=wait, progress=progress)
            return document["cases"]

        cases = sweep(wait=0)
        assert [case["status"] for case in cases] == ["ok", "ok", "failed"]
        assert "no worker with a GPU" in cases[2]["reason"]
        assert all(client.run(os.getenv, "MALLOC_TRIM_THRESHOLD_").values())  # Dask sets it, and gets it back
        variables = json.loads(Path("out", cases[0]["folder"], "result.json").read_text())["environment"]["variables"]
        assert "MALLOC_TRIM_THRESHOLD_" not in variables
        assert len(placed) == 3 and placed[0] not in placed[1:] and max(busy) <= 1
        cluster.worker_spec["gpu"] = {
            **cluster.new_spec,
            "options": cluster.new_spec["options"] | {"resources": {"GPU": 1}},
        }
        cluster.scale(3)
        cases = sweep(wait=60)
        assert placed[3:] == [cluster.workers["gpu"].worker_address]
        assert "CUDA" in json.loads(Path("out", cases[2]["folder"], "result.json").read_text())["arms"][0]["reason"]
