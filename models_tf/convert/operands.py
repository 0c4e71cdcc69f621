"""The types and ranks in which the ops take their operands, and in which their results are kept."""

import dataclasses
from typing import Any

from harness.graph.ir import Spec
from models_tf.convert.tensor import Tensor

_INDEX_ARGUMENTS = {"index", "indices"}


def as_ops_take_them(op: str, args: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments with indices as int32, and with an axis for a scalar that an op works along."""

    def as_index(value: Any) -> Any:
        return value.cast("int32") if isinstance(value, Tensor) and value.kind == "int64" else value

    args = dict(args)
    for key in args.keys() & _INDEX_ARGUMENTS:
        args[key] = list(map(as_index, args[key])) if isinstance(args[key], list) else as_index(args[key])
    if "dim" in args and op not in ("select", "select_scatter"):
        for key in ("x", "index", "src"):
            if isinstance(args.get(key), Tensor) and args[key].rank == 0:
                args[key] = dataclasses.replace(args[key].widened(1), dims=(1,))
    return args


def typed(x: Tensor, spec: Spec) -> Tensor:
    """Return a result in the kind of its type. An int64 that was computed as int32 stays so, and so is any size."""
    if spec.size is not None or (spec.dtype == "int64" and x.kind in ("bool", "int32")):
        return x.cast("int32")
    return x.cast(spec.dtype)
