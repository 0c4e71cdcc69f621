"""The text that ends each `--help`: what its terms mean, and an example."""

from collections.abc import Sequence

ARM = "An arm is one framework's implementation run in one mode, written framework:mode, such as tf:xla."
WORKLOAD = (
    "A workload is a built-in model or data pipeline that is written in both frameworks, such as frae or lstm-ae. "
    "'twinbench info' lists them."
)
FACTORY = (
    "A factory is a function of yours, written FILE.py:FACTORY, that takes no arguments and returns "
    "(model, example_inputs), or a dict with its model, data, loss and optimizer."
)
SERIES = "A series is a table of numbers with a row for each time step, or frame, and a column for each channel."
CODEC = (
    "A codec is a trained frae, the feedback recurrent autoencoder, that has a codebook: a numbered list of vectors. "
    "It stores each frame as the index of one vector."
)

WITH_YOUR_SERIES = "Example, with a series of yours in series.csv:"
IN_THE_CHECKOUT = "Example, in a checkout of twinbench:"


def epilog(terms: Sequence[str], example: Sequence[str], heading: str = "Example:") -> str:
    """Return a paragraph for each term, and then the example's lines, each of which must fit in 76 columns."""
    # Typer does not wrap a paragraph that starts with \b.
    lines = ["\b", heading, *(f"  {line}" for line in example)]
    return "\n\n".join([*terms, "\n".join(lines)])
