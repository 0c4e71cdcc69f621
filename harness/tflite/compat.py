"""Every use of LiteRT's private API."""

from typing import Any


def delegated_parts(interpreter: Any) -> list[tuple[list[int], list[int]]]:
    """Return the numbers of the tensors that each part taken by a delegate reads and gives.

    The public API does not say what a delegate has taken.
    """
    nodes = [node for node in interpreter._get_ops_details() if node["op_name"] == "DELEGATE"]
    return [(node["inputs"].tolist(), node["outputs"].tolist()) for node in nodes]
