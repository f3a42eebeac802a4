"""The product of two small matrices that are already in cache.

BLAS repacks its operands on every call, which costs a third of the time on tiles this small, and
Numba's `np.dot` can neither add to its output nor take a strided view. Here a block of the result
stays in vector registers while the operands stream past.
"""

from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic

from fastcv.arrays import Array
from fastcv.kernels.compiler import HAS_OWN_PIPELINE, SharedSubroutine, subroutine

_VECTOR_BYTES = 64
_AVX512 = "+avx512f" in (vars(config)["CPU_FEATURES"] or codegen.get_host_cpu_features())
# A block's rows and vectors, chosen to fill three quarters of the vector registers.
BLOCK_ROWS, _BLOCK_VECTORS = (8, 3) if _AVX512 else (6, 1)

# Matrices with any strides.
_Factor = Annotated[Array, types.Array(types.float64, 2, "A", readonly=True)]
_Product = Annotated[Array, types.Array(types.float64, 2, "A")]
_Factor32 = Annotated[Array, types.Array(types.float32, 2, "A", readonly=True)]
_Product32 = Annotated[Array, types.Array(types.float32, 2, "A")]


def _block_intrinsic(n_vectors: int) -> Any:
    """Return an intrinsic that computes one block of `multiply`, from row i and column j of C.

    The block has `BLOCK_ROWS` rows, and is `n_vectors` vector registers wide.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c = (
            context.make_array(signature.args[k])(context, builder, args[k]) for k in range(3)
        )
        i, j, add = args[3:]
        scalar = context.get_data_type(signature.args[2].dtype)
        size = context.get_abi_sizeof(scalar)
        vector = ir.VectorType(scalar, _VECTOR_BYTES // size)
        index_type = i.type

        def pointer(array: Any, row: Any, column: Any, pointee: Any) -> Any:
            row_stride, column_stride = cgutils.unpack_tuple(builder, array.strides)
            column_stride = column_stride if pointee is scalar else index_type(size)
            offset = builder.add(builder.mul(row, row_stride), builder.mul(column, column_stride))
            start = builder.bitcast(array.data, cgutils.voidptr_t)
            return builder.bitcast(builder.gep(start, [offset]), pointee.as_pointer())

        # Rows past the end repeat the last one. They compute and store the same values again.
        last_row = builder.sub(cgutils.unpack_tuple(builder, c.shape)[0], index_type(1))
        rows = [builder.add(i, index_type(r)) for r in range(BLOCK_ROWS)]
        rows = [
            builder.select(builder.icmp_signed("<", row, last_row), row, last_row) for row in rows
        ]
        columns = [builder.add(j, index_type(v * vector.count)) for v in range(n_vectors)]
        cells = [[pointer(c, row, column, vector) for column in columns] for row in rows]

        def initial(cell: Any) -> Any:
            value = builder.select(add, builder.load(cell, align=size), vector(None))
            return cgutils.alloca_once_value(builder, value)

        sums = [[initial(cell) for cell in row_cells] for row_cells in cells]
        broadcast_mask = ir.VectorType(ir.IntType(32), vector.count)(None)
        with cgutils.for_range(builder, cgutils.unpack_tuple(builder, a.shape)[1]) as loop:
            right = [builder.load(pointer(b, loop.index, k, vector), align=size) for k in columns]
            for row, row_cells in zip(rows, sums, strict=True):
                entry = builder.load(pointer(a, row, loop.index, scalar))
                lane = builder.insert_element(vector(None), entry, ir.IntType(32)(0))
                left = builder.shuffle_vector(lane, lane, broadcast_mask)
                for total, factor in zip(row_cells, right, strict=True):
                    term = builder.fmul(left, factor, flags=["contract"])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
        for row_cells, totals in zip(cells, sums, strict=True):
            for cell, total in zip(row_cells, totals, strict=True):
                builder.store(builder.load(total), cell, align=size)
        return context.get_dummy_value()

    @intrinsic
    def block(_typing_context: Any, A: Any, B: Any, C: Any, i: Any, j: Any, add: Any) -> Any:
        return types.none(A, B, C, types.intp, types.intp, types.boolean), generate

    return block


_one_vector = _block_intrinsic(1)
_two_vectors = _block_intrinsic(2)
_widest = _block_intrinsic(_BLOCK_VECTORS)


@subroutine
def padded(count: int, itemsize: int) -> int:
    """Return `count`, rounded up to whole vector registers of numbers with `itemsize` bytes."""
    lanes = _VECTOR_BYTES // itemsize
    return (count + lanes - 1) // lanes * lanes


@subroutine
def _multiply_blocks(A: Array, B: Array, C: Array, add: bool) -> None:
    """Do what `multiply` does, a block of C at a time."""
    lanes = _VECTOR_BYTES // C.itemsize
    j = 0
    while j < C.shape[1]:
        n_remaining = (C.shape[1] - j) // lanes
        # Four vectors are done as two and two, and not as three and a narrow one.
        n_vectors = min(2 if n_remaining == 4 else n_remaining, _BLOCK_VECTORS)
        for i in range(0, C.shape[0], BLOCK_ROWS):
            if n_vectors == _BLOCK_VECTORS:
                _widest(A, B, C, i, j, add)
            elif n_vectors == 2:
                _two_vectors(A, B, C, i, j, add)
            else:
                _one_vector(A, B, C, i, j, add)
        j += n_vectors * lanes


@SharedSubroutine
def _multiply_double(A: _Factor, B: _Factor, C: _Product, add: bool) -> None:
    _multiply_blocks(A, B, C, add)


@SharedSubroutine
def _multiply_single(A: _Factor32, B: _Factor32, C: _Product32, add: bool) -> None:
    _multiply_blocks(A, B, C, add)


@intrinsic
def _multiply(_typing_context: Any, A: Any, B: Any, C: Any, add: Any) -> Any:
    """Set C = A B, or C += A B if `add`. All three are float64, or all are float32.

    The rows of B and C must be contiguous, and C's width must be `padded`.
    """
    return (_multiply_single if C.dtype == types.float32 else _multiply_double).typed_call()


multiply: Any = _multiply if HAS_OWN_PIPELINE else _multiply_blocks


@subroutine
def add_lower_product(left: Array, right: Array, total: Array) -> None:
    """Add left @ right to `total`, on and below the diagonal.

    The entries above it are left in any state.
    """
    for first in range(0, total.shape[0], BLOCK_ROWS):
        stop = min(first + BLOCK_ROWS, total.shape[0])
        width = min(padded(stop, 8), total.shape[1])
        multiply(left[first:stop], right, total[first:stop, :width], True)


@subroutine
def whiten(whitener: Array, columns: Array, whitened: Array) -> None:
    """Set whitened = whitenerᵀ @ columns, for an upper triangular whitener."""
    for first in range(0, whitened.shape[0], BLOCK_ROWS):
        stop = min(first + BLOCK_ROWS, whitened.shape[0])
        multiply(whitener[:stop, first:stop].T, columns, whitened[first:stop], False)
