"""Copy rows of X into a tile that stays in cache, centred and with the intercept's column."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastcv.arrays import Array
from fastcv.kernels.compiler import subroutine

# Rows per tile: a whole number of `multiply`'s blocks, and of LLVM's unrolled vector loops.
TILE = 192
# Rows between a prefetch and its use: enough to cover a read from memory.
_AHEAD = 8


@intrinsic
def _transpose_block(_typing_context: Any, source: Any, i: Any, j: Any, target: Any) -> Any:
    """target[j : j + 8, i : i + 8] = source[i : i + 8, j : j + 8].T, in vector registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), 8)

        def line(argument: int, row: Any, offset: int, column: Any) -> Any:
            kind = signature.args[argument]
            array = context.make_array(kind)(context, builder, args[argument])
            index = [builder.add(row, row.type(offset)), column]
            cell = cgutils.get_item_pointer(context, builder, kind, array, index)
            return builder.bitcast(cell, vector.as_pointer())

        def zipped(a: Any, b: Any, half: int) -> Any:
            lanes = [4 * half + lane // 2 + 8 * (lane % 2) for lane in range(8)]
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), 8)(lanes))

        lines = [builder.load(line(0, args[1], r, args[2]), align=8) for r in range(8)]
        for _ in range(3):  # three perfect shuffles transpose 8 × 8
            lines = [zipped(lines[r // 2], lines[4 + r // 2], r % 2) for r in range(8)]
        for r, values in enumerate(lines):
            builder.store(values, line(3, args[2], r, args[1]), align=8)
        return context.get_dummy_value()

    return types.none(source, types.intp, types.intp, target), generate


@intrinsic
def _prefetch(_typing_context: Any, X: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = signature.args[0]
        whole = ir.IntType(32)
        array = context.make_array(kind)(context, builder, args[0])
        cell = cgutils.get_item_pointer(context, builder, kind, array, args[1:])
        hint = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, whole, whole, whole])
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        read = whole(0)
        keep = whole(3)
        data = whole(1)
        builder.call(function, [builder.bitcast(cell, cgutils.voidptr_t), read, keep, data])
        return context.get_dummy_value()

    return types.none(X, types.intp, types.intp), generate


@subroutine
def fetch_ahead(X: Array, rows: Array, position: int) -> None:
    """Start loading a row that comes a little later in the list."""
    if position + _AHEAD < rows.shape[0]:
        for k in range(0, X.shape[1] + 7, 8):
            _prefetch(X, rows[position + _AHEAD], min(k, X.shape[1] - 1))  # type: ignore[call-arg]


@subroutine
def transpose(source: Array, n_rows: int, n_columns: int, target: Array) -> None:
    """The corner of `source`, rounded up to multiples of 8, into `target`."""
    for i in range(0, n_rows, 8):
        for j in range(0, n_columns, 8):
            _transpose_block(source, i, j, target)  # type: ignore[call-arg]


@subroutine
def gather(X: Array, rows: Array, centre: Array, tile: Array, columns: Array) -> None:
    """The listed rows, as the rows of `tile` and as the columns of `columns`.

    Both are `padded`, and whatever is in the padding of `tile` is copied too.
    """
    for slot in range(rows.shape[0]):
        fetch_ahead(X, rows, slot)
        row = X[rows[slot]]
        for k in range(X.shape[1]):
            tile[slot, k] = row[k] - centre[k]
    transpose(tile, rows.shape[0], X.shape[1], columns)


@subroutine
def gather_weighted(
    X: Array, weight: Array, rows: Array, centre: Array, tile: Array, columns: Array
) -> None:
    """`gather`, with zeros for a row of no weight: what overflows would turn 0 times it to NaN."""
    gather(X, rows, centre, tile, columns)
    for slot in range(rows.shape[0]):
        if weight[rows[slot]] == 0.0:
            for k in range(X.shape[1]):
                tile[slot, k] = columns[k, slot] = 0.0


@subroutine
def load_columns(X: Array, first: int, count: int, centre: Array, tile: Array) -> None:
    """Consecutive rows, as the columns of the tile."""
    block = X[first:]
    for k in range(X.shape[1]):
        shift = centre[k]
        for slot in range(count):
            tile[k, slot] = block[slot, k] - shift
