"""The text of the `model.py` that a port delivers beside its Keras file."""

import inspect

from models_tf import compat
from models_tf.convert import loop_layer

_IMPORT = "from models_tf.compat import replace_recorded_calls\n"


_DEEP = """\
import sys

# Keras walks a model's graph by recursion when it loads it, and this one is too deep for Python's default limit.
sys.setrecursionlimit(max(sys.getrecursionlimit(), {limit}))
"""
_SPARE_FRAMES = 200
_DEFAULT_RECURSION_LIMIT = 1000


def model_source(has_loop: bool, depth: int) -> str | None:
    """Return what must be imported before a generated model is loaded, if anything. `depth` is its longest path."""
    parts = [loop_layer_source()] if has_loop else []
    if depth + _SPARE_FRAMES > _DEFAULT_RECURSION_LIMIT:
        parts.append(_DEEP.format(limit=depth + _DEFAULT_RECURSION_LIMIT))
    return "\n\n".join(parts) or None


def loop_layer_source() -> str:
    """Return `loop_layer.py` with its one import from twinbench replaced by the function itself."""
    before, after = inspect.getsource(loop_layer).split(_IMPORT)
    return f"{before}\n{inspect.getsource(compat.replace_recorded_calls)}{after}"
