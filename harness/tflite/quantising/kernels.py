"""The builtin ops that have integer kernels, and what each demands of the scales of its tensors."""

from enum import Enum, auto
from typing import NamedTuple

from harness.tflite.ir import Quantisation


class Scales(Enum):
    FREE = auto()
    """Each tensor has its own."""
    SHARED = auto()
    """The op moves or selects values, so all its tensors have one."""
    WEIGHTED = auto()
    """As `FREE`, but the weights have one for each channel, and the bias follows from them."""


class Kernel(NamedTuple):
    scales: Scales
    versions: dict[str, int]
    """By the type of its activations: the op's version, by which an old runtime knows that it lacks the kernel."""


def _kernels(scales: Scales, **versions: tuple[int, ...]) -> dict[str, Kernel]:
    """The versions are those for int8 and, if there is such a kernel, for int16."""
    return {kind: Kernel(scales, dict(zip(("int8", "int16"), each, strict=False))) for kind, each in versions.items()}


KERNELS = {
    **_kernels(
        Scales.WEIGHTED, FULLY_CONNECTED=(12, 12), CONV_2D=(3, 4), DEPTHWISE_CONV_2D=(3, 5), TRANSPOSE_CONV=(4, 5)
    ),
    **_kernels(Scales.FREE, ADD=(2, 3), SUB=(2, 5), MUL=(3, 4), SQUARED_DIFFERENCE=(2,), BATCH_MATMUL=(2, 3)),
    **_kernels(Scales.FREE, MEAN=(2, 3), SUM=(2, 2), ABS=(2, 4), EXP=(2, 2), LOG=(2, 2), RSQRT=(2, 3), SQRT=(2, 2)),
    **_kernels(Scales.FREE, RELU=(2, 3), RELU6=(2, 3), RELU_N1_TO_1=(1,), RELU_0_TO_1=(1,), LEAKY_RELU=(1, 2)),
    **_kernels(Scales.FREE, PRELU=(1,), HARD_SWISH=(1,), GELU=(2,), ELU=(1,), LOGISTIC=(2, 3), TANH=(2, 3)),
    **_kernels(Scales.FREE, SOFTMAX=(2, 3), LOG_SOFTMAX=(2,), L2_NORMALIZATION=(2,), ARG_MAX=(2,), ARG_MIN=(2,)),
    **_kernels(Scales.FREE, SQUARE=(3, 4), NEG=(3, 4), ZEROS_LIKE=(3, 4), CAST=(1, 1), SHAPE=(1, 1), WHILE=(1, 1)),
    **_kernels(Scales.FREE, EQUAL=(2,), NOT_EQUAL=(2,), LESS=(2,), LESS_EQUAL=(2,), GREATER=(2,), GREATER_EQUAL=(2,)),
    **_kernels(Scales.SHARED, RESHAPE=(1, 1), SQUEEZE=(1, 1), EXPAND_DIMS=(1, 1), TRANSPOSE=(2, 5), FILL=(3, 3)),
    **_kernels(Scales.SHARED, SLICE=(2, 4), STRIDED_SLICE=(2, 2), SPLIT=(2, 4), SPLIT_V=(2, 2), UNPACK=(2, 4)),
    **_kernels(Scales.SHARED, CONCATENATION=(2, 3), PACK=(2, 3), PAD=(2, 3), PADV2=(2, 3), MIRROR_PAD=(2, 3)),
    **_kernels(Scales.SHARED, GATHER=(2, 4), GATHER_ND=(1, 3), TILE=(3,), BROADCAST_TO=(3, 3), REVERSE_V2=(3, 3)),
    **_kernels(Scales.SHARED, MAX_POOL_2D=(2, 3), AVERAGE_POOL_2D=(2, 3), REDUCE_MAX=(2, 3), REDUCE_MIN=(2, 3)),
    **_kernels(Scales.SHARED, MAXIMUM=(2, 4), MINIMUM=(2, 4), SELECT=(2, 2), SELECT_V2=(1, 1), TOPK_V2=(2, 3)),
    **_kernels(Scales.SHARED, RESIZE_BILINEAR=(3, 4), RESIZE_NEAREST_NEIGHBOR=(3, 4), DYNAMIC_UPDATE_SLICE=(1, 4)),
    **_kernels(Scales.SHARED, SPACE_TO_DEPTH=(2,), DEPTH_TO_SPACE=(2,), SPACE_TO_BATCH_ND=(2, 4)),
    **_kernels(Scales.SHARED, BATCH_TO_SPACE_ND=(2, 4)),
}
"""SQUARE, NEG and ZEROS_LIKE have none of their own, and become products. Only a truth value can be cast."""
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")

_UNIT_INT16 = Quantisation((2**-15,))
FIXED_RESULTS = {
    "int8": {
        "LOGISTIC": Quantisation((2**-8,), -128),
        "SOFTMAX": Quantisation((2**-8,), -128),
        "LOG_SOFTMAX": Quantisation((2**-4,), 127),
        "TANH": Quantisation((2**-7,)),
        "L2_NORMALIZATION": Quantisation((2**-7,)),
        "CAST": Quantisation((1.0,)),
    },
    "int16": {"LOGISTIC": _UNIT_INT16, "SOFTMAX": _UNIT_INT16, "TANH": _UNIT_INT16, "CAST": Quantisation((1.0,))},
}
"""By type and op: the scale that its kernel gives its result."""
