"""A worker's entry point, run as a script by any interpreter, whether or not twinbench is installed in it.

The request and later messages are JSON lines on standard input. Events leave on a pipe of their own, since
frameworks write to both standard streams.
"""

import importlib.machinery
import json
import os
import queue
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


def _listen(messages: "queue.SimpleQueue[Any]") -> None:
    """Standard input closes when the parent dies, however it dies, and then this process group ends too."""
    with open(0, "rb", buffering=0, closefd=False) as lines:
        for line in lines:
            messages.put(json.loads(line))
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[messages], daemon=True).start()
    request = messages.get()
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
            from harness.workers.task_loop import serve
        except (ImportError, SyntaxError) as error:
            cure = "It needs Python 3.11 or later, with: pip install numpy safetensors"
            emit({"failure": "unavailable", "reason": f"{sys.executable} cannot run a worker ({error}). {cure}"})
        else:
            serve(request, emit, messages.get)


if __name__ == "__main__":
    main()
