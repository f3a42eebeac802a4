"""Finds the rows of a matrix that are equal, by a 64-bit hash of each.

A row's hash is the sum of its entries' hashes, where a zero has none, so it is the same for a dense
and a sparse row, and a column can be taken out of it. Among a million rows, two that differ share a
hash with a chance of 3e-8.
"""

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel, subroutine

# The constants of the SplitMix64 generator.
_STEP = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)


def first_equal_rows(Z: FloatArray, lists: Segments) -> IntArray:
    """Return, for each row of Z, the position of the first row in the same list that equals it.

    Z is (entries of `lists`, columns), and the result is (entries,).
    """
    if lists.single_rows:
        return lists.starts[:-1]
    (hashes,) = row_hashes(np.ascontiguousarray(Z))
    return first_equals(hashes, lists.starts, lists.largest)


def sparse_row_hashes(X: sparse.csr_matrix) -> IntArray:
    """Return the hash of each row of a sparse matrix, (rows,)."""
    running_sums = np.zeros(X.nnz + 1, dtype=np.int64)
    np.cumsum(
        entry_hashes(X.data.astype(np.float64), X.indices.astype(np.int64)), out=running_sums[1:]
    )
    return np.diff(running_sums[X.indptr])  # the sums wrap around


@kernel
def row_hashes(X: Matrix) -> tuple[Array]:
    """Return the hash of each row, (rows,), in a tuple as the passes of `Rows` expect."""
    hashes = np.empty(len(X), np.int64)
    for i in range(len(X)):
        total = np.int64(0)
        for k in range(X.shape[1]):
            total += _hash(X[i, k], k)
        hashes[i] = total
    return (hashes,)


@kernel
def entry_hashes(values: Vector, columns: Indices) -> Array:
    """Return what each value, in its column, adds to the hash of its row."""
    hashes = np.empty(len(values), np.int64)
    for i in range(len(values)):
        hashes[i] = _hash(values[i], columns[i])
    return hashes


@kernel
def first_equals(hashes: Indices, starts: Indices, longest: int) -> Array:
    """Return, for each entry, the position of the first one in its list that has the same hash.

    List f is `hashes[starts[f]:starts[f + 1]]`, and has at most `longest` entries.
    """
    n_slots = 2
    while n_slots < 2 * longest:
        n_slots *= 2
    # An open-addressed table of positions. One from an earlier list counts as an empty slot.
    table = np.empty(n_slots, np.int64)
    for slot in range(n_slots):
        table[slot] = -1
    firsts = np.empty(len(hashes), np.int64)
    for f in range(len(starts) - 1):
        for i in range(starts[f], starts[f + 1]):
            slot = hashes[i] & (n_slots - 1)
            while table[slot] >= starts[f] and hashes[table[slot]] != hashes[i]:
                slot = (slot + 1) & (n_slots - 1)
            if table[slot] < starts[f]:
                table[slot] = i
            firsts[i] = table[slot]
    return firsts


@kernel
def unseen_hashes(
    hashes: Indices,
    columns: Indices,
    row_starts: Indices,
    test_sets: Indices,
    test_starts: Indices,
    counted: Indices,
    counted_starts: Indices,
    unseen_counts: Indices,
) -> Array:
    """Return, for each held-out row, the sum of its entries' hashes in its fold's unseen columns.

    A column is unseen if none of the fold's training rows has an entry in it. The first three
    arrays are a CSR matrix of hashes. `test_sets` and `counted` are lists of rows, one for each
    fold. Column k is unseen where the fold's `counted` rows have `unseen_counts[k]` entries in it:
    none if those are its training rows, or all if they are its held-out ones.
    """
    sums = np.empty(len(test_sets), np.int64)
    counts = np.empty(len(unseen_counts), np.int64)
    for k in range(len(counts)):
        counts[k] = 0
    for f in range(len(test_starts) - 1):
        counted_rows = counted[counted_starts[f] : counted_starts[f + 1]]
        _count_entries(counted_rows, columns, row_starts, 1, counts)
        for i in range(test_starts[f], test_starts[f + 1]):
            total = 0
            for entry in range(row_starts[test_sets[i]], row_starts[test_sets[i] + 1]):
                if counts[columns[entry]] == unseen_counts[columns[entry]]:
                    total += hashes[entry]
            sums[i] = total
        _count_entries(counted_rows, columns, row_starts, -1, counts)
    return sums


@subroutine
def _count_entries(
    rows: Array, columns: Array, row_starts: Array, step: int, counts: Array
) -> None:
    """Add `step` to `counts[k]` for each entry that these rows of a CSR matrix have in column k."""
    for row in rows:
        for entry in range(row_starts[row], row_starts[row + 1]):
            counts[columns[entry]] += step


@subroutine
def _hash(value: float, column: int) -> np.int64:
    """Return the SplitMix64 hash of a value's bits and its column, or 0 for a value of 0."""
    bits = np.float64(value).view(np.uint64) + _STEP * np.uint64(column + 1)
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_FACTOR
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_FACTOR
    return np.int64(0) if value == 0.0 else np.int64(bits ^ (bits >> np.uint64(31)))
