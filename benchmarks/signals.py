"""Stop each long command with each signal at random moments, and look at what is left. Linux only.

This process is a subreaper in the command's own session, as a process manager may be. Then the kernel does nothing
about a paused worker whose parent has died. The signal goes to the command's process group, as a terminal's does.
"""

import argparse
import contextlib
import ctypes
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import matplotlib.image
import psutil
from ai_edge_litert.interpreter import Interpreter

from harness.files import to_json, write_atomically
from harness.model.checkpoint import load_checkpoint
from harness.results.storage import load_result

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
COMMANDS = {
    "train": "train lstm-ae --epochs 10 --patience 0 --set sequences=8",
    "compare": "compare lstm-ae --arms tf:graph,torch:eager --rounds 2 --set sequences=8",
    "port": f"port {Path(__file__).parents[1]}/examples/torch_models.py:tagger",
    "sweep": "sweep suite.toml",
}
SUITE = 'workload = "windows"\narms = ["torch:gather"]\nquick = true\nbatch_size = [8, 16, 32]\n'
GRACE_S = 5
_PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Trial:
    command: str
    signal: str
    moment_s: float
    status: int
    stopping_s: float
    """From the signal until the last process had ended."""
    faults: list[str]


def start(arguments: str, folder: Path) -> subprocess.Popen[bytes]:
    (folder / "tmp").mkdir(exist_ok=True)
    (folder / "suite.toml").write_text(SUITE)
    variables = os.environ | {"TWINBENCH_CACHE": str(folder / "cache"), "TMPDIR": str(folder / "tmp")}
    with (folder / "printed").open("ab") as printed:
        command = [sys.executable, "-m", "twinbench", *arguments.split()]
        return subprocess.Popen(command, cwd=folder, env=variables, stdout=printed, stderr=printed, process_group=0)


def living_descendants() -> list[psutil.Process]:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return list(psutil.Process().children(recursive=True))


def process_faults() -> Iterator[str]:
    deadline = time.monotonic() + GRACE_S
    while living_descendants() and time.monotonic() < deadline:
        time.sleep(0.02)
    for process in living_descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            yield f"a process is left, {process.status()}"
            process.kill()


def is_whole(file: Path) -> bool:
    try:
        if file.suffix == ".safetensors":
            load_checkpoint(file)
        elif file.name == "result.json":
            load_result(file)
        elif file.suffix == ".json":
            json.loads(file.read_bytes())
        elif file.suffix == ".png":
            matplotlib.image.imread(file)
        elif file.suffix == ".tflite":
            Interpreter(str(file))
        elif file.suffix == ".keras":
            return zipfile.ZipFile(file).testzip() is None
    except Exception:  # each library has its own
        return False
    return file.suffix != ".html" or file.read_bytes().rstrip().endswith(b"</html>")


def lost_work(command: str, out: Path, printed: str, could_clear_up: bool) -> Iterator[str]:
    """Yield what the command had shown to be finished, and is not stored."""
    epochs = [int(number) for number in re.findall(r"^Epoch (\d+) of", printed, re.MULTILINE)]
    if epochs and load_checkpoint(out).epochs < epochs[-1]:
        yield f"epoch {epochs[-1]} is lost"
    cases = [int(number) for number in re.findall(r"^Case (\d+) of", printed, re.MULTILINE)]
    if cases and len(list(out.glob("[!.]*/result.json"))) < cases[-1] - 1:
        yield f"case {cases[-1] - 1} is lost"
    if command == "compare" and could_clear_up and "Round 2" in printed:
        result = out / "result.json"
        if not (result.exists() and all(arm.samples for arm in load_result(result).arms)):
            yield "round 1 is lost"
    if (out / "port.json").exists():
        listed = [file["name"] for file in json.loads((out / "port.json").read_bytes())["files"]]
        yield from (f"{name} is lost" for name in listed if not (out / name).exists())


def leftovers(folder: Path) -> list[Path]:
    """Return unfinished files, locks and scratch folders. A sweep's lock of the machine is meant to stay."""
    scratch = [*folder.glob("cache/scratch-*"), *folder.glob("tmp/twinbench-*/"), *folder.glob("tmp/tmp*")]
    return [*folder.glob("out/**/.*"), *scratch, *folder.glob("tmp/*.py")]


def run_trial(command: str, number: signal.Signals, moment_s: float, folder: Path) -> Trial:
    process = start(f"{COMMANDS[command]} --out out", folder)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(moment_s)
    sent = time.monotonic()
    if process.poll() is None:
        os.killpg(process.pid, number)
    status = process.wait()
    faults = list(process_faults())
    stopping_s = time.monotonic() - sent
    printed = (folder / "printed").read_text(errors="replace")
    out = folder / "out"
    # Until Python has started, a signal has its default effect.
    if status not in (0, 130, -number) or (status < 0 and number != signal.SIGKILL and printed):
        faults.append(f"its status is {status}")
    if stopping_s > GRACE_S:
        faults.append(f"it went on for {stopping_s:.0f} s")
    if re.search(r"Traceback|Error\b", printed):
        faults.append(f"it printed: {printed[-600:]}")
    visible = [file for file in out.rglob("*") if file.is_file() and "/." not in str(file)]
    faults += [f"{file.name} is broken" for file in visible if not is_whole(file)]
    faults += lost_work(command, out, printed, could_clear_up=number != signal.SIGKILL)
    if number == signal.SIGKILL:  # the next command clears up, even one that fails at once
        start("train --resume none --out out", folder).wait()
    faults += [f"{path.relative_to(folder)} is left" for path in leftovers(folder)]
    return Trial(command, number.name, round(moment_s, 2), status, round(stopping_s, 2), faults)


def trial_in_new_folder(command: str, number: signal.Signals, moment_s: float) -> Trial:
    with tempfile.TemporaryDirectory() as folder:
        return run_trial(command, number, moment_s, Path(folder))


def undisturbed_s(command: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        started = time.monotonic()
        if start(f"{COMMANDS[command]} --out out", Path(folder)).wait():
            sys.exit(Path(folder, "printed").read_text())
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--moments", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a JSON file for the trials")
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    for number in (
        signal.SIGINT,
        signal.SIGHUP,
    ):  # if they are ignored here, as under nohup, a command ignores them too
        signal.signal(number, signal.SIG_DFL)
    generator = random.Random(options.seed)
    trials = []
    for command in options.commands:
        whole_s = undisturbed_s(command)
        for number in SIGNALS:
            for part in range(options.moments):  # one moment in each equal part of the run
                share = (part + generator.random()) / options.moments
                while (trial := trial_in_new_folder(command, number, whole_s * share)).status == 0:
                    if trial.faults:
                        break
                    whole_s *= 0.9  # it was done before the signal, so the machine has become faster
                trials.append(trial)
                print(trials[-1], flush=True)
    if options.out:
        write_atomically(options.out, to_json([vars(trial) for trial in trials]))
    failed = sum(bool(trial.faults) for trial in trials)
    print(f"{failed} of {len(trials)} trials had a fault.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
