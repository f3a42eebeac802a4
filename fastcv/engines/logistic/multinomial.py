"""The passes over X for three classes or more.

The optimum's coefficients sum to zero over the classes, so β holds K − 1 orthonormal contrasts Q.
The kernels work with all K classes.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments, indices
from fastcv.blocks.rows import Sums
from fastcv.engines.linear import design, responses
from fastcv.engines.logistic.problem import EXP_COST, Problem, RowTerms
from fastcv.kernels import softmax


def probabilities(logits: FloatArray) -> FloatArray:
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


class Multinomial(Problem):
    @cached_property
    def contrasts(self) -> FloatArray:
        """Q, (K, K − 1): Helmert's."""
        count = 1 + indices(self.penalty.n_outputs)
        row = indices(len(count) + 1)[:, None]
        return ((row < count) - count * (row == count)) / np.sqrt(count * (count + 1))

    def _by_class(self, coefs: FloatArray) -> FloatArray:
        return self.contrasts @ coefs.reshape(len(coefs), self.penalty.n_outputs, self.width)

    def _by_contrast(self, values: FloatArray) -> FloatArray:
        """From (count, K · anything) to (count, (K − 1) · anything)."""
        by_class = values.reshape(len(values), len(self.contrasts), -1)
        return (self.contrasts.T @ by_class).reshape(len(values), -1)

    def _class_whitener(self, whitener: FloatArray) -> FloatArray:
        """(K, width, size): z times its k-th matrix is how a whitened step moves logit k."""
        by_class = self.contrasts @ whitener.reshape(self.penalty.n_outputs, -1)
        return by_class.reshape(-1, self.width, self.size)

    def newton_terms(self, lists: Segments | None, coefs: FloatArray, scales: FloatArray) -> Sums:
        cost = self.size**2 + 20 * self.size + 4 * EXP_COST * len(self.contrasts)
        arguments = [self.codes, self.weight], self.centre, self._by_class(coefs), scales
        loss, gradient, hessian = self.rows.sum_lists(
            softmax.newton_terms, lists, *arguments, cost=cost
        )
        half = self._by_contrast(hessian).reshape(len(coefs), self.size, -1).transpose(0, 2, 1)
        return (
            loss,
            self._by_contrast(gradient),
            self._by_contrast(half).reshape(-1, self.size, self.size),
        )

    def row_terms(self, coef: FloatArray, whitener: FloatArray) -> RowTerms:
        by_class = self._class_whitener(whitener)
        roots = np.asarray(np.linalg.qr(by_class.transpose(0, 2, 1), mode="r")).transpose(0, 2, 1)
        arguments = self.centre, self._by_class(coef[None])[0], roots
        logits, reach = self.rows.stack(_logits_and_reach, [], *arguments, cost=2 * roots.size)
        shares = probabilities(logits) * self.weight[:, None]
        residuals, everyone = shares.copy(), indices(len(shares))
        residuals[everyone, self.codes] = 0.0
        residuals[everyone, self.codes] = -residuals.sum(axis=1)
        return RowTerms(logits, residuals, np.ascontiguousarray(shares.T), reach)

    def fold_gradients(
        self,
        base: RowTerms,
        holders: tuple[Array, IntArray],
        chosen: IntArray,
        coefs: FloatArray,
        kept: float,
    ) -> Sums:
        by_class = self._by_class(coefs).reshape(-1, self.width)
        gradients, lost = self.rows.sum(
            softmax.fold_gradients,
            [self.codes, self.weight, base.curvatures, base.reach, holders[0]],
            *(holders[1], chosen, self.centre, by_class, self.scales_of(chosen), kept),
            cost=len(by_class) * (2 * self.width + EXP_COST),
        )
        return self._by_contrast(gradients.reshape(len(chosen), -1)), lost

    def removals(
        self, base: RowTerms, whitener: FloatArray, rows: IntArray, Z: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        gradients = (base.residuals[rows] @ self.contrasts)[:, :, None] * Z[:, None]
        # diag(p) − ppᵀ is the variance under p: centre the logits' moves, and weigh them by √p.
        moves = (Z @ self._class_whitener(whitener)).transpose(1, 0, 2)
        moves -= probabilities(base.logits[rows])[:, None] @ moves
        roots = np.multiply(moves, np.sqrt(base.curvatures[:, rows].T)[:, :, None], order="C")
        return gradients.reshape(len(rows), -1), roots

    def logits(self, lists: Segments, coefs: FloatArray) -> FloatArray:
        return responses(self.rows, lists, self.centre, self._by_class(coefs))


def _logits_and_reach(
    X: FloatArray, centre: FloatArray, coef: FloatArray, roots: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Two logits move apart by at most the sum of the two largest moves."""
    Z = design(X, centre, coef.shape[1])
    squares = np.array([np.einsum("jk,jk->j", *(Z @ root,) * 2) for root in roots])
    return Z @ coef.T, np.sqrt(np.sort(squares, axis=0)[-2:]).sum(axis=0)
