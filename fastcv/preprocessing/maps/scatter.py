"""The means, scatter matrices and cross-products of mapped rows, from which engines solve.

A *mapped* row is one that has been through its fold's fitted pipeline steps.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class Scatter:
    """Sums over each fold's training rows z, with their weights w and targets y."""

    weight: FloatArray
    """(folds,): Σ w."""
    mean: FloatArray
    """(folds, columns): the weighted mean of z."""
    matrix: FloatArray
    """(folds, columns, columns): Σ w (z − mean)(z − mean)ᵀ."""
    target_mean: FloatArray
    """(folds, targets): the weighted mean of y."""
    Xty: FloatArray
    """(folds, targets, columns): Σ w y (z − mean)."""
    uncancelled_norms: FloatArray
    """(folds, columns): each column's norm before the subtractions that may cancel.

    Entry i, j of the matrix is rounded by about ε times the product of norms i and j.
    """

    @classmethod
    def from_gram(cls, gram: FloatArray, Xty: FloatArray) -> Scatter:
        """Return the centred sums, from uncentred sums over rows that end in a 1.

        `gram` is (folds, columns + 1, columns + 1), and `Xty` is (folds, targets, columns + 1).
        """
        weight = gram[:, -1, -1]
        column_sums = gram[:, -1, :-1]
        mean = column_sums / weight[:, None]
        matrix = -column_sums[:, :, None] * mean[:, None]
        matrix += gram[:, :-1, :-1]
        return cls(
            weight=weight,
            mean=mean,
            matrix=matrix,
            target_mean=Xty[..., -1] / weight[:, None],
            Xty=Xty[..., :-1] - Xty[..., -1:] * mean[:, None],
            uncancelled_norms=np.sqrt(np.einsum("fkk->fk", gram)[:, :-1]),
        )

    def select(self, chosen: IntArray) -> Scatter:
        """Return the sums of the folds at the chosen positions."""
        return Scatter(**{name: sums[chosen] for name, sums in vars(self).items()})

    def about_zero(self) -> Scatter:
        """Return the sums about zero instead of the means, for a model without an intercept."""
        column_sums = self.weight[:, None] * self.mean
        return Scatter(
            weight=self.weight,
            mean=0 * self.mean,
            matrix=self.matrix + column_sums[:, :, None] * self.mean[:, None],
            target_mean=0 * self.target_mean,
            Xty=self.Xty + self.target_mean[..., None] * column_sums[:, None],
            uncancelled_norms=self.uncancelled_norms + np.sqrt(column_sums * self.mean),
        )
