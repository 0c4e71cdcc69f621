import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import harness
from harness.model.checkpoint import load_checkpoint
from harness.numerics import relative_error
from tests.frameworks import patched_python

ONE_PASS = {"stride": 8, "steps_per_epoch": None}
FALLING = {"learning_rate": 0.01, "schedule": "cosine", "schedule_steps": 12, "clip_norm": 0.1}
SETTINGS = {"window": 8, "batch_size": 16, **ONE_PASS, **FALLING}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One epoch in torch, and two; the last batch of an epoch is smaller."""
    folder = tmp_path_factory.mktemp("runs")
    np.save(folder / "data.npy", 50 + 9 * np.sin(np.arange(900)[:, None] * [0.3, 0.31, 0.7]))
    for epochs in (1, 2):
        harness.train(
            "frae",
            arm="torch:eager",
            data=folder / "data.npy",
            settings=SETTINGS,
            epochs=epochs,
            out=folder / str(epochs),
        )
    return folder


@pytest.mark.parametrize("arm", ["torch:eager", "tf:graph", "tf:fit"])
def test_one_epoch_in_torch_and_one_more_anywhere_equals_two(twinbench, runs, arm):
    shutil.copytree(runs / "1", "run")
    report = twinbench(f"train frae --resume run --arm {arm} --epochs 2 --json").json
    resumed, unbroken = load_checkpoint("run"), load_checkpoint(runs / "2")
    assert report["losses"] == pytest.approx([unbroken.run.history[1].loss], rel=1e-4)
    assert (resumed.state.step, resumed.preprocessing, len(report["history"])) == (12, unbroken.preprocessing, 2)
    for group in ("weights", "first_moment", "second_moment"):
        for name, expected in getattr(unbroken.state, group).items():
            assert relative_error(getattr(resumed.state, group)[name], expected) <= (
                0 if arm == "torch:eager" else 1e-4
            )
    assert Path("run/training.png").read_bytes().startswith(b"\x89PNG")


def test_a_run_started_in_tensorflow_goes_on_in_torch(twinbench):
    model = "landmarks --window 8 --set sequences=40 --set width=8 --set dropout=0 --batch-size 8 --json"
    unbroken = twinbench(f"train {model} --epochs 2 --out whole").json
    twinbench(f"train {model} --arm tf:graph --epochs 1 --out half")
    resumed = twinbench("train --resume half --arm torch:eager --epochs 2 --out rest --json").json
    assert resumed["validation_losses"] == pytest.approx(unbroken["validation_losses"][1:], rel=1e-4)
    assert load_checkpoint("half").epochs == 1


@pytest.mark.parametrize(
    "model",
    [
        "lstm-ae --set units=16 --set sequences=12 --set learning_rate=0.01 --epochs 2",
        "landmarks --window 8 --set sequences=300 --set width=16 --set classes=4 --set learning_rate=0.01 --epochs 5",
        "landmarks --window 12 --set sequences=400 --set width=32 --set classes=3 --set loss=ctc "
        "--set learning_rate=0.01 --epochs 8",
        "siamese --set sequences=600 --epochs 3",
    ],
)
def test_each_model_learns(twinbench, model):
    report = twinbench(f"train {model} --json").json
    assert report["best_loss"] < 0.6 * report["trivial_loss"]


@pytest.mark.parametrize(("hidden", "arm"), [(4, "torch:fused"), ("400,400", "torch:eager")])
def test_the_frae_trains_with_the_fused_kernel_where_that_takes_it(twinbench, tmp_path, hidden, arm):
    report = twinbench(
        f"train frae --window 4 --set sequences=80 --set hidden={hidden} --epochs 2 --out {tmp_path} --json"
    ).json
    assert report["arm"] == load_checkpoint(tmp_path).run.arm == arm and report["losses"][1] < report["losses"][0]


def test_early_stopping_keeps_the_best_and_the_last(twinbench):
    np.save("noise.npy", np.random.default_rng(0).standard_normal((200, 8)))
    ran = twinbench(
        "train frae --data noise.npy --window 4 --set learning_rate=0.1 --epochs 200 --patience 2 --out run --json"
    )
    report, best = ran.json, load_checkpoint("run/best.safetensors")
    assert (ran.status, report["status"]) == (0, "stopped_early")
    assert len(report["losses"]) == load_checkpoint("run").epochs == best.epochs + 2
    assert best.run.best_score == min(report["validation_losses"])


def test_a_nan_loss_stops_the_run_and_leaves_the_last_good_checkpoint(twinbench, runs):
    shutil.copytree(runs / "1", "run")
    ran = twinbench("train --resume run --epochs 5 --set learning_rate=1e30")
    assert ran.status == 1 and "NaN or infinite in epoch 2" in ran.err
    assert Path("run/checkpoint.safetensors").read_bytes() == (runs / "1/checkpoint.safetensors").read_bytes()


def test_a_kill_in_the_middle_of_a_write_leaves_a_loadable_checkpoint(twinbench, runs, tmp_path):
    shutil.copytree(runs / "1", "run")
    dying_write = """
        import pathlib
        honest = pathlib.Path.write_bytes
        def write_bytes(self, content):
            if "checkpoint" in self.name:
                honest(self, content[:500])
                os.kill(os.getpid(), signal.SIGKILL)
            honest(self, content)
        pathlib.Path.write_bytes = write_bytes
    """
    assert (
        twinbench("train --resume run --epochs 2 --python", f"torch={patched_python(tmp_path, dying_write)}").status
        == 1
    )
    assert load_checkpoint("run").epochs == 1
    assert twinbench("train --resume run --epochs 2").status == 0
    assert load_checkpoint("run").weights_sha256() == load_checkpoint(runs / "2").weights_sha256()


def test_ctrl_c_keeps_the_run():
    command = [
        sys.executable,
        "-m",
        "harness",
        "train",
        "frae",
        "--window",
        "4",
        "--epochs",
        "9999",
        "--patience",
        "0",
        "--out",
        "run",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True) as parent:
        next(line for line in parent.stderr if line.startswith("Epoch 2"))
        time.sleep(0.1)
        parent.terminate()
        assert "--resume" in parent.stderr.read()
    assert parent.returncode == 130 and load_checkpoint("run").epochs >= 2


def truncated(content):
    return content[: len(content) // 2]


def flipped(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


def foreign(content):
    return safetensors.numpy.save({"weight": np.zeros(3)})


def newer(content):
    return content.replace(b'"format":"1"', b'"format":"7"')


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (truncated, "truncated"),
        (flipped, "checksum"),
        (foreign, "no twinbench checkpoint"),
        (newer, "Upgrade"),
        (lambda _: b"", "truncated"),
    ],
)
def test_a_bad_checkpoint_gets_a_clear_error(twinbench, runs, damage, words):
    Path("checkpoint.safetensors").write_bytes(damage((runs / "1/checkpoint.safetensors").read_bytes()))
    ran = twinbench("train --resume . --epochs 2")
    assert ran.status == 2 and words in ran.err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "Name a workload"),
        ("windows", "nothing to train"),
        ("frae --epochs 0", "--epochs"),
        ("frae --out run", "--overwrite"),
        ("frae --arm tf:graph,torch:eager", "one arm"),
        ("lstm-ae --resume run", "holds 'frae'"),
        ("--resume run --batch-size 4", "batch_size=16"),
        ("--resume run --data other.npy", "not the data"),
        ("--resume nowhere", "No checkpoint"),
        ("frae --data other.npy --window 800", "too small to hold out"),
    ],
)
def test_bad_requests_are_refused(twinbench, runs, arguments, words):
    shutil.copytree(runs / "1", "run")
    np.save("other.npy", np.ones((900, 3)))
    ran = twinbench(f"train {arguments}")
    assert ran.status == 2 and words in ran.err
