"""Port public models, unedited, and write their errors and times: torch's to Keras and TFLite, and Keras's to TFLite,
ONNX and torch.

Clone each repository below into one folder, at its commit, and install what it imports. Name that folder as the first
argument. The fingerspelling recogniser needs transformers 4.31, so give it a run of its own. Name models to run only
those.
"""

import argparse
import ast
import json
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import harness
from harness.errors import TwinbenchError
from harness.files import to_json, write_atomically
from harness.results.views.port import problems

_TORCH_ORIGINS = {
    "conformer": "github.com/sooftware/conformer at b4e7d44",
    "fingerspelling": "github.com/ChristofHenkel/kaggle-asl-fingerspelling-1st-place-solution at 82d4b5b",
    "keyword_spotter": "github.com/Qualcomm-AI-research/bcresnet at 656f947",
    "unet": "github.com/milesial/Pytorch-UNet at 21d7850",
    "patchtst": "github.com/thuml/Time-Series-Library at 4e938a1",
    "autoformer": "github.com/thuml/Time-Series-Library at 4e938a1",
    "mamba": "github.com/johnma2006/mamba-minimal at 03de542",
    "yolox": "github.com/Megvii-BaseDetection/YOLOX at 6ddff48",
    "demucs": "github.com/facebookresearch/denoiser at 8afd7c1",
    "gpt2": "distilbert/distilgpt2 in transformers 5.27",
    "whisper": "openai/whisper-tiny in transformers 5.27",
    "swin": "swin_tiny_patch4_window7_224 in timm",
}
_APPLICATIONS = ("mobilenet_v3_small", "efficientnet_b0", "resnet50")
_KERAS_EXAMPLES = (
    *("series_transformer", "series_autoencoder", "traffic_forecaster", "lstm_seq2seq"),
    *("speech_transformer", "recommender", "vision_transformer", "compact_transformer"),
    *("mobilevit", "involution", "pet_segmenter", "pointnet", "frame_predictor"),
)
ORIGINS = {
    **_TORCH_ORIGINS,
    **dict.fromkeys(_APPLICATIONS, "keras.applications"),
    **dict.fromkeys(_KERAS_EXAMPLES, "examples/keras_io in github.com/keras-team/keras at 2588a15"),
}


def factories_file(name: str) -> Path:
    return Path(__file__).with_name("public_factories.py" if name in _TORCH_ORIGINS else "keras_factories.py")


def free_axes(name: str) -> str:
    """Return what the factory's docstring passes to --dynamic."""
    statements = ast.parse(factories_file(name).read_text()).body
    functions = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
    return (ast.get_docstring(functions[name]) or "").removeprefix("--dynamic ")


def measure(name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"origin": ORIGINS[name], "dynamic": free_axes(name)}
    formats = None if name in _TORCH_ORIGINS else "tflite,onnx,torch"
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        try:
            report = harness.port(
                f"{factories_file(name)}:{name}", to=formats, dynamic=row["dynamic"] or (), out=folder
            )
        except TwinbenchError as error:
            return row | {"problem": str(error)}
    return row | {
        "problem": next(iter(problems(report)), None),
        "port_s": time.perf_counter() - started,
        "parameters": report["parameters"],
        "outputs": len(report["outputs"]),
        "cases": len(report["verification"]["cases"]),
        "guards": [guard["condition"] for guard in report["guards"]],
        "error": {file["format"]: file["error"] for file in report["files"]},
        "latency_s": {file["format"]: file["latency_s"] for file in report["files"]},
    }


def run_survey(description: str | None, names: Sequence[str], measure: Callable[[str], dict[str, Any]]) -> None:
    """Measure the names that the command line asks for, or all, and print and store a row for each."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("clones", type=Path, help="the folder of the repositories")
    parser.add_argument("names", nargs="*", default=list(names))
    parser.add_argument("--out", type=Path, help="a JSON file for the figures; its other rows are kept")
    options = parser.parse_args()
    os.environ["PUBLIC_MODELS"] = str(options.clones.resolve())
    rows = json.loads(options.out.read_text()) if options.out and options.out.exists() else {}
    for name in options.names:
        rows[name] = measure(name)
        print(name, rows[name], flush=True)
        if options.out:
            write_atomically(options.out, to_json(rows))


if __name__ == "__main__":
    run_survey(__doc__, list(ORIGINS), measure)
