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
_ROWS_AHEAD = 8


@intrinsic
def _transpose_block(_typing_context: Any, source: Any, i: Any, j: Any, target: Any) -> Any:
    """Set target[j : j + 8, i : i + 8] = source[i : i + 8, j : j + 8].T, in vector registers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.DoubleType(), 8)

        def vector_pointer(argument: int, row: Any, offset: int, column: Any) -> Any:
            array_type = signature.args[argument]
            array = context.make_array(array_type)(context, builder, args[argument])
            index = [builder.add(row, row.type(offset)), column]
            cell = cgutils.get_item_pointer(context, builder, array_type, array, index)
            return builder.bitcast(cell, vector.as_pointer())

        def interleave(a: Any, b: Any, half: int) -> Any:
            lanes = [4 * half + lane // 2 + 8 * (lane % 2) for lane in range(8)]
            return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), 8)(lanes))

        vectors = [builder.load(vector_pointer(0, args[1], r, args[2]), align=8) for r in range(8)]
        for _ in range(3):  # three perfect shuffles transpose 8 × 8
            vectors = [interleave(vectors[r // 2], vectors[4 + r // 2], r % 2) for r in range(8)]
        for r, values in enumerate(vectors):
            builder.store(values, vector_pointer(3, args[2], r, args[1]), align=8)
        return context.get_dummy_value()

    return types.none(source, types.intp, types.intp, target), generate


@intrinsic
def _prefetch(_typing_context: Any, X: Any, row: Any, column: Any) -> Any:
    """Ask the processor to start loading the cache line of X[row, column]."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array_type = signature.args[0]
        int32 = ir.IntType(32)
        array = context.make_array(array_type)(context, builder, args[0])
        cell = cgutils.get_item_pointer(context, builder, array_type, array, args[1:])
        prefetch_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, prefetch_type, "llvm.prefetch.p0")
        for_reading = int32(0)
        in_all_caches = int32(3)
        is_data = int32(1)
        builder.call(
            function,
            [builder.bitcast(cell, cgutils.voidptr_t), for_reading, in_all_caches, is_data],
        )
        return context.get_dummy_value()

    return types.none(X, types.intp, types.intp), generate


@subroutine
def fetch_ahead(X: Array, rows: Array, position: int) -> None:
    """Start loading the row of X that is listed a little after `rows[position]`."""
    if position + _ROWS_AHEAD < rows.shape[0]:
        for k in range(0, X.shape[1] + 7, 8):
            _prefetch(X, rows[position + _ROWS_AHEAD], min(k, X.shape[1] - 1))  # type: ignore[call-arg]


@subroutine
def transpose(source: Array, n_rows: int, n_columns: int, target: Array) -> None:
    """Write the transpose of `source[:n_rows, :n_columns]` into `target`.

    Both counts are rounded up to multiples of 8, and both arrays must have room for that.
    """
    for i in range(0, n_rows, 8):
        for j in range(0, n_columns, 8):
            _transpose_block(source, i, j, target)  # type: ignore[call-arg]


@subroutine
def gather(X: Array, rows: Array, centre: Array, tile: Array, columns: Array) -> None:
    """Write X[rows] − centre into the first rows of `tile`, and its transpose into `columns`.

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
    """Do what `gather` does, but write zeros for a row of no weight.

    Such a row may overflow later, and 0 × ∞ would be NaN.
    """
    gather(X, rows, centre, tile, columns)
    for slot in range(rows.shape[0]):
        if weight[rows[slot]] == 0.0:
            for k in range(X.shape[1]):
                tile[slot, k] = columns[k, slot] = 0.0


@subroutine
def load_columns(X: Array, first: int, count: int, centre: Array, tile: Array) -> None:
    """Write `count` consecutive rows of X, less `centre`, into the first columns of `tile`."""
    block = X[first:]
    for k in range(X.shape[1]):
        shift = centre[k]
        for slot in range(count):
            tile[k, slot] = block[slot, k] - shift
