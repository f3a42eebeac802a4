"""Estimates how far the rounding of an SVD moves each prediction.

An SVD is exact for rows that are off by a matrix E of rounding errors. Let σ be the singular
values, t a held-out row's scores, and b the coordinates of y along the left singular vectors. The
prediction from k components is Σ t_i b_i / σ_i over i ≤ k. To first order, an entry e of E in the
singular bases turns a kept component i towards a dropped one j by e / (σ_i − σ_j), and so adds

    e (t_i b_j + b_i t_j) / (σ_i (σ_i − σ_j)).

On smooth spectra the late components are close together, but say little about y. This is then far
less than the angle alone allows.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, FloatArray

EXTRA_COMPONENTS = 10
"""Components that are found beyond the last one asked for. All later ones are lumped together."""


@dataclass(frozen=True)
class SvdRounding:
    """What is known of the errors in some folds' components, if those come from an SVD."""

    entry: float
    """The usual size of an entry of E."""
    squared_norms: FloatArray
    """(folds, held-out rows): each centred row's squared length, over all components."""
    root_error: FloatArray | float = 0.0
    """(folds, components): any further angle by which the first 1, 2, ... axes may be off."""

    @staticmethod
    def entry_for(largest_eigenvalue: float, shape: tuple[int, ...]) -> float:
        """Return `entry` for rows of this shape. E has a norm of about eps times the largest σ."""
        return float(EPS * np.sqrt(largest_eigenvalue / max(shape)))


def prediction_errors(
    rounding: SvdRounding, eigenvalues: FloatArray, scores: FloatArray, coordinates: FloatArray
) -> FloatArray:
    """Return the usual error of the predictions from 1, 2, ... components, (folds, components).

    `eigenvalues` are σ², and `coordinates` are b². Both are (folds, components + 1), and end in an
    entry for all later components: the largest σ², and the sum of b². `scores` is (folds, held-out
    rows, components). The entries of E are taken to be independent.
    """
    squares = scores**2
    remainder = np.abs(rounding.squared_norms - squares.sum(axis=2))
    t_squared = np.column_stack([squares.max(axis=1), remainder.max(axis=1)])
    sigma = np.sqrt(np.maximum(eigenvalues, 0.0))
    t_relative = t_squared[:, :-1] / eigenvalues[:, :-1]
    slopes = coordinates[:, :-1] / eigenvalues[:, :-1]

    # These are (folds, i, j). After the sum over i, row k has the terms of all i ≤ k.
    terms = t_relative[..., None] * coordinates[:, None] + slopes[..., None] * t_squared[:, None]
    terms /= np.square(sigma[:, :-1, None] - sigma[:, None])
    across_the_cut = np.triu(np.cumsum(terms, axis=1), k=1).sum(axis=2)
    # E also acts on the regression's slopes, in the training rows and in the held-out one.
    within_the_span = (1 + np.cumsum(t_relative, axis=1)) * np.cumsum(slopes, axis=1)
    # Taking an outlying row out of sums over all rows cancels digits.
    cancellation = np.maximum.accumulate(np.maximum(t_relative, 1.0), axis=1)
    return np.asarray(rounding.entry * np.sqrt((across_the_cut + within_the_span) * cancellation))
