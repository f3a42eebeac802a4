"""Describes what a model minimises, apart from the matrix and the strength of the penalty."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import FoldScales
from fastcv.models.glm.problem import DiagonalPenalty, GlmProblem

Strength = float | FloatArray
"""Of the penalty, against the summed loss: one for all folds, or a positive one for each."""


@dataclass(frozen=True)
class GlmObjective:
    """A loss with its targets and weights, from which a `GlmProblem` is made for each strength."""

    loss: type[GlmProblem]
    target: Array
    weight: FloatArray
    intercept_penalty: float | None
    """As in `DiagonalPenalty`."""
    scales: FoldScales | None
    fittable: BoolArray
    """(folds,): which folds to solve."""
    n_predictors: int = 1
    factors: FloatArray | None = None
    """As in `GlmProblem`."""
    loss_parameter: float = 0.0
    base_is_full_fit: bool = True
    """Whether its fit on all rows has the weights and strength of the estimator's own. Only then
    are that fit's values and leverages reported."""

    @property
    def has_free_intercept(self) -> bool:
        """Whether there is an unpenalised intercept, which absorbs any shift of the columns."""
        return self.intercept_penalty == 0

    def problem(
        self, rows: Rows, strength: Strength, centre: FloatArray | None = None
    ) -> GlmProblem:
        """Return the problem on these rows, with a penalty of this strength.

        Where each fold has its own strength, the penalty holds the median and each one's ratio to
        it. Unless a `centre` is given, the rows are centred only if an unpenalised intercept
        absorbs that.
        """
        # The fit on all rows takes the median, which under leave-one-out is often every fold's.
        if isinstance(strength, float):
            median = strength
        else:
            median = float(np.median(strength))
        ratios = None
        if np.any(strength != median):
            ratios = np.divide(strength, median)

        # Weights are scaled to a mean of 1, so that thresholds mean the same on any data.
        mean_weight = self.weight.mean()
        weight = self.weight
        if mean_weight != 1:
            weight = weight / mean_weight
        penalty = DiagonalPenalty(
            strength=median / mean_weight,
            n_columns=rows.n_columns,
            intercept_penalty=self.intercept_penalty,
            n_predictors=self.n_predictors,
            scales=self.scales if median else None,
            ratios=ratios,
        )
        if centre is None and self.has_free_intercept:
            centre = robust_centre(rows, self.weight)
        elif centre is None:
            centre = np.zeros(rows.n_columns)
        return self.loss(
            rows=rows,
            target=self.target,
            weight=weight,
            centre=centre,
            penalty=penalty,
            factors=self.factors,
            loss_parameter=self.loss_parameter,
        )
