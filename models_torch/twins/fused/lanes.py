"""A SIMD vector of `LANES` float32 values for Numba, with its arithmetic, loads and stores.

The kernels put one sequence in each lane, and LLVM splits the vector into the registers that the CPU has. Left to
itself, Numba does not keep a tile of sums in registers, and that is most of the kernels' speed.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _Lanes(types.Type):
    """Numba's type for the vector."""

    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    """Tells Numba that the type is an LLVM vector."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """Emit code that puts a number into every lane. A vector is left as it is."""
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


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


@intrinsic
def where_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if left < right else otherwise` in each lane. A NaN on either side chooses `otherwise`."""

    def emit(builder: Any, a: Any, b: Any, yes: Any, no: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), yes, no)

    return _lanewise(emit, left, right, then, otherwise)


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """Emit code for the address of a vector, where `values` begins with an array and the vector's index."""
    array = cgutils.create_struct_proxy(signature.args[0])(context, builder, value=values[0])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [values[1]])


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return a vector from a flat float32 array. `index` counts whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4, typ=_VECTOR)

    return _lanes(array, types.int64), generate


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask the CPU to cache the float32 that lies `offset` values from the array's start. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = cgutils.create_struct_proxy(signature.args[0])(context, builder, value=values[0]).data
        address = builder.bitcast(builder.gep(start, [values[1]]), cgutils.voidptr_t)
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(2), number(1)])  # for reading, middling locality, data

    return types.void(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector into a flat float32 array. `index` counts whole vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.int64, _lanes), generate
