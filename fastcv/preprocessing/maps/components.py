"""`PCA`: each fold's leading eigenvectors, as further columns that mix those of A."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np
from scipy import sparse

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.columns import Columns
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.path import Shared
from fastcv.preprocessing.maps.table import Notes, Table
from fastcv.preprocessing.pipelines import Step

# The angle by which rounding may turn a component: a tenth of the tightest tolerance.
_MOST_TURN = 1e-10
# scikit-learn makes a component's largest loading positive. Rounding can swap two that are so near.
_TIED = 10 * _MOST_TURN
# A deviation under this part of the first component's is the rounding error of zero.
_FLAT = 1e-14


def project(step: Step, table: Table, notes: Notes) -> Table:
    pca = step.estimator
    table = table.moved(step, notes, allow_nan=False)
    folds = notes.folds
    most = min(len(table.outputs), folds.n_rows)
    wanted = max(step.counts, default=pca.n_components)
    whole = isinstance(wanted, Integral)
    if sparse.issparse(table.data) and not (whole and wanted < most and pca.svd_solver == "auto"):
        raise Declined(f"{step.title} gets sparse columns; make them dense for the fast path")
    outputs = notes.new_ids(min(wanted, most) if whole else most)
    notes.mixed_ids.extend(outputs)
    find = partial(_decompose, table.outputs, folds, len(outputs), None if whole else wanted)
    drops_flat = notes.before_a_penalty == step.prefix and not pca.whiten
    found = Shared(find, step, len(folds), len(outputs) * (len(table.ids) + len(notes.gaps) + 3))
    notes.operations.append(_Project(step, outputs, found, drops_flat))
    data = table.data.toarray() if sparse.issparse(table.data) else table.data
    return replace(table, data=data, outputs=outputs, selected_by=step.name)


@dataclass(frozen=True)
class _Project:
    step: Step
    ids: IntArray
    found: Shared
    drops_flat: bool
    """Whether a component with no variance, whose direction is arbitrary, can be left out."""

    def __call__(self, columns: Columns) -> None:
        pca = self.step.estimator
        at = columns.layout.of(self.ids)
        lines, deviations, sound, unsigned, counts = self.found(columns)
        wanted = columns.count if self.step.counts else pca.n_components
        if isinstance(wanted, Integral):
            columns.doubtful |= counts < wanted
            counts = np.full_like(counts, wanted)
        kept = indices(len(at)) < counts[:, None]
        kept &= (deviations > _FLAT * deviations[:, :1]) | (not self.drops_flat)
        columns.doubtful |= (kept & ~sound).any(axis=1)
        assert columns.mixed is not None
        columns.mixed[:, at - columns.n_simple] = lines
        columns.kept[:, at] = kept
        columns.unsigned[:, at] = unsigned
        columns.scale[:, at] = 1 / np.maximum(deviations, EPS) if pca.whiten else 1.0


def _decompose(
    ids: IntArray, folds: Folds, most: int, share: float | None, columns: Columns
) -> tuple[FloatArray, FloatArray, BoolArray, BoolArray, IntArray]:
    """The `most` leading components in terms of A, their deviations, which are sound, whose sign
    rounding picks, and how many there are or explain this `share` of the variance.

    Where a Gram matrix leaves too few digits, the fold's own rows are decomposed.
    """
    inputs = columns.as_map(columns.layout.of(ids)).unshifted()
    n_folds, width = inputs.kept.shape
    vectors = np.zeros((n_folds, most, width))
    mean = np.zeros((n_folds, width))
    squares = np.zeros((n_folds, max(width, most) + 1))
    n_rows = np.zeros(n_folds, dtype=np.int64)
    sound = np.zeros((n_folds, most), dtype=bool)
    if width < folds.n_rows:
        sums = inputs.scatter(folds)
        values, found = np.linalg.eigh(np.nan_to_num(sums.matrix, posinf=0.0, neginf=0.0))
        squares[:, :width] = values[:, ::-1]
        mean = sums.mean
        n_rows = np.rint(sums.weight)
        vectors[:, :width] = found[..., ::-1].swapaxes(1, 2)[:, :most]
        sound = _stand_apart(squares, row_norms(sums.sizes) ** 2)[:, :most]
    needed = indices(most) < _counts(squares, share, np.full(n_folds, width))[:, None]
    for i in np.flatnonzero((needed & ~sound).any(axis=1) & ~columns.doubtful):
        own = _from_rows(inputs.select(np.array([i])), folds, most)
        n_rows[i], mean[i], values, found, apart = own
        squares[i] = 0.0
        sound[i] = False
        squares[i, : len(values)] = values
        vectors[i, : len(found)] = found
        sound[i, : len(found)] = apart
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=2)[..., None], axis=2)
    vectors *= np.sign(largest)  # as scikit-learn turns them
    unsigned = vectors.max(axis=2) + vectors.min(axis=2) < _TIED
    unsigned |= inputs.unsigned.any(axis=1, keepdims=True)
    lines = inputs.combined(vectors)
    lines[..., -1] -= (vectors @ mean[..., None])[..., 0]
    limit = np.minimum(inputs.kept.sum(axis=1), n_rows).astype(np.int64)
    counts = _counts(squares, share, limit)
    if share:
        columns.doubtful |= _counts(squares, share - 1e-11, limit) != _counts(
            squares, share + 1e-11, limit
        )
    deviations = np.sqrt(np.maximum(squares[:, :most], 0) / (n_rows[:, None] - 1))
    return lines, deviations, sound, unsigned, counts


def _counts(squares: FloatArray, share: float | None, limit: IntArray) -> IntArray:
    if share is None:
        return limit
    explained = np.cumsum(squares, axis=1)
    return np.minimum(limit, 1 + (explained <= share * explained[:, -1:]).sum(axis=1))


def _stand_apart(values: FloatArray, size: FloatArray | float) -> BoolArray:
    """For each of the decreasing values but the last: whether ε × size barely turns its vector."""
    return -np.diff(values) * _MOST_TURN > EPS * np.asarray(size)[..., None]


def _from_rows(
    one: Map, folds: Folds, most: int
) -> tuple[int, FloatArray, FloatArray, FloatArray, BoolArray]:
    """The count of a fold's rows, their mean, eigenvalues, eigenvectors, and which are sound."""
    Z = one.rows(folds.train_lists(one.folds))
    size = float(row_norms(row_norms(Z)))
    mean = Z.mean(axis=0)
    Z -= mean
    if most < len(Z) - 1 < Z.shape[1]:  # the rows' Gram matrix takes a tenth of the time
        values, left = (part[..., ::-1] for part in np.linalg.eigh(Z @ Z.T))
        if (sound := _stand_apart(values, size**2)[:most]).all():
            return len(Z), mean, values, (left[:, :most] / np.sqrt(values[:most])).T @ Z, sound
    _, singular, right = np.linalg.svd(Z, full_matrices=False)
    sound = _stand_apart(np.append(singular, 0.0), size)
    return len(Z), mean, singular**2, right[:most], sound[:most]
