"""The passes that make a converted file lean, and their order. They do what TensorFlow's converter leaves undone."""

from harness.tflite.ir import Model
from harness.tflite.passes.cancel_transposes import cancel_transposes
from harness.tflite.passes.detach_guards import detach_guards
from harness.tflite.passes.drop_no_ops import drop_no_ops
from harness.tflite.passes.fold_into_weights import fold_into_weights
from harness.tflite.passes.fold_shapes import fold_shapes
from harness.tflite.passes.lower_ranks import lower_ranks
from harness.tflite.passes.merge_reshapes import merge_reshapes
from harness.tflite.passes.pad_with_zeros import pad_with_zeros
from harness.tflite.passes.simplify_guards import simplify_guards
from harness.tflite.passes.use_common_ops import use_common_ops

PASSES = (
    detach_guards,
    simplify_guards,
    drop_no_ops,
    use_common_ops,
    fold_shapes,
    fold_into_weights,
    cancel_transposes,
    lower_ranks,
    merge_reshapes,
    pad_with_zeros,
)
"""Each changes a subgraph in place, and keeps what it computes but for rounding."""


def make_lean(model: Model) -> None:
    for graph in list(model.main.walk()):
        for run_pass in PASSES:
            run_pass(graph)
