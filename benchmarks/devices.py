"""Port trained models for devices, and measure what that costs on examples that they have not seen.

`gestures` trains two small classifiers on the myo recordings. `images` quantises pretrained image classifiers.
"""

import argparse
import re
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_sample_images
from torch import Tensor, nn
from torch.nn import functional as F

import harness
from benchmarks.litert import typical_ratio
from harness.files import to_json, write_atomically
from harness.porting.runtimes import open_tflite
from harness.results.port_report import FileRow, PortReport
from harness.tflite import flatbuffer, ir
from harness.tflite.modes import Mode
from harness.tflite.quantising.quantiser import Quantiser

WINDOW, CHANNELS, CLASSES = 40, 8, 8
_EPOCHS = 40
_MODES = ("int8", "int8-full", "int16x8")
_CROPS, _SIDE = 200, 224
_IMAGE_MEAN, _IMAGE_SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
Labelled = tuple[Tensor, Tensor]


class CausalGestures(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv, self.norm = nn.Conv1d(CHANNELS, 32, 5, bias=False), nn.BatchNorm1d(32)
        self.rnn, self.drop, self.head = nn.GRU(32, 32, batch_first=True), nn.Dropout(0.2), nn.Linear(32, CLASSES)

    def forward(self, x: Tensor) -> Any:
        h = F.relu(self.norm(self.conv(F.pad(x.transpose(1, 2), (4, 0))))).transpose(1, 2)
        return self.head(self.drop(self.rnn(h)[0][:, -1]))


class ConvolutionalGestures(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(self._block(CHANNELS, 32, 1), self._block(32, 32, 2), self._block(32, 64, 2))
        self.head = nn.Linear(64, CLASSES)

    @staticmethod
    def _block(inputs: int, outputs: int, stride: int) -> nn.Module:
        return nn.Sequential(nn.Conv1d(inputs, outputs, 5, stride, 2, bias=False), nn.BatchNorm1d(outputs), nn.ReLU())

    def forward(self, x: Tensor) -> Any:
        return self.head(self.blocks(x.transpose(1, 2)).mean(2))


def read_myo(folder: Path) -> tuple[Labelled, Labelled]:
    """Return overlapping windows of the first three quarters of each recording, and those of the last quarter."""
    parts: tuple[list[Tensor], list[Tensor]] = [], []
    for path in sorted(folder.glob("*.txt")):
        table = torch.from_numpy(np.loadtxt(path, delimiter=",", dtype=np.float32))
        for windows, rows in zip(parts, table.tensor_split([len(table) * 3 // 4]), strict=True):
            windows.append(rows.unfold(0, WINDOW, WINDOW // 4).transpose(1, 2))
    training, held_out = ((each[..., :CHANNELS] / 32, each[:, -1, CHANNELS].long()) for each in map(torch.cat, parts))
    return training, held_out


def trained_job(model: nn.Module, training: Labelled, held_out: Labelled) -> dict[str, Any]:
    x, labels = training
    optimiser = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _EPOCHS)
    for _ in range(_EPOCHS):
        for rows in torch.randperm(len(x)).split(64):
            optimiser.zero_grad()
            F.cross_entropy(model(x[rows]), labels[rows]).backward()
            optimiser.step()
        schedule.step()
    return {
        "model": model.eval(),
        "example": (x[:1],),
        "data": training,
        "validation": held_out,
        "loss": F.cross_entropy,
    }


def ported(source: Any, out: Path, **options: Any) -> PortReport:
    report = harness.port(source, to="tflite", out=out, **options)
    if not report["passed"]:
        raise SystemExit(f"{out.name} does not port: {[file['problem'] for file in report['files']]}")
    return report


def figures(file: FileRow, folder: Path, float32_folder: Path) -> dict[str, Any]:
    speed = typical_ratio(float32_folder / file["name"], folder / file["name"])
    return {"times_as_fast": speed, **{key: file.get(key) for key in ("bytes", "error", "quantised", "ops", "micro")}}


def accuracy_in_micro(path: Path, held_out: Labelled) -> float:
    from tflite_micro import runtime

    file, interpreter = open_tflite(path), runtime.Interpreter.from_file(str(path))
    right = 0
    for x, label in zip(*held_out, strict=True):
        interpreter.set_input(np.ascontiguousarray(file.quantised({"x": x[None].numpy()})["x"]), 0)
        interpreter.invoke()
        right += int(interpreter.get_output(0).argmax()) == label.item()
    return right / len(held_out[0])


def gestures(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    training, held_out = read_myo(options.myo)
    rows = {}
    for name, kind, stream in (("convolutional", ConvolutionalGestures, False), ("causal", CausalGestures, True)):
        torch.manual_seed(0)
        job = trained_job(kind(), training, held_out)
        np.savez(folder / "held-out.npz", x=held_out[0].numpy())
        plain = ported(job, folder / name, stream=stream, data=folder / "held-out.npz")["files"][-1]
        rows[f"{name} float32"] = figures(plain, folder / name, folder / name)
        for mode in _MODES:
            out = folder / f"{name}-{mode}"
            file = ported(job, out, quantize=mode, stream=stream)["files"][-1]
            rows[f"{name} {mode}"] = figures(file, out, folder / name)
    rows["convolutional int8-full"]["accuracy"] = {
        "examples": len(held_out[0]),
        "micro": accuracy_in_micro(folder / "convolutional-int8-full/model.tflite", held_out),
        "float32": accuracy_in_micro(folder / "convolutional/model.tflite", held_out),
    }
    return rows


def save_crops(path: Path) -> None:
    """Save random crops of scikit-learn's two photographs, standardised as ImageNet's models expect."""
    generator, photographs = np.random.default_rng(0), load_sample_images().images
    crops = []
    for number in range(_CROPS):
        image = photographs[number % len(photographs)]
        top, left = (generator.integers(size - _SIDE) for size in image.shape[:2])
        crops.append((image[top : top + _SIDE, left : left + _SIDE] / 255 - _IMAGE_MEAN) / _IMAGE_SPREAD)
    np.savez(path, x=np.array(crops, np.float32))


def images(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    save_crops(folder / "crops.npz")
    common: dict[str, Any] = {"channels_last": True, "data": folder / "crops.npz", "python": {"torch": options.python}}
    rows = {}
    for name, limit in (("resnet18", None), ("mobilenet_v3", None), ("mobilenet_v3", 0.5)):
        source, out = f"{Path(__file__).with_name('device_models.py')}:{name}", folder / f"{name}-{limit}"
        if not (folder / name).exists():
            ported(source, folder / name, **common)
        (file,) = harness.port(source, to="tflite", out=out, quantize="int8-full", max_error=limit, **common)["files"]
        title = f"{name} int8-full" + (f" --max-error {limit}" if limit else "")
        rows[title] = figures(file, out, folder / name) if file["passed"] else dict(file)
    return rows


def ceiling(folder: Path) -> dict[str, Any]:
    """Return what int8 gains on this CPU at best: in one large matrix product."""
    generator = np.random.default_rng(0)
    x, y = ir.Tensor("float32", (784, 1152)), ir.Tensor("float32", (784, 128))
    weights = ir.Tensor.constant(generator.standard_normal((128, 1152), np.float32))
    dense = ir.Op("FULLY_CONNECTED", [x, weights, ir.ABSENT], [y], ir.options_of("FullyConnected"))
    model = ir.Model.of(ir.Subgraph([x], [y], [dense]))
    calls = [{"in0": generator.standard_normal((784, 1152), np.float32)}]
    (folder / "float.tflite").write_bytes(flatbuffer.write(model))
    (folder / "int8.tflite").write_bytes(flatbuffer.write(Quantiser(model, Mode.INT8_FULL, calls, {}).quantised()))
    return {
        "one matrix product int8-full": {
            "times_as_fast": typical_ratio(folder / "float.tflite", folder / "int8.tflite")
        }
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--myo", type=Path, help="the folder of recordings, for `gestures`")
    parser.add_argument("--python", help="an interpreter that has timm, for `images`")
    parser.add_argument("--files", type=Path, help="a new folder to keep the ported files in")
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.files or Path(scratch)
        folder.mkdir(exist_ok=True)
        rows = ceiling(folder)
        rows |= (gestures(options, folder) if options.myo else {}) | (images(options, folder) if options.python else {})
    text = re.sub(r'"/[^":]*/', '"', to_json(rows))  # files by their names alone
    print(text)
    if options.out:
        write_atomically(options.out, text)


if __name__ == "__main__":
    main()
