"""Extracts the components of a block of folds, and estimates their rounding error.

The symbols are those of docs/methods/pls.md. For a fold's centred training rows, G = XᵀX and S =
XᵀY, and the diagonal matrix D holds the reciprocal of each column's variance, or ones. A component
has the rotation r (its weights on X's columns), the scores t = Xr, the X loading p = Gr / tᵀt and
the y loading q = Sᵀr / tᵀt.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, FloatArray
from fastcv.models.pls import kernels
from fastcv.models.pls.blocks import FoldBlock

# Near the tolerance, true errors reached about 10 times the bare estimate on spectra and on
# badly conditioned random data.
_SAFETY_FACTOR = 16.0
# A tᵀt under this part of the sums it came from has 3 digits at most: the rank is used up.
_EXHAUSTED = 1e-13
# scikit-learn's power method starts from the first target. With less than this of it in the
# leading eigenvector, the method may stop at another singular vector.
_MIN_START = 1e-8


@dataclass(frozen=True)
class PLSComponents:
    """The leading components of each fold in a block."""

    block: FoldBlock
    scores: FloatArray
    """(components, held-out rows): t."""
    score_squares: FloatArray
    """(components, folds): tᵀt over the training rows."""
    uncancelled_norms: FloatArray
    """(components, folds): what √(tᵀt) would be if none of the sums behind it cancelled."""
    y_loadings: FloatArray
    """(components, folds, targets): q, in the units of y."""
    eigengaps: FloatArray
    """(components, folds): between the two leading eigenvalues of SᵀDS, as a part of the first."""
    rotations: FloatArray
    """(components, folds, columns): r."""

    def slopes(self, n_components: int) -> FloatArray:
        """Return Σ q rᵀ over the first components, (folds, targets, columns of the block's X)."""
        y_loadings = self.y_loadings[:n_components]
        return np.einsum("kft,kfc->ftc", y_loadings, self.rotations[:n_components])

    def predictions(self) -> FloatArray:
        """Return the predictions of the first 1, 2, ... components, less the centre of y.

        The result is (components, held-out rows, targets).
        """
        test_sets = self.block.test_sets
        terms = self.scores[:, :, None] * self.y_loadings[:, test_sets.list_numbers]
        return np.cumsum(terms, axis=0) + test_sets.spread(self.block.y_mean)

    def leverage(self, n_components: int) -> FloatArray:
        """Return 1/n + Σ t² / tᵀt for each held-out row, over the first components that exist."""
        test_sets = self.block.test_sets
        inverse_squares = 1 / self._squares_within_rank()[:n_components]
        terms = self.scores[:n_components] ** 2 * inverse_squares[:, test_sets.list_numbers]
        return np.nansum(terms, axis=0) + test_sets.spread(1 / self.block.n_train)

    def errors(self) -> FloatArray:
        """Estimate how far rounding has moved each fold's predictions, or give NaN beyond its rank.

        The result is (components, folds, targets). With |r| for `uncancelled_norms`, |y| for the
        like of y, t for the fold's largest held-out score, and sums over the components so far,

            error ≈ ε · Σ (|t| + √(tᵀt / n)) |r| / (tᵀt · gap) · (|y| + Σ |q| |r|)

        where gap is `eigengaps`. A fold whose error is above the tolerance, or NaN, is not trusted.
        """
        block = self.block
        squares = self._squares_within_rank()
        largest_score = block.test_sets.reduce(np.abs(self.scores.T), np.maximum).T
        score_size = largest_score + np.sqrt(squares / block.n_train)
        sensitivity = score_size * self.uncancelled_norms / (squares * self.eigengaps)
        y_size = np.cumsum(np.abs(self.y_loadings) * self.uncancelled_norms[:, :, None], axis=0)
        y_size += np.sqrt(block.y_uncancelled_squares)
        return _SAFETY_FACTOR * EPS * np.cumsum(sensitivity, axis=0)[:, :, None] * y_size

    def _squares_within_rank(self) -> FloatArray:
        """Return tᵀt, (components, folds), with NaN where it is no more than rounding error."""
        is_within_rank = self.score_squares > _EXHAUSTED * self.uncancelled_norms**2
        return np.where(is_within_rank, self.score_squares, np.nan)


def extract_components(block: FoldBlock, n_components: int) -> PLSComponents:
    """Return the leading components of each fold. This deflates `block.Xty` in place."""
    test_sets = block.test_sets
    Xty = block.Xty
    n_folds, n_targets, n_columns = Xty.shape
    rotations, x_loadings = np.empty((2, n_components, n_folds, n_columns))
    scores = np.empty((n_components, len(test_sets.rows)))
    score_squares = np.empty((n_components, n_folds))
    uncancelled_norms = np.empty((n_components, n_folds))
    y_loadings = np.empty((n_components, n_folds, n_targets))
    eigengaps = np.empty((n_components, n_folds))
    for k in range(n_components):
        rotation = rotations[k]
        x_loading = x_loadings[k]
        scaled_Xty = block.apply_scales(Xty)
        target_weights, eigengaps[k] = _target_weights(Xty, scaled_Xty)
        # This writes r into `rotation`.
        uncancelled_norms[k] = kernels.next_rotations(
            scaled_Xty,
            target_weights,
            block.uncancelled_squares,
            rotations[:k],
            x_loadings[:k],
            rotation,
        )
        uncentred_scores = kernels.project(block.X, test_sets.rows, test_sets.starts, rotation)
        # `x_loading` first gets the uncentred XᵀX r, which `deflate` turns into p.
        block.multiply_by_gram(rotation, uncentred_scores, x_loading)
        mean_score, score_squares[k], scaled_y_loading = kernels.deflate(
            rotation, x_loading, Xty, block.n_train, block.mean
        )
        scores[k] = uncentred_scores - test_sets.spread(mean_score)
        y_loadings[k] = scaled_y_loading * block.y_scale
    return PLSComponents(
        block=block,
        scores=scores,
        score_squares=score_squares,
        uncancelled_norms=uncancelled_norms,
        y_loadings=y_loadings,
        eigengaps=eigengaps,
        rotations=rotations,
    )


def _target_weights(Xty: FloatArray, scaled_Xty: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the leading eigenvector of SᵀDS, (folds, targets), and its relative gap, (folds,).

    The eigenvector weighs the targets in the next component, and the gap is to the second
    eigenvalue. The arguments are S and DS, both (folds, targets, columns). The gap is given as 0,
    which gets the fold refitted, where scikit-learn's power method may find another eigenvector.
    """
    n_folds, n_targets, _ = Xty.shape
    if n_targets == 1:
        return np.ones((n_folds, 1)), np.ones(n_folds)
    inner = scaled_Xty @ Xty.transpose(0, 2, 1)
    eigenvalues, eigenvectors = np.linalg.eigh(np.where(np.isfinite(inner), inner, 0.0))
    leading = np.ascontiguousarray(eigenvectors[:, :, -1])
    first_target_share = np.abs(leading[:, 0]) * np.sqrt(eigenvalues[:, -1] / inner[:, 0, 0])
    gap = 1 - eigenvalues[:, -2] / eigenvalues[:, -1]
    return leading, np.where(first_target_share > _MIN_START, gap, 0.0)
