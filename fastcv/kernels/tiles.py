"""Copy rows of X into a tile that stays in cache, centred and with the intercept's column."""

from fastcv.arrays import Array
from fastcv.kernels.compiler import subroutine

# Rows per tile: a whole number of `multiply`'s blocks, and of LLVM's unrolled vector loops.
TILE = 192


@subroutine
def gather(X: Array, rows: Array, centre: Array, tile: Array, columns: Array) -> None:
    """The listed rows, as the rows of `tile` and as the columns of `columns`."""
    for slot in range(rows.shape[0]):
        row = X[rows[slot]]
        for k in range(X.shape[1]):
            tile[slot, k] = columns[k, slot] = row[k] - centre[k]


@subroutine
def load_columns(X: Array, first: int, count: int, centre: Array, tile: Array) -> None:
    """Consecutive rows, as the columns of the tile."""
    block = X[first:]
    for k in range(X.shape[1]):
        shift = centre[k]
        for slot in range(count):
            tile[k, slot] = block[slot, k] - shift
