"""twinbench: the same work in TensorFlow and PyTorch, proved equal, then timed.

Each function does what the command of its name does. `compare`, `port` and `diagnose` also take live objects:

    report = twinbench.port((model, example_inputs), out="ported")

This package only offers the public names. They are defined in `harness`, which offers them too.
"""

from typing import TYPE_CHECKING

from twinbench.own_harness import import_harness

harness = import_harness()
__version__: str = harness.__version__

if TYPE_CHECKING:
    from harness import *  # noqa: F403
else:  # each name loads on first use
    __all__ = harness.__all__

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'twinbench' has no attribute '{name}'")
        return getattr(harness, name)

    def __dir__() -> list[str]:
        return __all__
