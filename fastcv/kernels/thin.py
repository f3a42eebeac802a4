"""Products of a float32 matrix with a few vectors.

BLAS would spend its time repacking a dense matrix. Here four rows at a time stay in the first
cache while each vector meets them, and the last row stands in for those that the last four lack.
SciPy would start a loop over the vectors for each entry of a sparse matrix.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix32, kernel

# The float32 numbers in one vector register.
_LANES = 8


@kernel
def times(Z: Matrix32, vectors: Matrix32) -> Array:
    """Return vectors @ Zᵀ, (vectors, rows)."""
    n_rows, width = Z.shape
    result = np.empty((len(vectors), n_rows), np.float32)
    for a in range(0, n_rows, 4):
        b = min(a + 1, n_rows - 1)
        c = min(a + 2, n_rows - 1)
        d = min(a + 3, n_rows - 1)
        for v in range(len(vectors)):
            sum_a = sum_b = sum_c = sum_d = np.float32(0.0)
            for k in range(width):
                entry = vectors[v, k]
                sum_a += entry * Z[a, k]
                sum_b += entry * Z[b, k]
                sum_c += entry * Z[c, k]
                sum_d += entry * Z[d, k]
            result[v, a] = sum_a
            result[v, b] = sum_b
            result[v, c] = sum_c
            result[v, d] = sum_d
    return result


@kernel
def transposed_times(Z: Matrix32, vectors: Matrix32) -> Array:
    """Return vectors @ Z, (vectors, columns)."""
    n_rows, width = Z.shape
    result = np.zeros((len(vectors), width), np.float32)
    zero = np.float32(0.0)
    for a in range(0, n_rows, 4):
        b = min(a + 1, n_rows - 1)
        c = min(a + 2, n_rows - 1)
        d = min(a + 3, n_rows - 1)
        for v in range(len(vectors)):
            of_a = vectors[v, a]
            of_b = vectors[v, b] if b > a else zero
            of_c = vectors[v, c] if c > b else zero
            of_d = vectors[v, d] if d > c else zero
            for k in range(width):
                result[v, k] += of_a * Z[a, k] + of_b * Z[b, k] + of_c * Z[c, k] + of_d * Z[d, k]
    return result


@intrinsic
def _add_lanes(
    _typing_context: Any, target: Any, _i: Any, source: Any, _j: Any, factor: Any
) -> Any:
    """Add `factor` × the `_LANES` entries of `source` from j to those of `target` from i."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = ir.VectorType(ir.FloatType(), _LANES)

        def pointer(position: int) -> Any:
            array = context.make_array(signature.args[position])(context, builder, args[position])
            return builder.bitcast(
                builder.gep(array.data, [args[position + 1]]), vector.as_pointer()
            )

        lane = builder.insert_element(vector(None), args[4], cgutils.int32_t(0))
        factors = builder.shuffle_vector(lane, lane, ir.VectorType(cgutils.int32_t, _LANES)(None))
        term = builder.fmul(factors, builder.load(pointer(2), align=4), flags=["contract"])
        total = builder.fadd(builder.load(pointer(0), align=4), term, flags=["contract"])
        builder.store(total, pointer(0), align=4)
        return context.get_dummy_value()

    return types.void(target, types.int64, source, types.int64, types.float32), generate


@kernel
def sparse_transposed_times(
    starts: Indices, columns: Indices, entries: Matrix32, n_columns: int, vectors: Matrix32
) -> Array:
    """Return vectors @ Z, (vectors, columns), for a CSR matrix Z. `entries` is (1, entries)."""
    n_vectors, n_rows = vectors.shape
    result = np.empty((n_vectors, n_columns), np.float32)
    factors = np.zeros((n_rows, _LANES), np.float32)
    for first in range(0, n_vectors, _LANES):
        count = min(_LANES, n_vectors - first)
        sums = np.zeros((n_columns, _LANES), np.float32)
        for j in range(n_rows):
            for lane in range(count):
                factors[j, lane] = vectors[first + lane, j]
        for j in range(n_rows):
            for at in range(np.uint64(starts[j]), np.uint64(starts[j + 1])):
                _add_lanes(sums, _LANES * columns[at], factors, _LANES * j, entries[0, at])  # type: ignore[call-arg]
        for k in range(n_columns):
            for lane in range(count):
                result[first + lane, k] = sums[k, lane]
    return result
