"""How fast does the torch twin that is generated from our Keras model train, beside the one that we wrote by hand?

Both take Adam steps on the same batch in one process, in short turns.
"""

import argparse
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

import harness
from benchmarks import twins
from harness.files import to_json, write_atomically

KERAS_FACTORIES = Path(__file__).with_name("keras_twins.py")
TURNS, STEPS_IN_A_TURN = 60, 20


def generated(name: str) -> nn.Module:
    with tempfile.TemporaryDirectory() as folder:
        if not harness.port(f"{KERAS_FACTORIES}:{name}", to="torch", out=folder)["passed"]:
            raise RuntimeError(f"The port of {name} has failed.")
        model: nn.Module = runpy.run_path(f"{folder}/torch_model.py")["Model"]()
        model.load_state_dict(torch.load(f"{folder}/model.pt"))
    return model


def turn_timer(model: nn.Module, x: Tensor) -> Callable[[], float]:
    """Return a function that takes one turn, and gives the seconds of a step in it."""
    optimiser = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 1e-4)

    def take_turn() -> float:
        started = time.perf_counter()
        for _ in range(STEPS_IN_A_TURN):
            optimiser.zero_grad()
            (model(x) - 1).square().mean().backward()
            optimiser.step()
        return (time.perf_counter() - started) / STEPS_IN_A_TURN

    return take_turn


def measure(name: str) -> dict[str, float]:
    by_hand, (x,) = getattr(twins, name)()
    timers = [turn_timer(by_hand, x), turn_timer(generated(name), x)]
    _, *turns = [[timer() for timer in timers] for _ in range(1 + TURNS)]
    return {
        "by_hand_s": statistics.median(first for first, _ in turns),
        "generated_s": statistics.median(second for _, second in turns),
        "ratio": statistics.median(second / first for first, second in turns),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a JSON file for the figures")
    options = parser.parse_args()
    torch.set_flush_denormal(True)  # as a comparison does
    figures = {name: measure(name) for name in ("lstm_ae", "siamese")}
    print(to_json(figures))
    if options.out:
        write_atomically(options.out, to_json(figures))


if __name__ == "__main__":
    main()
