"""Leave-one-out behind fitted steps that leave most columns alone, as they do one-hot codes.

A fold's *map* makes its columns from those of the source matrix A. Fit all rows on those columns.
If the held-out row has the residual e and the leverage h in that fit, its held-out residual is
e / (1 − h). The columns that are *fixed*, the same in all folds of a batch, are eliminated once.
With C for the centred Gram matrix of A, F for the fixed columns and R for the rest,

    W Wᵀ = (C_FF + penalty)⁻¹,    B = Wᵀ C_FR,    K = C_RR − BᵀB.

A fold whose *varying* columns are T times those of R then only factors T K Tᵀ + αI = (V Vᵀ)⁻¹.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.fold_stats.grams import FoldGrams
from fastcv.fold_stats.linear import whiteners
from fastcv.models.contract import Batch, Status, Task, Workload
from fastcv.models.links import IDENTITY
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.routes import (
    FOLDS_PER_ELIMINATION,
    has_enough_fixed_columns,
    may_eliminate,
)
from fastcv.models.ridge.spec import Ridge
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.scatter import Scatter

# A prediction's estimated rounding error may be this part of std(y): a tenth of the tolerance.
_MAX_ERROR = 1e-10
# Under this, 1 − h has lost too many digits for the estimate of the error to hold.
_MIN_ONE_MINUS_H = 1e-4
# So many folds tell which columns vary in all of them, as a scaled one does.
_SAMPLED_FOLDS = 8
# The arrays of varying columns squared that a fold holds at once.
_MATRICES_PER_FOLD = 6


def closed_form_batches(task: Task[Ridge]) -> list[IntArray]:
    """Return the task's folds in batches for `ClosedForm`, or none if it doesn't suit them."""
    maps = task.maps
    assert maps is not None
    n_folds = len(task.folds)
    if not may_eliminate(Workload.of(task)) or maps.typical.mixed is not None:
        return []
    sample = maps.fit_folds(indices(min(n_folds, _SAMPLED_FOLDS)))
    n_fixed = int(_SplitColumns.of(sample).fixed.size)
    if not has_enough_fixed_columns(n_fixed, maps.width):
        return []
    entries_per_fold = maps.entries_per_fold + _MATRICES_PER_FOLD * (maps.width - n_fixed) ** 2
    size = min(FOLDS_PER_ELIMINATION, batch_sizes.MAX_ENTRIES // entries_per_fold)
    return split_evenly(indices(n_folds), size)


@dataclass(frozen=True)
class _SplitColumns:
    """The columns of a batch's maps, as fixed ones and varying ones."""

    fixed: IntArray
    """The columns of A that every fold keeps, fills no gap in, and scales alike."""
    scale: FloatArray
    """(fixed,)."""
    rest: IntArray
    """The columns of A from which the varying ones are made."""
    T: FloatArray
    """(folds, varying columns, rest). A fold with fewer varying columns has lines of zeros."""

    @classmethod
    def of(cls, maps: Map) -> _SplitColumns:
        """Split maps that mix no columns. The doubtful folds are passed over."""
        source = maps.source
        n_folds = len(maps.origin)
        is_output = maps.kept & ~maps.doubtful[:, None]
        fold, output = np.nonzero(is_output & (maps.offset == 0))
        scales = np.full((n_folds, source.n_value_columns), np.nan)
        scales[fold, maps.origin[fold, output]] = maps.scale[fold, output]
        first_scales = scales[maps.doubtful.argmin()]
        is_fixed = (scales[~maps.doubtful] == first_scales).all(axis=0) & ~np.isnan(first_scales)

        is_varying = is_output & ~is_fixed[maps.origin]
        fold, output = np.nonzero(is_varying)
        n_varying = is_varying.sum(axis=1)
        line = indices(len(fold)) - (np.cumsum(n_varying) - n_varying)[fold]
        values = maps.origin[fold, output]
        indicators = source.indicator_column[values]
        is_filled = indicators >= 0
        rest = np.union1d(values, indicators[is_filled])
        scale = maps.scale[fold, output]
        T = np.zeros((n_folds, max(1, n_varying.max()), len(rest)))
        T[fold, line, np.searchsorted(rest, values)] = scale
        fills = (scale * maps.offset[fold, output])[is_filled]
        T[fold[is_filled], line[is_filled], np.searchsorted(rest, indicators[is_filled])] = fills
        return cls(np.flatnonzero(is_fixed), first_scales[is_fixed], rest, T)


class ClosedForm:
    """Holds the sums over all rows of A, and solves batches of folds from them."""

    def __init__(self, task: Task[Ridge], problem: RidgeProblem) -> None:
        assert task.maps is not None
        self._problem = problem
        self._source = task.maps.layout.source
        self._alphas = [model.alpha for model in task.models]
        grams = FoldGrams(self._source.rows, problem.weight, problem.targets, self._source.centre)
        self._sums = Scatter.from_gram(*grams.overall)
        self._max_error = _MAX_ERROR * problem.target_std()
        self._target_norm = np.sqrt(np.square(problem.targets) @ problem.weight)

    def solve(self, maps: Map) -> Batch:
        """Return the predictions of these maps' folds, with `RESCUE` where too many digits go."""
        columns = _SplitColumns.of(maps)
        held_out = self._problem.folds.test_sets.rows[maps.fold_numbers]
        centred = self._source.rows.take(held_out) - self._source.centre - self._sums.mean
        by_alpha = [self._solve(columns, held_out, centred, alpha) for alpha in self._alphas]
        values, is_accurate, leverages = map(np.array, zip(*by_alpha, strict=True))
        return Batch(
            candidates=indices(len(self._alphas)),
            folds=maps.fold_numbers,
            values=values + self._problem.offset,
            link=IDENTITY,
            status=np.where(is_accurate & ~maps.doubtful, Status.SOLVED, Status.RESCUE),
            risk=leverages[0],
        )

    def _solve(
        self, columns: _SplitColumns, held_out: IntArray, centred: FloatArray, alpha: float
    ) -> tuple[FloatArray, BoolArray, FloatArray]:
        """Return the predictions, (folds, targets), which are accurate, and their leverages.

        `centred` has the `held_out` rows of A, less the mean of all rows. A leverage is that of the
        row in its fold's own fit, for a weight of 1.
        """
        sums = self._sums
        C = sums.matrix[0]
        Xty = sums.Xty[0]
        fixed = columns.fixed
        rest = columns.rest
        scale = columns.scale
        penalised = C[np.ix_(fixed, fixed)] * np.outer(scale, scale) + alpha * np.eye(len(fixed))
        W = scale[:, None] * whiteners(penalised[None])[0] if len(fixed) else penalised
        B = W.T @ C[np.ix_(fixed, rest)]
        K = C[np.ix_(rest, rest)] - B.T @ B
        T = columns.T
        V = whiteners(T @ K @ T.swapaxes(1, 2) + alpha * np.eye(T.shape[1]))
        TV = T.swapaxes(1, 2) @ V

        # The row and Xᵀy in coordinates that whiten the fold's penalised Gram matrix of all rows.
        row_fixed = centred[:, fixed] @ W
        row_varying = np.einsum("fr,frv->fv", centred[:, rest] - row_fixed @ B, TV)
        Xty_fixed = Xty[:, fixed] @ W
        Xty_varying = (Xty[:, rest] - Xty_fixed @ B) @ TV
        fitted = sums.target_mean + row_fixed @ Xty_fixed.T
        fitted += np.einsum("fv,ftv->ft", row_varying, Xty_varying)
        unit_leverage = 1 / sums.weight + row_norms(row_fixed) ** 2 + row_norms(row_varying) ** 2
        h = (self._problem.weight[held_out] * unit_leverage)[:, None]
        residuals = (self._problem.targets.T[held_out] - fitted) / (1 - h)

        # Entry i, j of C is off by about ε times the product of norms i and j. That moves the
        # fitted value as it does in `mapped.py`, and h by that much times the condition number.
        norms = sums.uncancelled_norms[0]
        varying_norms = np.abs(T) @ norms[rest]
        normed_W = norms[fixed, None] * W
        normed_WB = normed_W @ B
        coupling = np.einsum("frv,frv->f", TV, (normed_WB.T @ normed_WB) @ TV)
        own = row_norms(varying_norms * row_norms(V)) ** 2
        root_condition = 1 + np.sqrt(np.square(normed_W).sum() + np.abs(coupling) + own)[:, None]
        fixed_terms = Xty_fixed @ normed_W.T - (Xty_varying @ TV.swapaxes(1, 2)) @ normed_WB.T
        varying_terms = (Xty_varying @ V.swapaxes(1, 2)) * varying_norms[:, None]
        terms = row_norms(fixed_terms) + row_norms(varying_terms) + self._target_norm
        fitted_error = np.sqrt(unit_leverage)[:, None] * root_condition * terms
        leverage_error = h * root_condition**2
        error = EPS * (fitted_error + leverage_error * np.abs(residuals)) / (1 - h)
        is_accurate = ((error < self._max_error) & (1 - h > _MIN_ONE_MINUS_H)).all(axis=1)
        return fitted - h * residuals, is_accurate, unit_leverage / (1 - h[:, 0])
