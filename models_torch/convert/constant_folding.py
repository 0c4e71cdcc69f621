"""Computing single nodes of a graph in torch, for the pass that folds constants."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from harness.graph.ir import Node, map_refs
from harness.graph.passes.fold_constants import RESHAPES
from models_torch import compat


class TorchEvaluator:
    """The `Evaluator` that calls each node's ATen op."""

    def can_evaluate(self, node: Node) -> bool:
        if node.op == "cast":
            return True
        op = aten_op(node)
        return op is not None and torch.Tag.nondeterministic_seeded not in getattr(op, "tags", ())

    def evaluate(self, node: Node, value_of: Callable[[str], np.ndarray]) -> np.ndarray:
        args = map_refs(node.args, lambda ref: torch.tensor(value_of(ref.node)))
        (output,) = node.outputs
        if node.op in (*RESHAPES, "cast"):  # the pass gives the result its type
            return np.array(args["x"].reshape(output.shape).numpy())
        op = aten_op(node)
        schema = compat.op_schema(op) if node.overload else None
        if schema is None:  # a pass has made the node, with its arguments in order
            return np.array(op(*args.values()).numpy())
        names = {argument.name for argument in schema.arguments}
        operand = next((name for name in ("self", "input") if name in names), "x")
        args = {operand if key == "x" else key: value for key, value in args.items()}
        if "dtype" in names:
            args["dtype"] = getattr(torch, output.dtype)
        return np.array(op(**args).contiguous().numpy())


def aten_op(node: Node) -> Any:
    """Return the node's overload, or all overloads of its op if it names none, or None if ATen has no such op."""
    overloads = getattr(torch.ops.aten, node.op, None)
    return getattr(overloads, node.overload, None) if node.overload else overloads
