"""From a user's torch model to its graph, with all that the user should know about that graph."""

from collections.abc import Collection

from harness.errors import listed
from harness.graph.ir import Graph
from harness.graph.size_constants import size_constants
from harness.model.inputs import Axes
from harness.model.source import Conversion
from models_torch.convert.capture import Capture
from models_torch.convert.user_model import UserModel


def to_graph(
    model: UserModel, supported: Collection[str], found: Axes, free: Axes, cautious: bool
) -> tuple[Graph, Conversion]:
    """Capture the model. The arguments are those of `Capture`."""
    capture = Capture(model, supported, found, free, cautious)
    graph = capture.graph()
    notes = list(capture.notes)
    if unused := _unused_parameters(model, graph):
        notes.append(f"No output depends on {listed(unused, 4)}, so the port leaves them out.")
    if any(node.args.get("scale_grad_by_freq") for node in graph.walk()):
        notes.append("scale_grad_by_freq is NOT ported. In training, Keras takes an embedding's plain gradient.")
    loops = sum(node.op == "loop" for node in graph.nodes)
    conversion = Conversion(
        free=capture.free,
        is_guess=bool(loops) or capture.free != free,
        loops=loops,
        assumptions=capture.assumptions,
        size_constants=size_constants(graph),
        notes=notes,
    )
    return graph, conversion


def _unused_parameters(model: UserModel, graph: Graph) -> list[str]:
    used = {node.name[1:] for node in graph.nodes if node.op == "parameter"}
    return [name for name, _ in model.model.named_parameters() if name not in used]
