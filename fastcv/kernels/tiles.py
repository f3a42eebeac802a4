"""Copy rows of X into a tile that stays in cache, centred and with the intercept's column."""

from fastcv.arrays import Array
from fastcv.kernels.compiler import subroutine

# Rows per tile: 256 rows by 128 folds of logits fill a quarter of a 1 MB L2 cache.
TILE = 256


@subroutine
def load_row(X: Array, row: int, centre: Array, tile: Array, slot: int) -> None:
    """tile[slot] = X[row] − centre, followed by a 1 if the tile is one column wider than X."""
    p = X.shape[1]
    for k in range(p):
        tile[slot, k] = X[row, k] - centre[k]
    if tile.shape[1] > p:
        tile[slot, p] = 1.0


@subroutine
def load_tile(X: Array, first: int, centre: Array, tile: Array) -> None:
    """Fill the tile with consecutive rows."""
    for slot in range(tile.shape[0]):
        load_row(X, first + slot, centre, tile, slot)


@subroutine
def add_to(total: Array, part: Array) -> None:
    """total += part, for matrices. It compiles much faster than Numba's `+=`."""
    for i in range(part.shape[0]):
        for k in range(part.shape[1]):
            total[i, k] += part[i, k]
