import contextlib
import dataclasses
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from harness.measure.timing import TimeArm, Turn, WarmUp
from harness.workers.launcher import Launcher
from harness.workers.worker import Worker
from tests.frameworks import patched_python

TINY = "compare frae --window 4 --batch-size 8 --set sequences=40 --out out"


def comes_to(process, *statuses):
    """Return whether the process gets one of these statuses, or ends. A signal takes a moment."""
    deadline = time.monotonic() + 60
    with contextlib.suppress(psutil.NoSuchProcess):
        while process.status() not in statuses:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
    return True


def test_both_frameworks_on_a_users_files(twinbench, tmp_path):
    for number in range(2):
        np.savetxt(f"{number}.csv", np.random.default_rng(number).normal(100, 9, (90, 4)), delimiter=",")
    ran = twinbench(
        "compare --data *.csv --columns 0-2 --window 6 --arms tf:graph,torch:eager --quick --profile --out out --json"
    )
    result = ran.json
    assert ran.status == 0 and result == json.loads(Path("out/result.json").read_text())
    assert (result["format"], result["kind"], result["workload"]["channels"]) == (1, "compare", 3)
    assert result["parity"]["passed"] and 0 < max(result["parity"]["errors"].values()) < 1e-4
    assert set(result["environment"]["frameworks"]) == {"tf", "torch"} and len(result["data"]["sha256"]) == 64
    tf, torch = result["arms"]
    for arm in (tf, torch):
        assert (arm["status"], arm["device"], arm["parameters"]) == ("ok", "cpu", 1369)
        assert 0 < arm["step_s"]["low"] <= arm["step_s"]["median"] <= arm["step_s"]["high"]
        assert arm["examples_per_s"] == pytest.approx(result["workload"]["batch_size"] / arm["step_s"]["median"])
        assert min(arm["import_s"], arm["first_step_s"], arm["peak_host_bytes"], arm["input_wait_share"]) > 0
        assert (
            arm["flops_per_s"] == pytest.approx(6 * 6 * 1280 * arm["examples_per_s"]) and arm["warm_first_step_s"] > 0
        )
        assert [path for path in Path("out", arm["profile"]).rglob("*.*") if path.stat().st_size > 1000]
    assert result["command"] in Path("out/report.html").read_text().replace("&#39;", "'")
    np.testing.assert_allclose(tf["losses"][:5], torch["losses"][:5], rtol=1e-4)
    assert result["verdicts"]["stock"]["status"] == "inconclusive"
    assert "Round 1 of 1" in ran.err and "cpu_feature_guard" not in ran.err


def test_five_rounds_give_a_verdict_and_only_one_arm_ever_runs(twinbench, monkeypatch):
    honest, timed, others_running = Worker.send, set(), []

    def send(self, message):
        if isinstance(message, TimeArm):
            timed.add(psutil.Process(self.process.handle.pid))
        if isinstance(message, Turn | WarmUp):
            others = [each for each in timed if each.pid != self.process.handle.pid and each.is_running()]
            others_running.extend(each for each in others if not comes_to(each, psutil.STATUS_STOPPED))
        honest(self, message)

    monkeypatch.setattr(Worker, "send", send)
    ran = twinbench("compare windows --arms torch:gather,torch:gather --set sequences=2 --out out")
    result = json.loads(Path("out/result.json").read_text())
    assert [(arm["id"], len(arm["samples"])) for arm in result["arms"]] == [("torch:gather", 5), ("torch:gather#2", 5)]
    verdict = result["verdicts"]["tuned"]
    assert verdict["confidence"] == 0.95 and verdict["summary"] in ran.out and "bit-identical" in ran.out
    assert len(timed) == 10 and not others_running


def test_the_budget_ends_the_rounds_and_time_to_target_is_reported(twinbench):
    arms = "torch:eager,torch:eager@learning_rate=1e-9"
    ran = twinbench(f"{TINY} --arms {arms} --budget 0.001 --set learning_rate=0.03 --target-loss 0.7 --max-epochs 12")
    learner, idler = json.loads(Path("out/result.json").read_text())["arms"]
    assert len(learner["samples"]) == 1 and not idler["same_work"]
    race = learner["time_to_target"]
    assert race["validation_losses"][-1] <= 0.7 < race["validation_losses"][-2] and race["seconds"] > 0
    assert (idler["time_to_target"]["reached"], idler["time_to_target"]["epochs"]) == (False, 12)
    assert "torch:eager got there first" in ran.out


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "failed", "crashed (Segmentation fault)"),
        ("os.kill(os.getpid(), signal.SIGKILL)", "failed", "lack of memory"),
        (
            "import models_torch.runtime.backend as b; b.start = lambda *_: bytes(2**60)",
            "failed",
            "out of memory",
        ),
        ("sys.modules['torch'] = None", "unavailable", "pip install torch"),
        ("sys.modules['numpy'] = None", "unavailable", "pip install numpy"),
        ("os.environ['CXX'] = 'no-such-compiler'", "unavailable", "apt install g++"),
    ],
)
def test_a_faulty_worker_becomes_a_row(twinbench, tmp_path, fault, status, words):
    ran = twinbench(f"{TINY} --arms torch:compile --json --python", f"torch={patched_python(tmp_path, fault)}")
    (arm,) = ran.json["arms"]
    assert (ran.status, arm["status"]) == (1, status) and words in arm["reason"]
    assert ran.json["verdicts"]["tuned"]["status"] == "not_measured" and not ran.json["parity"]["passed"]


def limited_for_tf_alone(method):
    def call(launcher, framework, *arguments, **named):
        own = launcher if framework == "tf" else dataclasses.replace(launcher, timeout=None)
        return method(own, framework, *arguments, **named)

    return call


def test_the_other_arms_finish_when_one_hangs(twinbench, tmp_path, monkeypatch):
    # The limit holds for TensorFlow alone, so that a slow machine cannot make the other arm miss it.
    for method in ("start", "wait_for_imports"):
        monkeypatch.setattr(Launcher, method, limited_for_tf_alone(getattr(Launcher, method)))
    python = patched_python(tmp_path, "signal.pause()")
    ran = twinbench(f"{TINY} --arms tf:graph,torch:eager --quick --timeout 1 --json --python", f"tf={python}")
    assert ran.status == 0 and [arm["status"] for arm in ran.json["arms"]] == ["timeout", "ok"]


def test_a_mismatch_exits_1_and_is_never_timed(twinbench, tmp_path):
    python = patched_python(tmp_path, "import torch; torch.tanh = torch.sigmoid")
    ran = twinbench(f"{TINY} --arms torch:eager --python", f"torch={python}")
    (arm,) = json.loads(Path("out/result.json").read_text())["arms"]
    assert (ran.status, arm["status"], arm["samples"]) == (1, "mismatch", [])
    assert "FAILED" in ran.out and "encoder_0" in ran.out


def test_cuda_never_falls_back_to_the_cpu(twinbench, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    ran = twinbench(f"{TINY} --arms tf:graph,torch:eager --device cuda --json")
    assert ran.status == 1
    assert all(arm["status"] == "unavailable" and "CUDA" in arm["reason"] for arm in ran.json["arms"])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(ending):
    line = "-m twinbench compare windows --arms torch:gather,torch:per-item --out out"
    command = [sys.executable, *line.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as parent:
        next(line for line in parent.stderr if f"Round {1 + (ending == signal.SIGINT)} of 5: timing" in line)
        workers = psutil.Process(parent.pid).children(recursive=True)
        parent.send_signal(ending)
        assert "Traceback" not in parent.stderr.read()
    assert len(workers) == 3  # the fork server, and its two workers
    assert all(comes_to(worker, psutil.STATUS_ZOMBIE) for worker in workers)
    if ending == signal.SIGINT:
        arms = json.loads(Path("out/result.json").read_text())["arms"]
        assert parent.returncode == 130 and all(arm["status"] == "interrupted" and arm["step_s"] for arm in arms)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("frea", "Did you mean 'frae'"),
        ("--arms tf:grph", "Did you mean 'tf:graph'"),
        ("--arms tf:graph@window=3", "setting of one arm"),
        ("--device gpu", "cpu, cuda"),
        ("--precision tf32", "only on NVIDIA"),
        ("--loss l1", "your own model"),
        ("--set hidden", "KEY=VALUE"),
        ("--window 0", "from 1"),
        ("--window 1000000 --batch-size 100000", "of memory"),
        ("--set hidden=900000,900000", "of memory"),
        ("--budget 0", "--budget"),
        ("--threads 0", "--threads"),
        ("--python tf=/no/such", "is not a program"),
        ("--data nowhere", "No such file"),
        ("--columns 0-7", "--data"),
        ("--data gaps.csv --window 2", "--missing interpolate"),
        ("--data gaps.csv --missing interpolate --window 2 --batch-size 64", "too few"),
        ("--data gaps.csv --missing interpolate --window 2 --set channels=5", "The data decides channels"),
        ("--augment swap", "landmark columns"),
        ("siamese --augment", "not for tokens"),
        ("windows --target-loss 1", "no model"),
        ("--out taken", "--overwrite"),
        ("--out gaps.csv", "needs a folder"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(twinbench, tmp_path, arguments, words):
    Path("gaps.csv").write_text("a,b\n1,2\n3,\n5,6\n7,8\n")
    Path("taken").mkdir()
    Path("taken/result.json").write_text("mine")
    ran = twinbench(f"compare {arguments}")
    assert (ran.status, ran.out) == (2, "") and words in ran.err
    assert Path("taken/result.json").read_text() == "mine" and not Path("runs").exists()


def test_a_mode_that_a_workload_lacks_is_a_row(twinbench):
    ran = twinbench("compare lstm-ae --arms tf:unrolled")
    assert ran.status == 1 and "Only frae has this mode" in ran.out


def test_the_torch_arms_run_where_only_torch_typer_rich_and_safetensors_are():
    absent = ["autograd", "charset_normalizer", "cloudpickle", "matplotlib", "psutil", "pyarrow", "scipy", "sklearn"]
    absent.append("tensorflow")
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import harness.cli; harness.cli.main()"
    for line in (f"{TINY} --arms torch:eager --rounds 2", "train frae --window 4 --epochs 1"):
        ran = subprocess.run([sys.executable, "-c", code, *line.split()], capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
