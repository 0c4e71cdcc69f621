"""Record what a release offers and stores, for `test_released.py` to hold later releases to.

Run it in a checkout of that release: python -m tests.released.record FOLDER
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.released.interface import command_options, json_fields

PACKAGES = ("harness", "models_tf", "models_torch")
SUITE = 'workload = "windows"\narms = ["torch:gather"]\nquick = true\nbatch_size = [8, 16]\nset = { sequences = 2 }\n'
FACTORIES = """\
import numpy as np


def in_torch():
    import torch

    return torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.Tanh()), (torch.randn(4, 5, 2),)


def in_keras():
    import keras

    return keras.Sequential([keras.layers.Dense(3, "tanh")]), (np.ones((4, 5, 2), "f"),)


def idle():
    import torch

    model, example = in_torch()
    model.unused = torch.nn.Parameter(torch.ones(1))
    return model, example
"""
TINY = "--batch-size 8 --epochs 2 --set sequences=20"
# By name: command lines that together print every kind of JSON. Each may use what those before it wrote.
COMMANDS = {
    "data": "data series.csv --window 4",
    "info": "info",
    "train frae": "train frae --arm torch:eager --window 4 --batch-size 8 --epochs 2 --set sequences=20 "
    "--set channels=2 --set hidden=3 --set latent=2 --set codebook_size=4 --out frae",
    "train lstm-ae": f"train lstm-ae --window 3 --set units=2 --set channels=2 {TINY} --out lstm-ae",
    "train landmarks": f"train landmarks --window 4 --set width=2 --set heads=1 --set blocks=1 {TINY} --out landmarks",
    "train siamese": "train siamese --window 4 --set embedding=2 --set filters=2 --set kernels=2 --set dense=2 "
    f"--set vocabulary=20 {TINY} --out siamese",
    "encode": "encode frae series.csv --out encoded",
    "decode": "decode frae encoded --out decoded",
    "port": "port frae --to keras,tflite,torch --quantize float16 --out ported",
    "port factory": "port factories.py:in_torch --dynamic batch --quantize float16 --out ported-factory",
    "port into": "port factories.py:in_torch --into factories.py:in_keras --out filled",
    "compare": "compare frae --window 4 --data series.csv --arms tf:graph,torch:eager --quick "
    "--target-loss 9 --out compared",
    "compare factory": "compare factories.py:in_torch --arms torch:eager --quick --out compared-factory",
    "doctor": "doctor factories.py:idle",
    "sweep": "sweep suite.toml --out swept",
    "report": "report compared --steps 10 --out reported",
    "diff": "diff compared compared",
}
STORED = (
    "series.csv",
    "suite.toml",
    "factories.py",
    "*/checkpoint.safetensors",
    "encoded/indices.npz",
    "decoded/decoded.csv",
    "ported/port.json",
    "ported/model.keras",
    "ported/model.pt",
    "compared*/result.json",
    "swept/sweep.json",
    "swept/*/result.json",
)


def write_inputs():
    """Write the files that `COMMANDS` start from into the working folder."""
    rows = 5 + np.sin(np.arange(60)[:, None] * [0.3, 0.5])
    np.savetxt("series.csv", rows, "%.4f", ",", header="left,right", comments="")
    Path("suite.toml").write_text(SUITE)
    Path("factories.py").write_text(FACTORIES)


def _printed_json(*arguments):
    return json.loads(subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, check=False).stdout)


def main(folder):
    os.environ["PYTHONPATH"] = os.getcwd()
    code = "import json, sys, tests.released.interface as i; print(json.dumps(i.package_signatures(sys.argv[1])))"
    signatures = {package: _printed_json("-c", code, package) for package in PACKAGES}
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        write_inputs()
        fields = {}
        for name, line in COMMANDS.items():
            fields[name] = sorted(json_fields(_printed_json("-m", "harness", *line.split(), "--json")))
        for pattern in STORED:
            for path in Path().glob(pattern):
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / path)
    for name, content in (("options", command_options()), ("signatures", signatures), ("fields", fields)):
        (folder / f"{name}.json").write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
