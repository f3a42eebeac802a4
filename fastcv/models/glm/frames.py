"""Gives each fold of a batch a *frame*: coordinates in which its Hessian is the identity.

That Hessian, P, is the fold's at the *base*, the fit on all rows. It is *whitened*: in coordinates
where the base's Hessian H is the identity, by a W with WWᵀ = H⁻¹. Λ is the diagonal penalty. A
point y in the frame is the whitened step δ = origin + My, where P = (MMᵀ)⁻¹. Descent in the frame
is therefore preconditioned by the fold's own Hessian. Methods take `active`, the positions in the
batch of the folds that their other argument has a line for.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, row_norms
from fastcv.fold_stats.linear import whiteners
from fastcv.models.glm.base import BasePoint
from fastcv.models.glm.remainder import RoundedTerms, Rounding


def of_active(per_fold: FloatArray, active: IntArray) -> FloatArray:
    """Return the active folds' lines of an array, without a copy if all folds are active."""
    if len(active) == len(per_fold):
        return per_fold
    return per_fold[active]


class Frames(ABC):
    """The frames of one batch. Every array has the batch's folds on its first axis."""

    base: BasePoint
    penalties: FloatArray
    """The folds' diagonal penalties."""
    assumed_penalties: FloatArray
    """The penalties that P was built with."""
    origins: FloatArray
    """The whitened steps at which y is 0. They are zero, unless a fold starts elsewhere."""
    origin_gradients: FloatArray
    """The gradient in β of each fold's objective at its origin, or an estimate of that."""
    min_eigenvalues: FloatArray
    """(folds,): a lower bound on those of P."""
    rounding = Rounding()
    """Of the held-out rows' terms, beyond the base's own."""

    @abstractmethod
    def to_whitened(self, active: IntArray, points: FloatArray) -> FloatArray:
        """Return the whitened step My for each point y in its fold's frame."""

    @abstractmethod
    def from_whitened(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        """Return the gradient in the frame, Mᵀg, for each whitened gradient g."""

    def extra_penalty_gradients(self, active: IntArray, points: FloatArray) -> FloatArray | float:
        """Return the gradient in the frame of any penalty that `penalties` can't express."""
        return 0.0

    def coefs_at(self, whitened_steps: FloatArray) -> FloatArray:
        """Return the coefficients at these whitened steps from the base."""
        return self.base.coef + whitened_steps @ self.base.whitener.T

    def gradients_in_frame(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        """Return gradients with respect to the coefficients β as gradients in the frame."""
        return self.from_whitened(active, gradients @ self.base.whitener)

    def stretch(self, active: IntArray) -> FloatArray:
        """Return a bound on the whitened length of a step of length 1 in each frame, (active,)."""
        return self.min_eigenvalues[active] ** -0.5


class SharedRowFrames(Frames):
    """Frames of folds that differ from the base only by their held-out rows and their Λ."""

    def linear_gradients(self) -> FloatArray:
        """Return each origin's gradient in its frame, to first order about the base.

        At a point y it is y more.
        """
        return self.gradients_in_frame(indices(len(self.origins)), self.origin_gradients)

    def _start_at_base(
        self, base: BasePoint, penalties: FloatArray, held_out_gradients: FloatArray
    ) -> None:
        """Put the origins at the base, where a fold has the base's gradient less its own rows'."""
        self.base = base
        self.penalties = penalties
        self.origins = np.broadcast_to(0.0, penalties.shape)
        penalty_change = penalties - base.penalty
        self.origin_gradients = base.gradient + penalty_change * base.coef - held_out_gradients


class LowRankFrames(SharedRowFrames):
    """Frames for folds of a few rows: P = I − VᵀV, with the base's penalty.

    V holds the fold's whitened held-out rows, each times the root of its curvature.
    """

    def __init__(
        self,
        base: BasePoint,
        test_sets: Segments,
        held_out_terms: tuple[FloatArray, FloatArray],
        penalties: FloatArray,
    ) -> None:
        """Build the frames from the `GlmProblem.low_rank_terms` of the rows in `test_sets`."""
        row_gradients, V = held_out_terms
        self._start_at_base(base, penalties, test_sets.reduce(row_gradients))
        self.assumed_penalties = np.broadcast_to(base.penalty, penalties.shape)
        if not test_sets.single_rows:  # stack each fold's rows, with zeros to make the folds equal
            place_in_fold = indices(len(V)) - test_sets.spread(test_sets.starts[:-1])
            padded = np.zeros((len(test_sets), test_sets.sizes.max(), *V.shape[1:]))
            padded[test_sets.list_numbers, place_in_fold] = V
            V = padded.reshape(len(test_sets), -1, len(base.coef))
        if V.shape[1] > 1:  # make the rows orthogonal, which leaves VᵀV as it is
            rotation = np.linalg.eigh(V @ V.transpose(0, 2, 1)).eigenvectors
            V = rotation.transpose(0, 2, 1) @ V
        self._axes = V
        # With orthogonal rows v of squared length λ, M = I + Σ γ vvᵀ and 1 + γλ = (1 − λ)^−½.
        eigenvalues = 1 - row_norms(V) ** 2
        self._axis_factors = 1 / (np.sqrt(eigenvalues) + eigenvalues)
        self.min_eigenvalues = eigenvalues.min(axis=1)

    def to_whitened(self, active: IntArray, points: FloatArray) -> FloatArray:
        axes = of_active(self._axes, active)
        along_axes = (axes @ points[:, :, None])[:, :, 0] * self._axis_factors[active]
        if axes.shape[1] == 1:  # a stack of products is slow where each has one term
            return points + along_axes * axes[:, 0]
        return points + (along_axes[:, None] @ axes)[:, 0]

    def from_whitened(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        return self.to_whitened(active, gradients)  # M is symmetric


class DenseFrames(SharedRowFrames):
    """Frames for large folds: P is the base's Hessian less the held-out rows', with its own Λ."""

    def __init__(self, base: BasePoint, held_out: RoundedTerms, penalties: FloatArray) -> None:
        """Build the frames from the terms of each fold's held-out rows at the base."""
        self._start_at_base(base, penalties, held_out.terms.gradient)
        self.assumed_penalties = penalties
        self.rounding = held_out.rounding
        self._whitened_gradients = self.origin_gradients @ base.whitener
        removed = held_out.terms.hessian.copy()
        np.einsum("fkk->fk", removed)[:] -= penalties - base.penalty
        self._P = np.eye(len(base.coef)) - base.whitener.T @ removed @ base.whitener
        self._M = whiteners(self._P)
        # No eigenvalue of P⁻¹ is further from their mean than the Frobenius norm of all deviations.
        deviations = self._M @ self._M.transpose(0, 2, 1)
        diagonals = np.einsum("fkk->fk", deviations)
        means = diagonals.mean(axis=1)
        diagonals -= means[:, None]
        self.min_eigenvalues = 1 / (means + row_norms(deviations.reshape(len(penalties), -1)))

    def start_from(self, coefs: FloatArray, gradients: FloatArray) -> None:
        """Move each origin to these coefficients, if the gradient there is less than at the base.

        `gradients` need only be estimates.
        """
        folds = indices(len(coefs))
        there = row_norms(self.gradients_in_frame(folds, gradients))
        is_nearer = there < row_norms(self.from_whitened(folds, self._whitened_gradients))
        origins = (coefs - self.base.coef) @ self.base.cholesky
        self.origins = np.where(is_nearer[:, None], origins, 0.0)
        self.origin_gradients = np.where(is_nearer[:, None], gradients, self.origin_gradients)

    def linear_gradients(self) -> FloatArray:
        whitened = self._whitened_gradients + (self._P @ self.origins[:, :, None])[:, :, 0]
        return self.from_whitened(indices(len(whitened)), whitened)

    def to_whitened(self, active: IntArray, points: FloatArray) -> FloatArray:
        return (of_active(self._M, active) @ points[:, :, None])[:, :, 0]

    def from_whitened(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        return (gradients[:, None] @ of_active(self._M, active))[:, 0]
