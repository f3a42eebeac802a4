"""Writes NumPy's array constructors, `min` and `max` straight into the code that calls them.

Numba has them as Python, and compiles two or three functions for each new shape and type of call.
The arrays made here also start on a cache line, so no vector load from a padded row spans two.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, ir, ir_utils
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typing.npydecl import parse_dtype
from numba.extending import intrinsic

_CACHE_LINE_BYTES = 64


def _allocate(context: Any, builder: Any, array_type: Any, shape: Any) -> Any:
    """Emit the code that makes an empty C-ordered array of this shape, and return the array."""
    lengths = [shape] if shape.type == cgutils.intp_t else cgutils.unpack_tuple(builder, shape)
    entry_type = context.get_data_type(array_type.dtype)
    itemsize = cgutils.intp_t(context.get_abi_sizeof(entry_type))
    n_bytes = itemsize
    strides: list[Any] = []
    signs = cgutils.intp_t(0)
    overflows = cgutils.false_bit
    for length in reversed(lengths):
        strides.insert(0, n_bytes)
        product = builder.smul_with_overflow(n_bytes, length)
        n_bytes = builder.extract_value(product, 0)
        overflows = builder.or_(overflows, builder.extract_value(product, 1))
        signs = builder.or_(signs, length)
    with cgutils.if_unlikely(builder, builder.or_(overflows, cgutils.is_neg_int(builder, signs))):
        message = "an array has negative dimensions, or is too big"
        context.call_conv.return_user_exc(builder, ValueError, (message,))
    meminfo = context.nrt.meminfo_alloc_aligned(builder, n_bytes, _CACHE_LINE_BYTES)
    data = builder.bitcast(context.nrt.meminfo_data(builder, meminfo), entry_type.as_pointer())
    array = context.make_array(array_type)(context, builder)
    context.populate_array(
        array, data=data, shape=lengths, strides=strides, itemsize=itemsize, meminfo=meminfo
    )
    return array


def _constructor(fill: int | None) -> Any:
    """Return the intrinsic for `np.zeros` or `np.ones`, or for `np.empty` if `fill` is None."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = _allocate(context, builder, signature.return_type, args[0])
        if fill == 0:
            cgutils.memset(builder, array.data, builder.mul(array.nitems, array.itemsize), 0)
        elif fill is not None:
            entry = context.get_data_type(signature.return_type.dtype)(fill)
            with cgutils.for_range(builder, array.nitems) as loop:
                builder.store(entry, builder.gep(array.data, [loop.index]))
        return array._getvalue()

    @intrinsic
    def construct(_typing_context: Any, shape: Any, dtype: Any = None) -> Any:
        is_tuple = isinstance(shape, types.BaseTuple)
        ndim = len(shape) if is_tuple else 1
        shape_type = types.UniTuple(types.intp, ndim) if is_tuple else types.intp
        if dtype is None:
            return types.Array(types.float64, ndim, "C")(shape_type, types.none), generate
        return types.Array(parse_dtype(dtype), ndim, "C")(shape_type, dtype), generate

    return construct


@intrinsic
def _arange(_typing_context: Any, stop: Any) -> Any:
    """Return `np.arange(stop)`, for a whole number."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        length = builder.select(cgutils.is_neg_int(builder, args[0]), cgutils.intp_t(0), args[0])
        array = _allocate(context, builder, signature.return_type, length)
        with cgutils.for_range(builder, array.nitems) as loop:
            builder.store(loop.index, builder.gep(array.data, [loop.index]))
        return array._getvalue()

    if not isinstance(stop, types.Integer):
        return None
    return types.Array(types.intp, 1, "C")(types.intp), generate


def _extreme(beats: Any) -> Any:
    """Return the intrinsic for `min` or `max` of two numbers. NaN is treated as in Python."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first, second = args
        compare = context.get_function(beats, types.boolean(*signature.args))
        return builder.select(compare(builder, (second, first)), second, first)

    @intrinsic
    def extreme(typing_context: Any, first: Any, second: Any) -> Any:
        common = typing_context.unify_types(types.unliteral(first), types.unliteral(second))
        return common(common, common), generate

    return extreme


# Each function, the numbers of positional arguments with which it is replaced, and its intrinsic.
_REPLACEMENTS: list[tuple[Any, tuple[int, ...], Any]] = [
    (np.empty, (1, 2), _constructor(fill=None)),
    (np.zeros, (1, 2), _constructor(fill=0)),
    (np.ones, (1, 2), _constructor(fill=1)),
    (np.arange, (1,), _arange),
    (min, (2,), _extreme(operator.lt)),
    (max, (2,), _extreme(operator.gt)),
]


@register_pass(mutates_CFG=False, analysis_only=False)
class ReplaceCalls(FunctionPass):
    """The compiler's pass that points those calls at the intrinsics. Other calls are Numba's."""

    _name = "fastcv_replace_calls"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        """Change the function's intermediate representation in place."""
        code = state.func_ir
        assignments = [
            assignment
            for block in code.blocks.values()
            for assignment in block.find_insts(ir.Assign)
        ]
        # Each mention of a function is assigned to a variable of its own.
        assignment_of = {assignment.target.name: assignment for assignment in assignments}
        for block in code.blocks.values():
            for call in block.find_exprs("call"):
                if call.kws or call.vararg:
                    continue
                callee = _named_function(code, call.func)
                for function, argument_counts, replacement in _REPLACEMENTS:
                    if callee is function and len(call.args) in argument_counts:
                        mention = ir.Global(callee.__name__, replacement, call.loc)
                        assignment_of[call.func.name].value = mention
        code._definitions = ir_utils.build_definitions(code.blocks)
        return True


def _named_function(code: Any, variable: Any) -> Any:
    """Return the global or the member of NumPy that a variable holds, or None."""
    source = ir_utils.guard(ir_utils.get_definition, code, variable)
    if isinstance(source, ir.Global):
        return source.value
    is_attribute = isinstance(source, ir.Expr) and source.op == "getattr"
    if is_attribute and _named_function(code, source.value) is np:
        return getattr(np, source.attr)
    return None
