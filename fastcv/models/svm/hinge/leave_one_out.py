"""Solves leave-one-out folds from the fit on all rows, reading only the rows near the margin.

Let H be the Hessian at that fit, and δ a fold's change in β. A row's value moves by at most
|z| |δ|, in the norms of H⁻¹ and H. So it can't cross the margin while the *radius* |δ| is under its
*reach*: its distance from the margin, over |z|. All such rows are one fixed quadratic in δ.
`design.py` has the objective and its terms.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.fold_stats.linear import whiteners
from fastcv.models.contract import Task
from fastcv.models.svm.hinge import costs as estimates
from fastcv.models.svm.hinge.design import SAFETY, Fit
from fastcv.models.svm.hinge.factored import FactoredDesign

# Folds that are solved together, and the most rows that they read: an array of both takes 16 MB.
_BATCH_FOLDS = 256
_MAX_NEAR_ROWS = 8192
# The rows that are read are those within this many times the radius of the first step.
_RADIUS_MARGIN = 1.5
# Each iteration gains about a digit or more, unless a row of high leverage crosses the margin.
_MAX_ITERATIONS = 25


@dataclass(frozen=True)
class Rescaling:
    """How some folds' scalers change the penalty, when β is for the typical fold's columns.

    A fold's own coefficients are Aβ: the slopes over `ratio`, and the intercept's coefficient less
    `tilt`·slopes. Its penalty is ½ |Aβ|². Both arrays are (folds, coefficients), and end in a 1 and
    a 0 for the intercept.
    """

    ratio: FloatArray
    tilt: FloatArray

    @classmethod
    def of(cls, task: Task, chosen: IntArray) -> Rescaling:
        """Return it for the chosen folds, with NaN where a fold's columns differ in more."""
        assert task.maps is not None
        maps = task.maps.fit_folds(chosen)
        typical = task.maps.typical
        ratio = np.ones((len(chosen), typical.scale.shape[1] + 1))
        tilt = np.zeros_like(ratio)
        if maps.origin.shape[1] != typical.origin.shape[1]:
            return cls(ratio * np.nan, tilt)
        ratio[:, :-1] = maps.scale / typical.scale
        shift = maps.shift / ratio[:, :-1] - typical.shift
        tilt[:, :-1] = np.where(shift == 0, 0.0, shift / task.models[0].intercept_scaling)
        is_same = maps.kept & (maps.origin == typical.origin) & (maps.offset == typical.offset)
        ratio[~is_same.all(axis=1)] = np.nan
        return cls(ratio, tilt)

    def select(self, chosen: IntArray) -> Rescaling:
        """Return it for some of its folds."""
        return Rescaling(self.ratio[chosen], self.tilt[chosen])

    def penalty_gradient(self, beta: FloatArray) -> FloatArray:
        """Return AᵀAβ for each fold's β."""
        own_intercept = beta[:, -1] - np.einsum("ij,ij->i", self.tilt, beta)
        gradient = beta / self.ratio**2 - self.tilt * own_intercept[:, None]
        gradient[:, -1] = own_intercept
        return gradient

    def in_own_columns(self, vectors: FloatArray) -> FloatArray:
        """Return A⁻ᵀ times each fold's row or gradient, which is that in its own columns."""
        return self.ratio * (vectors + self.tilt * vectors[:, -1:])


class NearMargin:
    """The fit on all rows for one class and one C, and what its folds share."""

    def __init__(
        self, task: Task, design: FactoredDesign, target: FloatArray, costs: FloatArray, fit: Fit
    ) -> None:
        self._task = task
        self._Z = design.Z
        self._target = target
        self._fit = fit
        self._curvature = 2 * costs
        self._shortfall = 1 - target * fit.values
        self._active_curvature = self._curvature * (self._shortfall > 0)
        active = np.flatnonzero(self._active_curvature)
        self._hessian = design.hessian(active, self._curvature[active])
        (whitener,) = whiteners(self._hessian[None])
        self._inverse = whitener @ whitener.T
        self._norms = row_norms(self._Z @ whitener)
        residuals = self._active_curvature * target * self._shortfall
        self._gradient = fit.coefficients - residuals @ self._Z
        reach = np.where(costs > 0, np.abs(self._shortfall) / self._norms, np.inf)
        self._by_reach = np.argsort(reach)[: _MAX_NEAR_ROWS + 1]
        self._reaches = reach[self._by_reach]

    def held_out_values(self, folds: IntArray) -> FloatArray:
        """Return the value of each of these folds' one held-out row, or NaN if it is not proved."""
        rows = self._task.folds.test_sets.rows[folds]
        # Folds that move β about as far need the same rows, so they share a batch.
        leverage = self._active_curvature[rows] * self._norms[rows] ** 2
        radii = leverage * self._shortfall[rows] / (self._norms[rows] * (1 - leverage))
        # Maps are fitted for folds in increasing order.
        batches = [np.sort(batch) for batch in split_evenly(np.argsort(radii), _BATCH_FOLDS)]
        values = np.empty(len(folds))

        def solve_batch(batch: IntArray) -> None:
            values[batch] = self._solve(folds[batch], rows[batch])

        list(self._task.rows.workers.map(solve_batch, batches))
        return values

    def _solve(self, folds: IntArray, rows: IntArray) -> FloatArray:
        """Iterate on all these folds at once, each with H less its held-out row as its Hessian."""
        rescaling = Rescaling.of(self._task, folds) if self._task.maps else None
        values = np.full(len(folds), np.nan)
        pending = indices(len(folds))
        z = self._Z[rows]
        own_norms = row_norms(rescaling.in_own_columns(z) if rescaling else z)
        # By Sherman and Morrison, leaving out the row adds the square of this to H⁻¹.
        curvature = self._active_curvature[rows]
        correction = z @ self._inverse
        correction *= np.sqrt(curvature / (1 - curvature * self._norms[rows] ** 2))[:, None]
        change = np.zeros_like(z)
        near = indices(0)
        max_radius = 0.0
        for iteration in range(_MAX_ITERATIONS):
            self._task.budget.spend(estimates.near_margin_step(len(z), z.shape[1], len(near)))
            value = self._fit.values[rows] + np.einsum("ij,ij->i", z, change)
            gradient = change @ self._hessian
            radius = np.sqrt(np.abs(np.einsum("ij,ij->i", gradient, change)))
            if iteration == 1:
                near, max_radius = self._rows_within(_RADIUS_MARGIN * np.fmax.reduce(radius))
            gradient += self._gradient
            gradient += self._crossing_gradient(near, change)
            own_shortfall = np.maximum(1 - self._target[rows] * value, 0)
            gradient += (self._curvature[rows] * self._target[rows] * own_shortfall)[:, None] * z
            own_gradient = gradient
            if rescaling:
                beta = self._fit.coefficients + change
                gradient += rescaling.penalty_gradient(beta) - beta
                own_gradient = rescaling.in_own_columns(gradient)

            error = own_norms * row_norms(own_gradient)
            tolerance = SAFETY * self._task.rtol * np.maximum(1, np.abs(value))
            is_within_reach = radius <= max_radius
            is_proved = is_within_reach & (error <= tolerance)
            values[pending[is_proved]] = value[is_proved]
            change -= gradient @ self._inverse
            change -= correction * np.einsum("ij,ij->i", correction, gradient)[:, None]
            left = np.flatnonzero(is_within_reach & (error > tolerance))
            if len(left) == 0:
                break
            if len(left) < len(pending):
                pending = pending[left]
                rows = rows[left]
                z = z[left]
                own_norms = own_norms[left]
                correction = correction[left]
                change = change[left]
                rescaling = rescaling.select(left) if rescaling else None
        return values

    def _rows_within(self, radius: float) -> tuple[IntArray, float]:
        """Return the rows whose reach is under `radius`, and the least reach of any other row."""
        count = min(int(np.searchsorted(self._reaches, radius)), _MAX_NEAR_ROWS)
        next_reach = self._reaches[count] if count < len(self._reaches) else np.inf
        return self._by_reach[:count], next_reach

    def _crossing_gradient(self, near: IntArray, change: FloatArray) -> FloatArray:
        """Return what the `near` rows that cross the margin add to the quadratic's gradient.

        Whether a row enters or leaves, that is −curvature × t × |its new shortfall| × z.
        """
        signed_rows = self._Z[near] * self._target[near, None]
        # Each new shortfall is signed so that it is positive if the row has crossed.
        side = np.where(self._shortfall[near] > 0, 1.0, -1.0)
        overshoot = change @ (signed_rows * side[:, None]).T
        overshoot -= np.abs(self._shortfall[near])
        np.maximum(overshoot, 0.0, out=overshoot)
        return overshoot @ (signed_rows * -self._curvature[near, None])
