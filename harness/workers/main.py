"""The script that an interpreter runs to become a worker or a fork server. It need not have twinbench installed.

Its one argument is a `Program` as JSON, with the socket that leads to the parent. The standard streams cannot serve
for that, since frameworks write to both.
"""

import functools
import importlib.machinery
import json
import os
import sys
from multiprocessing.connection import Connection
from typing import Any


class _OwnPackages:
    """Finds twinbench's packages where the parent has them, without exposing the parent's other packages."""

    def __init__(self, roots: "dict[str, str]") -> None:
        self.roots = roots

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.roots:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self.roots[name]])


def _bind_to_cores(cores: "list[int]") -> None:
    """Keep this process to these cores. Thread settings do not reach every pool; this binds all arms alike."""
    if cores:
        os.sched_setaffinity(0, cores)


def main() -> None:
    request = json.loads(sys.argv[-1])
    connection = Connection(request["socket"])
    if sys.path[0] == os.path.dirname(os.path.realpath(__file__)):
        del sys.path[0]
    sys.meta_path.insert(0, _OwnPackages(request["roots"]))
    bind = functools.partial(_bind_to_cores, request["cores"])
    if not request["forks"]:  # a server binds only its forks, so that two servers can import on two cores
        bind()
    try:
        from harness import streams
        from harness.workers import fork_loop, lifetime, task_loop
    except (ImportError, SyntaxError) as error:
        # Our records cannot be imported either, so this one message is plain text.
        cure = "It needs Python 3.11 or later, with: pip install numpy safetensors"
        connection.send(f"{sys.executable} cannot run a worker ({error}). {cure}")
        return
    streams.make_forgiving(only_logs=True)
    lifetime.leave_terminal()
    lifetime.continue_when_orphaned()
    if request["forks"]:
        fork_loop.serve(connection, request["framework"], after_fork=bind)
    else:
        task_loop.serve(connection, request["framework"])


if __name__ == "__main__":
    main()
