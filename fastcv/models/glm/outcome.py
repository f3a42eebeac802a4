"""Holds what every route gives for one objective and one strength of the penalty."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import Array, FloatArray, indices
from fastcv.fold_stats.linear import Coefficients
from fastcv.folds.folds import Folds
from fastcv.metrics.held_out import Link
from fastcv.models.contract import Batch, Status


@dataclass(frozen=True)
class GlmOutcome:
    """All folds of one fit. The fields mean what those of a `Batch` do, for one candidate."""

    predictors: FloatArray
    """(held-out rows,), or (held-out rows, predictors) where a row has several."""
    status: Array
    """(folds,)."""
    risk: FloatArray
    coefficients: Coefficients | None = None
    fitted: FloatArray | None = None
    leverage: FloatArray | None = None

    @classmethod
    def unsolved(
        cls, folds: Folds, n_predictors: int, coefficients: Coefficients | None = None
    ) -> GlmOutcome:
        """Return an outcome for a solver to fill in. A fold that stays `RESCUE` is refitted."""
        shape = [len(folds.test_sets.rows)]
        if n_predictors > 1:
            shape.append(n_predictors)
        return cls(
            predictors=np.zeros(shape),
            status=np.full(len(folds), Status.RESCUE, dtype=np.int8),
            risk=np.zeros(len(folds)),
            coefficients=coefficients,
        )

    def as_batch(self, candidate: int, link: Link) -> Batch:
        """Return the outcome as the batch of the candidate at this position in the task.

        `link` has the functions that turn linear predictors into predictions, by method name.
        """
        return Batch(
            candidates=np.array([candidate]),
            folds=indices(len(self.status)),
            values=self.predictors[None],
            link=link,
            status=self.status[None],
            risk=self.risk,
            leverage=self.leverage,
            coefficients=self.coefficients,
            fitted=self.fitted,
        )
