"""A worker's entry point, run as a script by any interpreter, whether or not twinbench is installed in it.

The request is one JSON line on standard input. Events leave as JSON lines on a pipe of their own, since
frameworks write to both standard streams.
"""

import importlib.machinery
import json
import os
import signal
import sys
import threading
from typing import Any


class _OwnPackages:
    """Finds twinbench's packages where the parent has them, without exposing the parent's other packages."""

    def __init__(self, roots: dict[str, str]) -> None:
        self.roots = roots

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return importlib.machinery.PathFinder.find_spec(name, [self.roots[name]]) if name in self.roots else None


def _end_with_parent() -> None:
    """Standard input closes when the parent dies, however it dies."""
    while os.read(0, 4096):
        pass
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    sys.meta_path.insert(0, _OwnPackages(request["roots"]))
    if hasattr(os, "sched_setaffinity"):
        # Thread settings do not reach every pool; equal cores bind both frameworks alike.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: request["threads"]])
    with open(request["pipe"], "w", buffering=1) as pipe:

        def emit(event: dict[str, Any]) -> None:
            pipe.write(json.dumps(event) + "\n")

        try:
            from harness.workers.serving import serve
        except (ImportError, SyntaxError) as error:
            cure = "It needs Python 3.11 or later, with: pip install numpy safetensors"
            emit({"failure": "unavailable", "reason": f"{sys.executable} cannot run a worker ({error}). {cure}"})
        else:
            serve(request, emit)


if __name__ == "__main__":
    main()
