"""The Keras forms that a user registers for ops and modules of their own, in the file that `--ops` names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harness.errors import InputError
from harness.model.file_factory import FileFactory

Form = TypeVar("Form", bound=Callable[..., Any])

MODULE_OP = "module "
"""The op of a node that stands for a whole module is this, and then the name of its class."""
HOW_TO_REGISTER = """\
Write these with other ops, move them out of the model, or give each a Keras form in a file and pass --ops FILE.py:
  from twinbench.plugin import keras_op  # or keras_module, for a whole module by the name of its class
  @keras_op({op!r})
  def form({arguments}): ...  # takes and returns Keras tensors with torch's axes; use keras.ops"""

_MARK = "twinbench_ops"


def keras_op(name: str) -> Callable[[Form], Form]:
    """Return a decorator that makes a function the Keras form of an op, such as `lgamma` or `my_library::my_op`.

    The function takes the op's arguments in order, with Keras tensors in torch's order of axes.
    """
    return _marking(name.rpartition("::")[2])


def keras_module(class_name: str) -> Callable[[Form], Form]:
    """Return a decorator that makes a function the Keras form of each module of this class.

    The function takes what `forward` takes. Its `self` has the module's weights, buffers, children and plain settings.
    """
    return _marking(MODULE_OP + class_name)


def _marking(op: str) -> Callable[[Form], Form]:
    def mark(function: Form) -> Form:
        setattr(function, _MARK, [*getattr(function, _MARK, ()), op])
        return function

    return mark


def read_forms(path: Path) -> dict[str, Callable[..., Any]]:
    """Run the user's file, which only a TensorFlow worker may do. Return its forms by their op in the graph."""
    forms: dict[str, Callable[..., Any]] = {}
    for value in vars(FileFactory(path, "").run_file()).values():
        for op in getattr(value, "__dict__", {}).get(_MARK, ()):
            if forms.setdefault(op, value) is not value:
                raise InputError(f"{path} has two Keras forms for {op}. Keep one.")
    if not forms:
        raise InputError(f"{path} has no Keras form. Mark each with keras_op or keras_module from twinbench.plugin.")
    return forms
