"""The losses for two classes and for more, with logits as their predictors."""

from __future__ import annotations

from functools import cached_property
from typing import ClassVar

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, row_norms
from fastcv.blocks.rows import Sums, add_up
from fastcv.fold_stats.linear import design
from fastcv.models.glm.kernels import tensor
from fastcv.models.glm.logistic.kernels import binary, softmax
from fastcv.models.glm.problem import GlmProblem, RowTerms
from fastcv.models.glm.scalar import ScalarProblem
from fastcv.models.links import probabilities

# Entries of the moves that are formed at once (2 MB), and the fewest rows worth a sum of their own.
_MOVE_ENTRIES = 2**18
_LEAST_ROWS = 256


class BinaryLoss(ScalarProblem):
    kernels: ClassVar = binary
    steepness = 1.0

    def third_derivatives(
        self, predictors: FloatArray, target: FloatArray, curvatures: FloatArray
    ) -> FloatArray:
        return -curvatures * np.tanh(predictors / 2)


class SoftmaxLoss(GlmProblem):
    """β holds K − 1 orthonormal contrasts Q, and the kernels work with all K classes."""

    kernels: ClassVar = softmax
    steepness = 1.0

    @cached_property
    def contrasts(self) -> FloatArray:
        """Q, (K, K − 1): Helmert's."""
        count = 1 + indices(self.penalty.n_vectors)
        row = indices(len(count) + 1)[:, None]
        return ((row < count) - count * (row == count)) / np.sqrt(count * (count + 1))

    def by_predictor(self, coefs: FloatArray) -> FloatArray:
        return self.contrasts @ coefs.reshape(len(coefs), self.penalty.n_vectors, self.width)

    def by_vector(self, values: FloatArray) -> FloatArray:
        by_class = values.reshape(len(values), len(self.contrasts), -1)
        return (self.contrasts.T @ by_class).reshape(len(values), -1)

    def _class_whitener(self, whitener: FloatArray) -> FloatArray:
        """(K, width, size): z times its k-th matrix is how a whitened step moves logit k."""
        by_class = self.contrasts @ whitener.reshape(self.penalty.n_vectors, -1)
        return by_class.reshape(-1, self.width, self.size)

    def newton_terms(self, lists: Segments | None, coefs: FloatArray, factors: FloatArray) -> Sums:
        loss, gradient, hessian = super().newton_terms(lists, self.by_predictor(coefs), factors)
        half = self.by_vector(hessian).reshape(len(coefs), self.size, -1).transpose(0, 2, 1)
        hessian = self.by_vector(half).reshape(-1, self.size, self.size)
        return loss, self.by_vector(gradient), hessian

    def derivatives(self, predictors: FloatArray) -> Sums:
        return softmax.slopes(predictors, self.target)

    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms:
        by_class = self._class_whitener(whitener)
        roots = np.asarray(np.linalg.qr(by_class.transpose(0, 2, 1), mode="r")).transpose(0, 2, 1)
        arguments = self.centre, self.by_predictor(coef[None])[0], roots
        logits, reach = self.rows.stack(_logits_and_reach, [], *arguments, cost=2 * roots.size)
        shares = probabilities(self.blanked(slice(None), logits)) * self.weight[:, None]
        curvatures = shares.T.copy()
        return RowTerms(logits, _to_residuals(shares, self.target), curvatures, reach)

    def _gradients(self, residuals: FloatArray, Z: FloatArray) -> FloatArray:
        return ((residuals @ self.contrasts)[:, :, None] * Z[:, None]).reshape(len(Z), -1)

    def removals(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        Z = self.blanked(rows, Z)
        logits = self.blanked(rows, base.predictors[rows])
        roots = _centred_moves(Z, probabilities(logits), self._class_whitener(whitener))
        roots *= np.sqrt(base.curvatures[:, rows].T)[:, :, None]
        return self._gradients(base.residuals[rows], Z), roots

    def skew_sums(self, base: RowTerms, whitener: FloatArray, most_reach: float) -> FloatArray:
        per_row = [base.predictors.T, self.weight * (base.reach <= most_reach)]
        arguments = self.centre, self._class_whitener(whitener)
        return self.rows.sum(_skew_sums, per_row, *arguments, cost=self.skew_cost)[0]

    def row_gradients(self, rows: IntArray, predictors: FloatArray, Z: FloatArray) -> FloatArray:
        shares = probabilities(predictors) * self.weight[rows, None]
        return self._gradients(_to_residuals(shares, self.target[rows]), Z)

    def step_lengths(self, base: RowTerms, rows: IntArray) -> FloatArray:
        return row_norms(base.residuals[rows]) * base.reach[rows] / 2


def _to_residuals(shares: FloatArray, codes: IntArray) -> FloatArray:
    """From the rows' weighted probabilities, in place, without the cancelling p − 1."""
    everyone = indices(len(shares))
    shares[everyone, codes] = 0.0
    shares[everyone, codes] = -shares.sum(axis=1)
    return shares


def _centred_moves(Z: FloatArray, shares: FloatArray, class_whitener: FloatArray) -> FloatArray:
    """(rows, K, size): how a whitened step moves each logit, less the mean under `shares`.

    Under a row's probabilities, their second moment is its Hessian, and the third the next term.
    """
    moves = (Z @ class_whitener).transpose(1, 0, 2)
    return np.subtract(moves, shares[:, None] @ moves, order="C")


def _skew_sums(
    X: FloatArray,
    logits: FloatArray,
    weight: FloatArray,
    centre: FloatArray,
    class_whitener: FloatArray,
) -> Sums:
    n_classes, width, size = class_whitener.shape
    step = max(_LEAST_ROWS, _MOVE_ENTRIES // (n_classes * size))

    def of(rows: slice) -> Sums:
        shares = probabilities(logits[:, rows].T)
        moves = _centred_moves(design(X[rows], centre, width), shares, class_whitener)
        skews = np.where(weight[rows, None] > 0, shares * weight[rows, None], 0.0).ravel()
        return tensor.accumulate(moves.reshape(-1, size), skews, np.zeros(size), np.eye(size))

    return add_up(of(slice(first, first + step)) for first in range(0, len(X), step))


def _logits_and_reach(
    X: FloatArray, centre: FloatArray, coef: FloatArray, roots: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Two logits move apart by at most the sum of the two largest moves."""
    Z = design(X, centre, coef.shape[1])
    squares = np.array([np.einsum("jk,jk->j", *(Z @ root,) * 2) for root in roots])
    return Z @ coef.T, np.sqrt(np.sort(squares, axis=0)[-2:]).sum(axis=0)
