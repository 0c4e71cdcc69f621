"""A SIMD vector for Numba, with one sequence in each lane. LLVM splits it into the registers that the CPU has.

Left to itself, Numba does not keep a tile of sums in registers, and that is most of the kernel's speed.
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
    def __init__(self) -> None:
        super().__init__("Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _lanewise(emit: Callable[..., Any], *kinds: Any) -> tuple[Any, Callable[..., Any]]:
    """The signature and code of an intrinsic. A plain number among its arguments counts in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in zip(values, kinds, strict=True)))

    return _lanes(*kinds), generate


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        return _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]), left, right)

    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _lanes in (a, b) else None)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    return _lanewise(lambda builder, vector: vector, number)


@intrinsic
def where_less(typing: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """A NaN on either side chooses `otherwise`."""
    return _lanewise(
        lambda builder, a, b, yes, no: builder.select(builder.fcmp_ordered("<", a, b), yes, no),
        *(left, right, then, otherwise),
    )


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = cgutils.create_struct_proxy(signature.args[0])(context, builder, value=values[0])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [values[1]])


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector of this number in a flat float32 array."""
    return _lanes(array, types.int64), lambda *call: call[1].load(_address(*call), align=4, typ=_VECTOR)


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Ask for the float32 that lies this far from the array's start. It need not exist."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        start = cgutils.create_struct_proxy(signature.args[0])(context, builder, value=values[0]).data
        address, number = builder.bitcast(builder.gep(start, [values[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, number(0), number(2), number(1)])

    return types.void(array, types.int64), generate


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return types.void(array, types.int64, _lanes), generate
