"""`twinbench port` as users run it, with real workers."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import harness
from harness.model.architecture import architecture_name, parse_architecture
from harness.workloads.registry import find_workload
from tests.frameworks import call_in, patched_python
from tests.porting.checkpoints import checkpoint

RECORDING = np.float32([500, -3, 0]) + np.float32([40, 0.1, 1]) * np.sin(
    np.arange(2000, dtype=np.float32)[:, None] * np.float32([0.2, 0.33, 0.05])
)
WITHOUT = "import sys; sys.modules.update(dict.fromkeys({}))\n"


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """A FRAE trained in torch on a recording, then ported."""
    folder = tmp_path_factory.mktemp("story")
    np.save(folder / "recording.npy", RECORDING)
    settings = {"window": 10, "batch_size": 16, "learning_rate": 0.01}
    harness.train(
        "frae", arm="torch:eager", data=folder / "recording.npy", settings=settings, epochs=10, out=folder / "run"
    )
    return folder, harness.port(
        folder / "run", to="keras,tflite,torch", data=folder / "recording.npy", out=folder / "ported"
    )


def python(code, folder):
    ran = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def torch_outputs(path, x):
    import torch

    import models_torch

    with torch.no_grad():
        return models_torch.load_model(path)(torch.tensor(x)).numpy()


def test_train_in_torch_port_and_stream_with_no_framework(story):
    folder, report = story
    printed = report["python"].replace("np.zeros((100, 3), np.float32)", "np.load('recording.npy'); outputs = []")
    code = f"{printed}    outputs.append(output)\nnp.save('streamed.npy', outputs)"
    python(WITHOUT.format(["torch", "tensorflow", "keras", "harness"]) + code, folder)
    streamed, spread = np.load(folder / "streamed.npy"), RECORDING.std(0)
    expected = call_in("torch", torch_outputs, folder / "ported/model.pt", RECORDING[None])[0]
    assert np.abs((streamed - expected) / spread).max() < 2e-5
    assert np.mean(((streamed - RECORDING) / spread) ** 2) < 0.1


def test_the_keras_model_trains_on_without_twinbench_and_comes_back(twinbench, story, tmp_path):
    folder, report = story
    further = f"""
import keras, numpy as np, model
loaded, x = keras.saving.load_model("model.keras"), np.load("../recording.npy").reshape(-1, 10, 3)
assert len(loaded.trainable_weights) == 12
loaded.compile("adam", "mse")
loaded.fit(x, x, verbose=0)
loaded.save({str(tmp_path / "tuned.keras")!r})
np.save({str(tmp_path / "expected.npy")!r}, loaded(x[:3]))
"""
    python(WITHOUT.format(["torch", "scipy", "harness", "models_tf"]) + further, folder / "ported")
    ran = twinbench("port tuned.keras --to torch --out back")
    assert ran.status == 0 and "model.pt" in ran.out
    x = RECORDING.reshape(-1, 10, 3)[:3]
    found, before = (
        call_in("torch", torch_outputs, path, x) for path in (tmp_path / "back/model.pt", folder / "ported/model.pt")
    )
    np.testing.assert_allclose(found, np.load("expected.npy"), rtol=1e-5, atol=1e-5)
    assert np.abs(found - before).max() > 0.01 and report["passed"]


def train_both_biases(source, target):
    import torch

    import models_torch

    model = models_torch.load_model(source).requires_grad_(True)
    model(torch.ones(2, 4, 3)).square().mean().backward()
    torch.optim.Adam(model.parameters(), 0.05).step()
    torch.save(model.state_dict(), target)


def test_a_torch_model_trained_further_goes_to_keras(twinbench, tmp_path):
    checkpoint(tmp_path, "lstm-ae")
    twinbench("port . --to torch --out first")
    call_in("torch", train_both_biases, tmp_path / "first/model.pt", tmp_path / "tuned.pt")
    assert twinbench("port tuned.pt --to keras --out second --json").json["passed"]


def test_a_mismatch_exits_1_and_leaves_an_earlier_port_untouched(twinbench, story, tmp_path):
    shutil.copytree(story[0] / "ported", "out")
    before = {path.name: path.read_bytes() for path in Path("out").glob("[mps]*")}
    fault = """
        import torch
        save, name = torch.save, "model.decoder.1.bias"
        torch.save = lambda state, path: save(state | {name: state[name] + 0.01}, path)
    """
    ran = twinbench(
        "port --to torch --out out --overwrite --python", f"torch={patched_python(tmp_path, fault)}", story[0] / "run"
    )
    assert ran.status == 1 and "The first layer that differs is decoder_1" in ran.err
    assert before == {path.name: path.read_bytes() for path in Path("out").glob("[mps]*")}


def test_a_converter_that_aborts_is_reported(twinbench, story, tmp_path):
    ran = twinbench(
        "port --to tflite --out out --python", f"tf={patched_python(tmp_path, 'os.abort()')}", story[0] / "run"
    )
    assert ran.status == 1 and "Writing model.tflite failed" in ran.err and not list(Path("out").glob("*.tflite"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --to tflit", "Did you mean 'tflite'"),
        ("run --quantize int4", "float16, dynamic, int8, int8-full, int16x8"),
        ("run --to onnx --quantize int8", "Add tflite"),
        ("run --out ported", "--overwrite"),
        ("run --out mine", "model.py already exists"),
        ("run --data two.npy", "takes the 3 columns"),
        ("ported/model.tflite", "no model of"),
        ("nowhere", "No checkpoint"),
        ("broken.pt", "damaged"),
        ("broken.keras", "damaged"),
        ("ported/model.pt --quantize int8", "pass --data"),
    ],
)
def test_bad_requests_are_refused(twinbench, story, arguments, words):
    shutil.copytree(story[0], ".", dirs_exist_ok=True)
    np.save("two.npy", RECORDING[:, :2])
    Path("mine").mkdir()
    for name in ("broken.pt", "broken.keras", "mine/model.py"):
        Path(name).write_text("not a model")
    ran = twinbench(f"port {arguments}")
    assert ran.status == 2 and words in ran.err


@pytest.mark.parametrize(
    ("name", "changes"),
    [("frae", {"hidden": "", "history": 3}), ("siamese", {"size": "full", "filters": "9,8,7,6", "dropout": 1e-5})],
)
def test_a_models_name_holds_its_architecture(name, changes):
    workload = find_workload(name)
    settings = workload.defaults.changed(changes)
    assert parse_architecture(architecture_name(workload, settings), "file") == (workload, settings)
