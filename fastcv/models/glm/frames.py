"""Coordinates for each fold of a batch, in which its Hessian at the base is the identity.

A point y in a fold's frame is the whitened change δ = My. Descent in the frame is therefore
preconditioned by the fold's own Hessian P = (MMᵀ)⁻¹.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, row_norms
from fastcv.blocks.rows import Sums
from fastcv.fold_stats.linear import whiteners
from fastcv.models.glm.base import Point

# Folds of up to this many rows get a low-rank frame, whose cost grows with the rows cubed.
MOST_LOW_RANK_ROWS = 12


class Frames(ABC):
    base: Point
    penalties: FloatArray
    """The folds' Λ."""
    assumed_penalties: FloatArray
    """The Λ that P was built with."""
    first_gradient: FloatArray
    """Of each fold's objective at its origin, or an estimate of that."""
    floor: FloatArray
    """A lower bound on the whitened P."""
    origins: FloatArray
    """The whitened points at which y is 0. They are the base, unless a frame can't reach it."""

    @abstractmethod
    def to_whitened(self, active: IntArray, points: FloatArray) -> FloatArray:
        """My."""

    @abstractmethod
    def from_whitened(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        """Mᵀg."""

    def pull(self, active: IntArray, points: FloatArray) -> FloatArray | float:
        """The gradient in the frame of any further penalty, which is not diagonal."""
        return 0.0

    @staticmethod
    def of(per_fold: FloatArray, active: IntArray) -> FloatArray:
        return per_fold if len(active) == len(per_fold) else per_fold[active]

    def coefs(self, deltas: FloatArray) -> FloatArray:
        return self.base.coef + deltas @ self.base.whitener.T

    def gradients(self, active: IntArray, raw: FloatArray) -> FloatArray:
        """Gradients with respect to β, as gradients in the frame."""
        return self.from_whitened(active, raw @ self.base.whitener)

    def _start(self, base: Point, penalties: FloatArray, held_out_gradient: FloatArray) -> None:
        self.base = base
        self.penalties = penalties
        self.origins = np.broadcast_to(0.0, penalties.shape)
        change = penalties - base.penalty
        self.first_gradient = base.gradient + change * base.coef - held_out_gradient


class LowRankFrames(Frames):
    """P = I − VᵀV, where V holds the fold's whitened rows times the root of their curvature."""

    def __init__(self, base: Point, tests: Segments, removals: Sums, penalties: FloatArray) -> None:
        """`removals` are those of the held-out rows: see `GlmProblem.removals`."""
        gradients, axes = removals
        self._start(base, penalties, tests.reduce(gradients))
        self.assumed_penalties = np.broadcast_to(base.penalty, penalties.shape)
        if not tests.single_rows:
            padded = np.zeros((len(tests), tests.sizes.max(), *axes.shape[1:]))
            padded[tests.owners, indices(len(axes)) - tests.spread(tests.starts[:-1])] = axes
            axes = padded.reshape(len(tests), -1, len(base.coef))
        if axes.shape[1] > 1:
            rotation = np.linalg.eigh(axes @ axes.transpose(0, 2, 1)).eigenvectors
            axes = rotation.transpose(0, 2, 1) @ axes
        self._axes = axes
        # With orthogonal rows v of squared length λ, M = I + Σ γ vvᵀ and 1 + γλ = (1 − λ)^−½.
        kept = 1 - row_norms(self._axes) ** 2
        self._gains = 1 / (np.sqrt(kept) + kept)
        self.floor = kept.min(axis=1)

    def to_whitened(self, active: IntArray, points: FloatArray) -> FloatArray:
        axes = self.of(self._axes, active)
        along = np.einsum("fmk,fk->fm", axes, points) * self._gains[active]
        return points + np.einsum("fmk,fm->fk", axes, along)

    def from_whitened(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        return self.to_whitened(active, gradients)  # M is symmetric


class DenseFrames(Frames):
    """P is the fold's whole Hessian: the base's, less that of the held-out rows."""

    def __init__(self, base: Point, terms: Sums, penalties: FloatArray) -> None:
        """`terms` are the `newton_terms` of the held-out rows at the base."""
        gradient = terms[1]
        removed = terms[2].copy()
        self._start(base, penalties, gradient)
        self.assumed_penalties = penalties
        np.einsum("fkk->fk", removed)[:] -= penalties - base.penalty
        identity = np.eye(len(base.coef))
        self._roots = whiteners(identity - base.whitener.T @ removed @ base.whitener)
        excess = self._roots @ self._roots.transpose(0, 2, 1) - identity
        self.floor = 1 / (1 + row_norms(excess.reshape(len(penalties), -1)))

    def to_whitened(self, active: IntArray, points: FloatArray) -> FloatArray:
        return (self.of(self._roots, active) @ points[:, :, None])[:, :, 0]

    def from_whitened(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        return (gradients[:, None] @ self.of(self._roots, active))[:, 0]
