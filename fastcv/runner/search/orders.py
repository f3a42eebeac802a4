"""Draws the permutations of a permutation test.

An order is one permutation, (rows,): row i gets the y of row `order[i]`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fastcv.arrays import IntArray, Segments
from fastcv.devices import on_host


def orders_of_rows(n_rows: int, groups: Any, rng: np.random.RandomState) -> Iterator[IntArray]:
    """Yield scikit-learn's permutations without end. With groups, each row stays in its group."""
    if groups is None:
        group_of_row = np.zeros(n_rows, dtype=int)
    else:
        _, group_of_row = np.unique(groups, return_inverse=True)
    rows_by_group = Segments.by_code(group_of_row.ravel(), group_of_row.max() + 1)
    while True:
        order = np.empty(n_rows, dtype=np.int64)
        for rows in rows_by_group:
            order[rows] = rng.permutation(rows)
        yield order


def orders_of_groups(groups: Any, rng: np.random.RandomState) -> Iterator[IntArray]:
    """Yield permutations of the labels of whole groups, without end.

    The groups are numbered in sorted order. All the rows of group g get the y of the first row of
    group `permutation[g]`. So an order repeats rows, unless each row is a group of its own.
    """
    _, first_rows, group_of_row = np.unique(
        np.asarray(on_host(groups)), return_index=True, return_inverse=True
    )
    while True:
        permutation = rng.permutation(len(first_rows))
        yield first_rows[permutation][group_of_row.ravel()]


def groups_with_several_labels(y: Any, groups: Any) -> list[Any]:
    """Return the names of the groups whose rows do not all have the same y, in sorted order."""
    names, first_rows, group_of_row = np.unique(
        np.asarray(on_host(groups)), return_index=True, return_inverse=True
    )
    group_of_row = group_of_row.ravel()
    values = y.toarray() if sparse.issparse(y) else np.asarray(on_host(y))
    # As numbers, missing values equal each other. It is for the model to accept or refuse them.
    codes = pd.factorize(values.ravel())[0].reshape(len(values), -1)
    differs = (codes != codes[first_rows][group_of_row]).any(axis=1)
    return names[np.unique(group_of_row[differs])].tolist()
