"""32 floats that a compiled loop holds as one value, and works on at once.

numba does several numbers at once only along a plain array, and keeps none in registers between
two passes. Each lane is rounded as a lone float32 would be, so every processor gives the same bits.
Every position is checked.

A loop's cache would miss a change here, so give what changes its meaning a new name.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

# Not free to tune: it sets the size of the ranker in every bundle, and the learned weights' batch.
LANES, WORD_BITS = 32, 64

# Each is given numba's types, and returns the signature and what writes its instructions.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

_VECTOR, _INDEX = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("Lanes")


@register_model(_LanesType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _is_array_of(kind: Any, number: Any) -> bool:
    return isinstance(kind, types.Array) and (kind.dtype, kind.layout) == (number, "C")


def _address(context: Any, builder: Any, kind: Any, array: Any, start: Any, vector: Any) -> Any:
    parts = context.make_array(kind)(context, builder, array)
    # As unsigned numbers, so that a negative start is past the end too.
    starts = builder.sub(parts.nitems, start.type(vector.count - 1))
    starts = builder.select(builder.icmp_signed("<", starts, start.type(0)), start.type(0), starts)
    with cgutils.if_unlikely(builder, builder.icmp_unsigned(">=", start, starts)):
        context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))
    return builder.bitcast(builder.gep(parts.data, [start]), vector.as_pointer())


def _picked(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(lanes))


@intrinsic
def load(_: Any, array: Any, place: Any) -> Any:
    """The array's floats are taken as lanes, one lot after another, and `place` counts those."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.mul(values[1], values[1].type(LANES))
        return builder.load(_address(context, builder, array, values[0], start, _VECTOR), align=4)

    return (_lanes(array, types.intp), write) if _is_array_of(array, types.float32) else None


@intrinsic
def store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = builder.mul(values[1], values[1].type(LANES))
        builder.store(values[2], _address(context, builder, array, values[0], start, _VECTOR), 4)
        return context.get_dummy_value()

    fits = _is_array_of(array, types.float32) and array.mutable
    return (types.none(array, types.intp, _lanes), write) if fits else None


@intrinsic
def repeated(_: Any, value: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _picked(
            builder, builder.insert_element(_VECTOR(None), values[0], _INDEX(0)), [0] * LANES
        )

    return _lanes(types.float32), write


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (vector,) = values
        while half := vector.type.count // 2:
            vector = builder.fadd(
                *(_picked(builder, vector, [*range(n, n + half)]) for n in (0, half))
            )
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(_lanes), write


@intrinsic
def gated(_: Any, lanes: Any, gates: Any) -> Any:
    """With 0 wherever the gate is 0 or less."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shut = builder.fcmp_ordered("<=", values[1], _VECTOR(None))
        return builder.select(shut, _VECTOR(None), values[0])

    return _lanes(_lanes, _lanes), write


@intrinsic
def open_bits(_: Any, gates: Any) -> Any:
    """A bit for each lane that `gated` lets through."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_unordered(">", values[0], _VECTOR(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(WORD_BITS))

    return types.int64(_lanes), write


@intrinsic
def widened(_: Any, array: Any, start: Any) -> Any:
    """The finite floats of half precision whose bits the array has from `start`, taken flat."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves, whole = ir.VectorType(ir.IntType(16), LANES), ir.VectorType(_INDEX, LANES)
        read = builder.load(
            _address(context, builder, array, values[0], values[1], halves), align=2
        )
        # Not every processor has an instruction for this.
        moved = builder.shl(builder.sext(read, whole), whole([13] * LANES))
        bits = builder.and_(moved, whole([~(7 << 28)] * LANES))
        return builder.fmul(builder.bitcast(bits, _VECTOR), _VECTOR([2.0 ** (127 - 15)] * LANES))

    return (_lanes(array, types.intp), write) if _is_array_of(array, types.uint16) else None


@intrinsic
def nonzero_bits(_: Any, array: Any, start: Any, end: Any) -> Any:
    """A bit for each of the 64 items from `start` that is before `end`, and is not 0.

    The array is of uint16, and taken flat. `end` is at least 64, and past `start`.
    """

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        items, start, end = values
        vector, latest = ir.VectorType(ir.IntType(16), WORD_BITS), builder.sub(end, end.type(64))
        first = builder.select(builder.icmp_signed("<", start, latest), start, latest)
        read = builder.load(_address(context, builder, array, items, first, vector), align=2)
        bits = builder.bitcast(builder.icmp_unsigned("!=", read, vector(None)), start.type)
        return builder.lshr(bits, builder.sub(start, first))

    fits = _is_array_of(array, types.uint16)
    return (types.int64(array, types.int64, types.int64), write) if fits else None


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """Its place. Some bit is set."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), write


@intrinsic
def prefetch(_: Any, array: Any, place: Any) -> Any:
    """Starts to bring an item from memory. It reads nothing, so the place may be any."""

    def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = context.make_array(array)(context, builder, values[0]).data
        address = builder.bitcast(builder.gep(start, [values[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[_INDEX] * 3])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        # For reading, into every cache, as data.
        builder.call(call, [address, _INDEX(0), _INDEX(3), _INDEX(1)])
        return context.get_dummy_value()

    return types.none(array, types.intp), write


def _lane_by_lane(operations: list[Callable[[Any, Any], Any]], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, first: Any, second: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values)

        return _lanes(_lanes, _lanes), write

    def of_lanes(first, second):  # type: ignore[no-untyped-def]
        return (lambda first, second: apply(first, second)) if first == second == _lanes else None

    for operation in operations:
        overload(operation)(of_lanes)


_lane_by_lane([operator.add, operator.iadd], "fadd")
_lane_by_lane([operator.mul], "fmul")
