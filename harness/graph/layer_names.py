"""The names by which a user can point at the parts of a converted file."""

import re
from collections import defaultdict
from typing import NamedTuple

from harness.graph.ir import SOURCES, Graph

_LINE_NUMBER = re.compile(r":(\d+):")
_SCOPE = re.compile(r"twinbench(\d+)x")
_PRODUCT = re.compile(r"(conv|depthwise|matmul|einsum)[^/]*$", re.IGNORECASE)
WHOLE = "model"


class SourceLayer(NamedTuple):
    name: str
    line: str = ""
    """As `file:line: text`."""


class NumberedLayers(NamedTuple):
    layers: list[SourceLayer]
    """By the number of their name scope."""
    of_outputs: dict[str, int]
    """The converter renames the outputs, so their numbers are not in their names."""


def layers_of_nodes(graph: Graph) -> dict[str, SourceLayer]:
    """Return each node's layer. That is its module or, if the module has several lines, such as `block.0:41`."""
    nodes = [node for node in graph.walk() if node.op not in SOURCES]
    lines = defaultdict(set)
    for node in nodes:
        lines[node.module].add(node.source)
    found = {}
    for node in nodes:
        name, number = node.module or WHOLE, _LINE_NUMBER.search(node.source)
        is_split = len(lines[node.module]) > 1 or not node.module
        found[node.name] = SourceLayer(f"{name}:{number[1]}" if number and is_split else name, node.source)
    return found


def scope_name(number: int) -> str:
    """Return the name scope under which a layer is traced. The converter keeps it in the names of tensors."""
    return f"twinbench{number}x"


def number_in(tensor_name: str, is_weights: bool = False) -> int | None:
    """Return the number of the innermost layer in a tensor's name, which lists all ops that were fused into it.

    Weights belong to the layer that multiplies by them, and not to a norm that was folded in.
    """
    parts = tensor_name.split(";")
    for part in filter(_PRODUCT.search, parts) if is_weights else parts:
        if numbers := _SCOPE.findall(part):
            return int(numbers[-1])
    return None
