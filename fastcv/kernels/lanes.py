"""Arithmetic on 16 single-precision numbers at once, for kernels to call.

LLVM vectorises a long loop well, but not one over a few folds. A value of the type `lanes` is one
vector register, or several on a processor with narrower ones. A number that is given in its place
is rounded to single precision, and stands in every lane. Operations are never reordered, so their
rounding can be bounded as they are written. Arrays have two axes, and no index is checked.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16

_SINGLES = ir.VectorType(ir.FloatType(), LANES)
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):
    """Numba's type of one vector."""


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _SINGLES)


_lanes = _LanesType("lanes")


def _in_every_lane(builder: Any, number: Any) -> Any:
    vector = ir.VectorType(number.type, LANES)(None)
    first = builder.insert_element(vector, number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _INTEGERS(None))


def _generator(operation: Callable[..., Any]) -> Callable[..., Any]:
    """Return the code generator that calls `operation(builder, *vectors)`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            value
            if kind == _lanes
            else _in_every_lane(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(args, signature.args, strict=True)
        ]
        return operation(builder, *vectors)

    return generate


def _of_two(operation: Callable[..., Any], result: Any = _lanes) -> Any:
    """Return the intrinsic for an operation on two vectors."""

    def typed(_typing_context: Any, a: Any, b: Any) -> Any:
        return result(a, b), _generator(operation)

    return intrinsic(typed)


def _of_three(operation: Callable[..., Any]) -> Any:
    """Return the intrinsic for an operation on three vectors."""

    def typed(_typing_context: Any, a: Any, b: Any, c: Any) -> Any:
        return _lanes(a, b, c), _generator(operation)

    return intrinsic(typed)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _any_above(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _if_positive(builder: Any, test: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, _SINGLES(None)), a, b)


# Numba gives its own fast-math flags to an instruction that has none.
_AS_WRITTEN = ["nsz"]

plus = _of_two(lambda builder, a, b: builder.fadd(a, b, flags=_AS_WRITTEN))
minus = _of_two(lambda builder, a, b: builder.fsub(a, b, flags=_AS_WRITTEN))
times = _of_two(lambda builder, a, b: builder.fmul(a, b, flags=_AS_WRITTEN))
over = _of_two(lambda builder, a, b: builder.fdiv(a, b, flags=_AS_WRITTEN))
larger = _of_two(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
smaller = _of_two(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
any_above = _of_two(_any_above, result=types.boolean)
"""Whether a > b in any lane."""
multiply_add = _of_three(_multiply_add)
"""a b + c, with one rounding or two."""
if_positive = _of_three(_if_positive)
"""The second argument in the lanes where the first is positive, and the third in the others."""


def _address(context: Any, builder: Any, signature: Any, args: Any, vector: Any) -> Any:
    """Return a pointer to the `vector` that starts at args[0][args[1], args[2]]."""
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, args[0])
    cell = cgutils.get_item_pointer(context, builder, array_type, array, args[1:3])
    return builder.bitcast(cell, vector.as_pointer())


def _zeros(_typing_context: Any) -> Any:
    """Return zeros."""
    return _lanes(), lambda *_: _SINGLES(None)


def _load(_typing_context: Any, array: Any, row: Any, column: Any) -> Any:
    """Return array[row, column : column + LANES], of single precision."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, _SINGLES), align=4)

    return _lanes(array, types.intp, types.intp), generate


def _store(_typing_context: Any, array: Any, row: Any, column: Any, values: Any) -> Any:
    """Set array[row, column : column + LANES], of single precision."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[3], _address(context, builder, signature, args, _SINGLES), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _lanes), generate


def _add_to_doubles(
    _typing_context: Any, array: Any, row: Any, column: Any, values: Any, factor: Any
) -> Any:
    """Add factor × values to array[row, column : column + LANES], in double precision."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, _DOUBLES)
        widened = builder.fpext(args[3], _DOUBLES)
        factors = _in_every_lane(builder, args[4])
        total = _multiply_add(builder, widened, factors, builder.load(address, align=8))
        builder.store(total, address, align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, types.intp, _lanes, types.float64), generate


def _zero_where(
    _typing_context: Any, labels: Any, row: Any, column: Any, label: Any, values: Any
) -> Any:
    """Return the values, but zero where the int32 labels[row, column : column + LANES] == label."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        listed = builder.load(_address(context, builder, signature, args, _INTEGERS), align=4)
        is_equal = builder.icmp_signed("==", listed, _in_every_lane(builder, args[3]))
        return builder.select(is_equal, _SINGLES(None), args[4])

    return _lanes(labels, types.intp, types.intp, types.int32, _lanes), generate


zeros: Any = intrinsic(_zeros)
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
add_to_doubles: Any = intrinsic(_add_to_doubles)
zero_where: Any = intrinsic(_zero_where)
