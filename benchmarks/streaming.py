"""Stream 100,000 frames through a ported FRAE: is the time linear, and does it still match torch at the end?"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import harness
import models_torch
from harness.numerics import relative_error
from harness.porting.runtimes import open_tflite

FRAMES, STRETCHES = 100_000, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="a FRAE without a codebook")
    parser.add_argument("data", help="recordings, which are joined and repeated to the length")
    parser.add_argument("--columns")
    options = parser.parse_args()
    values = harness.read_data(harness.Source(options.data, columns=options.columns)).values
    recording = np.resize(values, (FRAMES, values.shape[1]))
    with tempfile.TemporaryDirectory() as folder:
        if not harness.port(options.checkpoint, to="tflite,torch", out=folder)["passed"]:
            raise SystemExit("The port failed its verification.")
        run, model = open_tflite(Path(folder, "stream.tflite")), models_torch.load_model(Path(folder, "model.pt"))
    state, outputs, seconds = model.model.initial_state(1).numpy(), [], []
    for stretch in np.split(recording, STRETCHES):
        started = time.perf_counter()
        for frame in stretch:
            result = run({"frame": frame[None], "state": state})
            state = result["next_state"]
            outputs.append(result["output"][0])
        seconds.append(time.perf_counter() - started)
    with torch.inference_mode():
        expected = model(torch.from_numpy(recording[None]))[0].numpy()
    print(f"Seconds for each {FRAMES // STRETCHES:,} frames:", *(f"{each:.3f}" for each in seconds))
    print(f"Largest difference from torch: {relative_error(np.array(outputs), expected):.1e} of the output's scale")


if __name__ == "__main__":
    main()
