"""A short vector of numbers that compiled code holds in the processor's registers.

A loop that the compiler vectorises by itself keeps its running sums in memory. These keep them in registers,
which matters where the inner loop is a short sum for each of many people. LLVM maps a vector to whatever
width the processor has.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from hrqlbayes.native.cache import OPTIONS

LANES = 32
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _Lanes()


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _vector_at(builder: Any, pointer: Any, start: Any) -> Any:
    kind = ir.VectorType(pointer.type.pointee, LANES)
    return builder.bitcast(builder.gep(pointer, [start]), kind.as_pointer())


def _pick(builder: Any, vector: Any, positions: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), positions)
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def load(_context: Any, pointer: Any, start: Any) -> Any:
    """`LANES` doubles or small integers, from `pointer[start]` on."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        vector = builder.load(_vector_at(builder, *arguments), align=1)
        return vector if pointer.dtype == types.float64 else builder.sitofp(vector, _VECTOR)

    return _lanes(pointer, types.int64), emit


@intrinsic
def store(_context: Any, pointer: Any, start: Any, vector: Any) -> Any:
    """Write a vector from `pointer[start]` on."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _vector_at(builder, *arguments[:2]), align=1)
        return context.get_dummy_value()

    return types.void(types.CPointer(types.float64), types.int64, _lanes), emit


@intrinsic
def repeat(_context: Any, value: Any) -> Any:
    """One number in every lane."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], cgutils.int32_t(0))
        return _pick(builder, first, [0] * LANES)

    return _lanes(types.float64), emit


@intrinsic
def add_up(_context: Any, vector: Any) -> Any:
    """The sum of the lanes, in an order that is the same on every processor."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        rest, width = arguments[0], LANES
        while width > 1:
            width //= 2
            low, high = (_pick(builder, rest, list(range(start, start + width))) for start in (0, width))
            rest = builder.fadd(low, high)
        return builder.extract_element(rest, cgutils.int32_t(0))

    return types.float64(_lanes), emit


def _define(function: Any, instruction: str) -> None:
    @intrinsic
    def apply(_context: Any, a: Any, b: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=("contract",))

        return _lanes(_lanes, _lanes), emit

    @overload(function, strict=False, jit_options={**OPTIONS, "forceinline": True})
    def on_lanes(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if a == b == _lanes else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
