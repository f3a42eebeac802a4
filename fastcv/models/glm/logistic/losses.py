"""Defines the losses for two classes and for more, with logits as their linear predictors.

z is a centred row, with a 1 for the intercept, and `base` holds the rows' terms at the fit on all
rows. A *whitener* of that fit's Hessian H is a W with WWᵀ = H⁻¹, and a *whitened step* δ changes
the coefficients by Wδ. A row's *norm* bounds how far such a step of length 1 moves its logits
apart. `steepness` bounds the ratio of the loss's third derivative to its second.
"""

from __future__ import annotations

from functools import cached_property
from typing import ClassVar

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, row_norms
from fastcv.blocks.rows import Sums, add_up
from fastcv.fold_stats.linear import design
from fastcv.models.glm.base import BaseFit
from fastcv.models.glm.kernels import tensor
from fastcv.models.glm.logistic.kernels import binary, softmax
from fastcv.models.glm.logistic.single import LogisticSingleRows
from fastcv.models.glm.problem import GlmProblem, LossTerms, RowTerms
from fastcv.models.glm.remainder import SingleRows
from fastcv.models.glm.scalar import ScalarProblem
from fastcv.models.links import probabilities

# Entries of the moves that are formed at once (2 MB), and the fewest rows worth a sum of their own.
_MOVE_ENTRIES = 2**18
_MIN_ROWS = 256
# The largest copy of the rows in single precision (128 MB).
_MAX_COPIED_ENTRIES = 2**25


class BinaryLoss(ScalarProblem):
    """The loss log(1 + e^t) − y t of a logit t, for a target y of 0 or 1."""

    kernels: ClassVar = binary
    steepness = 1.0

    def third_derivatives(
        self, predictors: FloatArray, target: FloatArray, curvatures: FloatArray
    ) -> FloatArray:
        return -curvatures * np.tanh(predictors / 2)

    @property
    def has_single_rows(self) -> bool:
        return _can_copy_rows(self)

    def single_rows(self, base: BaseFit) -> SingleRows:
        return LogisticSingleRows(base, skips_zeros=self.skips_zeros)


class SoftmaxLoss(GlmProblem):
    """The multinomial loss of K classes.

    The classes' coefficients sum to zero, so β holds K − 1 orthonormal contrasts of them. The
    kernels work with all K classes. A *move* is the change in a logit that a whitened step makes.
    """

    kernels: ClassVar = softmax
    steepness = 1.0

    @cached_property
    def contrasts(self) -> FloatArray:
        """Helmert's contrasts, (K, K − 1): column m sets the first m classes against the next."""
        m = 1 + indices(self.penalty.n_vectors)
        classes = indices(len(m) + 1)[:, None]
        unscaled = np.select([classes < m, classes == m], [1, -m], default=0)
        return unscaled / np.sqrt(m * (m + 1))

    @property
    def has_single_rows(self) -> bool:
        return _can_copy_rows(self)

    def single_rows(self, base: BaseFit) -> SingleRows:
        return LogisticSingleRows(base, skips_zeros=False)

    def by_predictor(self, coefs: FloatArray) -> FloatArray:
        """Turn (fits, coefficients) of contrasts into (fits, K, width) for the classes."""
        return self.contrasts @ coefs.reshape(len(coefs), self.penalty.n_vectors, self.width)

    def by_vector(self, values: FloatArray) -> FloatArray:
        """Turn (fits, K × anything) for the classes into (fits, (K − 1) × anything)."""
        by_class = values.reshape(len(values), len(self.contrasts), -1)
        return (self.contrasts.T @ by_class).reshape(len(values), -1)

    def newton_terms(
        self, lists: Segments | None, coefs: FloatArray, factors: FloatArray
    ) -> LossTerms:
        """Return each list's terms, which the kernel gives for all K classes, in the contrasts."""
        by_class = super().newton_terms(lists, self.by_predictor(coefs), factors)
        one_side = self.by_vector(by_class.hessian).reshape(len(coefs), self.n_coefs, -1)
        both_sides = self.by_vector(one_side.transpose(0, 2, 1))
        return LossTerms(
            loss=by_class.loss,
            gradient=self.by_vector(by_class.gradient),
            hessian=both_sides.reshape(-1, self.n_coefs, self.n_coefs),
        )

    def derivatives(self, predictors: FloatArray) -> Sums:
        """Return the unweighted residuals and the probabilities at (folds, K, rows) of logits."""
        return softmax.slopes(predictors, self.target)

    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms:
        """Return every row's terms at this β. Its curvatures are its weighted probabilities."""
        # Only the lengths of the moves are needed, and a square triangle gives those in less work.
        transposed = self._class_whiteners(whitener).transpose(0, 2, 1)
        triangles = np.asarray(np.linalg.qr(transposed, mode="r")).transpose(0, 2, 1)
        class_coefs = self.by_predictor(coef[None])[0]
        logits, norms = self.rows.stack(
            _logits_and_norms, [], self.centre, class_coefs, triangles, cost=2 * triangles.size
        )
        weighted = probabilities(self.zero_weightless(slice(None), logits)) * self.weight[:, None]
        curvatures = weighted.T.copy()
        return RowTerms(logits, _to_residuals(weighted, self.target), curvatures, norms)

    def low_rank_terms(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return each row's gradient, and a root of its whitened Hessian with a line per class."""
        Z = self.zero_weightless(rows, Z)
        logits = self.zero_weightless(rows, base.predictors[rows])
        roots = _centred_moves(Z, probabilities(logits), self._class_whiteners(whitener))
        roots *= np.sqrt(base.curvatures[:, rows].T)[:, :, None]
        return self._gradients(base.residuals[rows], Z), roots

    def third_derivative_sums(
        self, base: RowTerms, whitener: FloatArray, max_norm: float
    ) -> FloatArray:
        """Return the loss's whitened third derivative T, over the rows of norm at most `max_norm`.

        It is the third moment of the centred moves, and gives a Taylor series of the gradient, so
        that small folds need no pass. T is packed: T_abc is in the line of the pair b ≤ c and in
        column a, and is filled in only for a ≤ b.
        """
        weight = np.where(base.norms <= max_norm, self.weight, 0.0)
        (sums,) = self.rows.sum(
            _block_third_moments,
            [base.predictors.T, weight],
            self.centre,
            self._class_whiteners(whitener),
            cost=self.tensor_cost,
        )
        return sums

    def row_gradients(self, rows: IntArray, predictors: FloatArray, Z: FloatArray) -> FloatArray:
        """Return each of these rows' weighted gradient in β, where it has these logits."""
        weighted = probabilities(predictors) * self.weight[rows, None]
        return self._gradients(_to_residuals(weighted, self.target[rows]), Z)

    def step_lengths(self, base: RowTerms, rows: IntArray) -> FloatArray:
        """Estimate how far leaving out each row moves the optimum, by its whitened gradient.

        A row's norm adds up the moves of two logits, so it is halved.
        """
        return row_norms(base.residuals[rows]) * base.norms[rows] / 2

    def _class_whiteners(self, whitener: FloatArray) -> FloatArray:
        """Return (K, width, coefficients): z times matrix k is how a step moves logit k."""
        by_class = self.contrasts @ whitener.reshape(self.penalty.n_vectors, -1)
        return by_class.reshape(-1, self.width, self.n_coefs)

    def _gradients(self, residuals: FloatArray, Z: FloatArray) -> FloatArray:
        """Return each row's gradient in β, (rows, coefficients), from its K residuals and its z."""
        by_contrast = residuals @ self.contrasts
        return (by_contrast[:, :, None] * Z[:, None]).reshape(len(Z), -1)


def _can_copy_rows(problem: GlmProblem) -> bool:
    """Return whether X is in this process, and small enough to copy in single precision."""
    n_entries = problem.rows.n_rows * (problem.width + problem.penalty.n_predictors)
    return not problem.rows.is_remote and n_entries <= _MAX_COPIED_ENTRIES


def _to_residuals(weighted: FloatArray, codes: IntArray) -> FloatArray:
    """Turn (rows, K) of weighted probabilities into residuals in place, and return them.

    The entry of a row's own class is minus the sum of the others, because p − 1 would cancel.
    """
    rows = indices(len(weighted))
    weighted[rows, codes] = 0.0
    weighted[rows, codes] = -weighted.sum(axis=1)
    return weighted


def _centred_moves(Z: FloatArray, proba: FloatArray, class_whiteners: FloatArray) -> FloatArray:
    """Return how a whitened step moves each logit, less the mean of that under `proba`.

    The result is (rows, K, coefficients). Under a row's probabilities, its second moment is the
    row's whitened Hessian, and its third moment the third derivative.
    """
    n_classes, width, n_coefs = class_whiteners.shape
    side_by_side = class_whiteners.transpose(1, 0, 2).reshape(width, -1)
    moves = (Z @ side_by_side).reshape(len(Z), n_classes, n_coefs)
    moves -= proba[:, None] @ moves
    return moves


def _block_third_moments(
    X: FloatArray,
    logits: FloatArray,
    weight: FloatArray,
    centre: FloatArray,
    class_whiteners: FloatArray,
) -> Sums:
    """Return Σ weight × probability × m⊗m⊗m over one block's rows and classes.

    m is the centred move of a row's logit. `logits` is (K, rows). The sum is packed as by
    `tensor.accumulate`.
    """
    n_classes, width, n_coefs = class_whiteners.shape
    chunk_rows = max(_MIN_ROWS, _MOVE_ENTRIES // (n_classes * n_coefs))

    def of_chunk(rows: slice) -> Sums:
        proba = probabilities(logits[:, rows].T)
        moves = _centred_moves(design(X[rows], centre, width), proba, class_whiteners)
        weighted = np.where(weight[rows, None] > 0, proba * weight[rows, None], 0.0)
        # The moves are centred and whitened already.
        return tensor.accumulate(
            moves.reshape(-1, n_coefs), weighted.ravel(), np.zeros(n_coefs), np.eye(n_coefs)
        )

    starts = range(0, len(X), chunk_rows)
    return add_up(of_chunk(slice(start, start + chunk_rows)) for start in starts)


def _logits_and_norms(
    X: FloatArray, centre: FloatArray, class_coefs: FloatArray, triangles: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return one block's logits, (rows, K), and how far a unit step can move two apart, (rows,).

    The length of z times `triangles[k]` is the most that logit k moves. Two logits move apart by
    at most the sum of the two largest of those.
    """
    Z = design(X, centre, class_coefs.shape[1])
    squared_moves = np.empty((len(triangles), len(Z)))
    for k, triangle in enumerate(triangles):
        moves = Z @ triangle
        squared_moves[k] = np.einsum("jk,jk->j", moves, moves)
    two_largest = np.sort(squared_moves, axis=0)[-2:]
    return Z @ class_coefs.T, np.sqrt(two_largest).sum(axis=0)
