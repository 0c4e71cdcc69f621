"""The text of the `model.py` that a port delivers beside its Keras file."""

import inspect

from models_tf import compat
from models_tf.convert import loop_layer

_IMPORT = "from models_tf.compat import replace_recorded_calls\n"


def loop_layer_source() -> str:
    """Return `loop_layer.py` with its one import from twinbench replaced by the function itself."""
    before, after = inspect.getsource(loop_layer).split(_IMPORT)
    return f"{before}\n{inspect.getsource(compat.replace_recorded_calls)}{after}"
