"""A SIMD vector of `LANES` float32 values for Numba, with its arithmetic, loads and stores.

The kernels put one sequence in each lane, and LLVM splits the vector into the registers that the CPU has.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
FLOAT = ir.FloatType()
VECTOR = ir.VectorType(FLOAT, LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_INDEX = ir.IntType(64)
_FLOATS_IN_A_LINE = 16
_EXPONENT_BIAS, _MANTISSA_BITS = 127, 23

inlined = numba.njit(error_model="numpy", _nrt=False, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)
"""Compiles a function that only kernels call."""


class _Lanes(types.Type):
    """Numba's type for the vector."""

    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    """Tells Numba that the type is an LLVM vector."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, VECTOR)


def repeated(builder: Any, number: Any) -> Any:
    """Emit code that puts a float into every lane."""
    first = builder.insert_element(VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    return value if kind == _lanes else repeated(builder, context.cast(builder, value, kind, types.float32))


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    """Return the signature and the code generator of an intrinsic whose arguments have these `kinds`.

    `emit` takes an LLVM builder and the arguments as vectors. A plain number counts in every lane.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in zip(values, kinds, strict=True)))

    return _lanes(*kinds), generate


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    """Make a Python operator compile to this LLVM instruction wherever either side is a vector."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        return getattr(builder, instruction)(a, b, flags=["contract"])  # allows fused multiply-adds

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _lanewise(emit, left, right)

    # These are lambdas because Numba requires both to have the same signature, annotations included.
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _lanes in (a, b) else None)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    """Return a vector with this number in every lane."""
    return _lanewise(lambda builder, vector: vector, number)


def _selection(symbol: str) -> Any:
    """Return the function that gives `then if left SYMBOL right else otherwise`. A NaN chooses `otherwise`."""

    def emit(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered(symbol, a, b), yes, no)

    @intrinsic
    def select(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return _lanewise(emit, left, right, then, otherwise)

    return select


where_less = _selection("<")
where_less_equal = _selection("<=")
_where_equal = _selection("==")


@inlined
def where_nonzero(condition: Any, then: Any, otherwise: Any) -> Any:
    return _where_equal(condition, 0.0, otherwise, then)


def _llvm_function(name: str) -> Any:
    """Return one of LLVM's own functions of a vector."""

    def emit(builder: Any, x: Any) -> Any:
        kind = ir.FunctionType(VECTOR, [VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32"), [x])

    @intrinsic
    def apply(typing: Any, x: Any) -> Any:
        return _lanewise(emit, x)

    return apply


sqrt, floor, round, sin, cos = map(_llvm_function, ("sqrt", "floor", "nearbyint", "sin", "cos"))


@intrinsic
def power_of_two(typing: Any, exponent: Any) -> Any:
    """Return 2 to the power of whole numbers from -126 to 127."""

    def emit(builder: Any, x: Any) -> Any:
        # At this size, a float's last bits are a whole number.
        shifted = builder.fadd(x, VECTOR([2.0**_MANTISSA_BITS + _EXPONENT_BIAS] * LANES))
        bits = builder.shl(builder.bitcast(shifted, _INTEGERS), _INTEGERS([_MANTISSA_BITS] * LANES))
        return builder.bitcast(bits, VECTOR)

    return _lanewise(emit, exponent)


@intrinsic
def binary_exponent(typing: Any, positive: Any) -> Any:
    """Return the binary logarithm, rounded down."""

    def emit(builder: Any, x: Any) -> Any:
        bits = builder.lshr(builder.bitcast(x, _INTEGERS), _INTEGERS([_MANTISSA_BITS] * LANES))
        return builder.sitofp(builder.sub(bits, _INTEGERS([_EXPONENT_BIAS] * LANES)), VECTOR)

    return _lanewise(emit, positive)


def floats_of(context: Any, builder: Any, kind: Any, array: Any) -> Any:
    """Emit code for the address of an array's first float."""
    return cgutils.create_struct_proxy(kind)(context, builder, value=array).data


def frame_address(context: Any, builder: Any, kind: Any, series: Any, time: Any, sequence: Any) -> Any:
    """Emit code for the address of `series[time, sequence, 0]`."""
    array = cgutils.create_struct_proxy(kind)(context, builder, value=series)
    time_stride, sequence_stride, _ = cgutils.unpack_tuple(builder, array.strides)
    offset = builder.add(builder.mul(time, time_stride), builder.mul(sequence, sequence_stride))
    return builder.bitcast(builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset]), FLOAT.as_pointer())


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit code for the address of a vector, where `values` begins with an array and the vector's index."""
    floats = floats_of(context, builder, signature.args[0], values[0])
    return builder.gep(builder.bitcast(floats, VECTOR.as_pointer()), [values[1]])


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return a vector from a flat float32 array. `index` counts whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=VECTOR)

    return _lanes(array, types.int64), generate


@intrinsic
def prefetch(typing: Any, series: Any, time: Any, first: Any, width: Any) -> Any:
    """Ask the CPU to cache `series[time, first : first + LANES, :width]`. That need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        with cgutils.for_range(builder, _INDEX(LANES)) as lanes:
            frame = frame_address(context, builder, series, values[0], values[1], builder.add(values[2], lanes.index))
            with cgutils.for_range_slice(builder, _INDEX(0), values[3], _INDEX(_FLOATS_IN_A_LINE)) as (column, _):
                address = builder.bitcast(builder.gep(frame, [column]), cgutils.voidptr_t)
                builder.call(function, [address, number(0), number(2), number(1)])  # to read, middling locality, data

    return types.void(series, types.int64, types.int64, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector into a flat float32 array. `index` counts whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.int64, _lanes), generate
