"""Port torch models to Keras, port each `model.keras` to torch again, and compare that with the first model.

Name the factories as FILE.py:FACTORY, or a file for all of its public functions.
"""

import argparse
import ast
import tempfile
from pathlib import Path

import numpy as np

import harness
from harness.model.file_factory import FileFactory
from harness.model.inputs import fresh
from harness.numerics import relative_error
from harness.results.views.port import problems
from models_torch.convert.generated_model import open_alone
from models_torch.convert.user_model import load_user_model


def round_trip_error(factory: str, folder: Path) -> float:
    """Return how far the model that has come back is from the first one. Raise if either port fails."""
    for source, to in ((factory, "keras"), (folder / "keras/model.keras", "torch")):
        report = harness.port(source, to=to, out=folder / to)
        if not report["passed"]:
            raise RuntimeError(" ".join(problems(report)))
    original = load_user_model(FileFactory.parse(factory))
    returned = open_alone(folder / "torch/model.pt", tuple(original.output_names))
    errors = []
    for inputs in (original.example, fresh(original.example, np.random.default_rng(1))):
        found = returned(inputs)
        errors += [relative_error(found[name], expected) for name, expected in original.run(inputs).items()]
    return max(errors)


def factories_in(text: str) -> list[str]:
    if not text.endswith(".py"):
        return [text]
    functions = [node for node in ast.parse(Path(text).read_text()).body if isinstance(node, ast.FunctionDef)]
    return [f"{text}:{function.name}" for function in functions if not function.name.startswith("_")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("factories", nargs="+")
    for factory in (each for text in parser.parse_args().factories for each in factories_in(text)):
        with tempfile.TemporaryDirectory() as folder:
            print(f"{factory}: {round_trip_error(factory, Path(folder)):.1e}", flush=True)


if __name__ == "__main__":
    main()
