"""Estimates how far each fold's model shifts all of its scores, so that folds can be pooled.

docs/methods/auc.md says why average precision needs that.
"""

from __future__ import annotations

import numpy as np
from scipy import special

from fastcv.arrays import FloatArray, IntArray, Segments

# Folds are moved to a common level only where their shifts stand out this clearly from chance.
_CONFIDENCE = 0.99
# Class indicators add up to 1, so one direction among them is only rounding.
_RANK_CUTOFF = 1e-9


def estimate_shifts(folds: Segments, scores: FloatArray, truth: IntArray) -> FloatArray:
    """Return what to subtract from each fold's scores to put all on one level, (folds, columns).

    `scores` is (entries, columns), and `truth` has the entries' class numbers.

    The classes' effects on the score are fitted within the folds. A fold's mean residual is then
    its shift, plus the chance of which rows it got. The shift has a part that follows the fold's
    class shares, as holding those out moved the prior, and a part that does not. Each is taken out
    only if an F-test shows it, since a shift that is mere chance would break ties by the true
    labels.
    """
    _, codes = np.unique(truth, return_inverse=True)
    indicators = np.eye(codes.max() + 1)[codes]
    sizes = folds.sizes[:, None]
    class_shares = folds.reduce(indicators) / sizes
    mean_scores = folds.reduce(scores) / sizes

    # Regress the scores on the classes, with both centred within each fold.
    centred_indicators = indicators - folds.spread(class_shares)
    centred_scores = scores - folds.spread(mean_scores)
    class_effects, n_effects = _least_squares(centred_indicators, centred_scores)
    noise_dof = len(scores) - len(folds) - n_effects
    if noise_dof < 1:
        return np.zeros_like(mean_scores)
    noise = np.square(centred_scores - centred_indicators @ class_effects).sum() / noise_dof

    # Regress the folds' mean residuals on their class shares, weighted by the folds' sizes.
    residuals = mean_scores - class_shares @ class_effects
    residuals -= np.average(residuals, axis=0, weights=folds.sizes)
    root_sizes = np.sqrt(sizes)
    slopes, n_slopes = _least_squares(root_sizes * class_shares, root_sizes * residuals)
    prior_shifts = class_shares @ slopes
    other_shifts = residuals - prior_shifts

    def f_ratio_if_significant(shifts: FloatArray, dof: int) -> float:
        """Return the shifts' mean square over that of the noise, or 1 if it could be chance."""
        if dof < 1:
            return 1.0
        mean_square = (sizes * np.square(shifts)).sum() / dof
        if not mean_square > noise * special.fdtri(dof, noise_dof, _CONFIDENCE):
            return 1.0
        return mean_square / noise if noise > 0 else np.inf

    # Of the other shifts, the folds keep as much as chance would give them.
    share_kept = f_ratio_if_significant(other_shifts, dof=len(folds) - n_slopes) ** -0.5
    shifts = other_shifts * (1 - share_kept)
    if f_ratio_if_significant(prior_shifts, dof=n_slopes - 1) > 1:
        return shifts + prior_shifts
    return shifts


def _least_squares(design: FloatArray, targets: FloatArray) -> tuple[FloatArray, int]:
    """Return the least-squares coefficients, (design's columns, targets), and the design's rank."""
    coefs, _, rank, _ = np.linalg.lstsq(design, targets, rcond=_RANK_CUTOFF)
    return coefs.astype(np.float64, copy=False), int(rank)
