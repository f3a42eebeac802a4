"""Expresses folds behind fitted pipeline steps on the source matrix A, which they all share.

Fold f's row j is T_f a_j, where the linear *map* T_f is what its steps do. With the fold's own
coefficients β, the row's linear predictor is a_j·θ for θ = T_fᵀβ. So the passes, the bounds and the
*base* (the fit on all rows) are those of A. A fold's *frame* is coordinates in which its Hessian is
the identity, and spans only the θ that its own map can give. Λ is its diagonal penalty on β.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices
from fastcv.fold_stats.linear import whiteners
from fastcv.kernels import batched
from fastcv.models.contract import Task
from fastcv.models.glm.base import BasePoint
from fastcv.models.glm.collinear import compressed_rows, penalty_on_redundant_columns
from fastcv.models.glm.frames import Frames, of_active
from fastcv.models.glm.newton import hessian_rounding
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.problem import GlmProblem, LossTerms
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.fold_map import Map

# Beyond this relative rounding error in a fold's Hessian, its frame is not used.
_MAX_ROUNDING_ERROR = 1e-6


@dataclass(frozen=True)
class MappedProblem:
    """An objective on the shared matrix, with each fold's map T and its penalty on β."""

    maps: FoldMaps
    objective: GlmObjective
    problem: GlmProblem
    """On A and a column of ones. It carries the strengths, but no fold has its penalty on θ."""

    @classmethod
    def of(cls, task: Task, objective: GlmObjective, strength: Strength) -> MappedProblem:
        """Return the task's problem for one strength, centred as its maps expect."""
        assert task.maps is not None
        # Any non-zero intercept penalty gives z its trailing 1, and spares a search for a centre.
        problem = replace(objective, intercept_penalty=1.0).problem(task.rows, strength)
        problem = replace(problem, centre=task.maps.layout.source.centre)
        return cls(task.maps, objective, problem)

    def maps_and_penalties(self, fitted: Map) -> tuple[FloatArray, FloatArray]:
        """Return each fold's T, (folds, β, θ), and its diagonal penalty, (folds, β).

        Both cover any intercept, and all the vectors of coefficients of a softmax. With a strength
        of 0, only the columns that are linear combinations of others are penalised, to make the
        optimum unique.
        """
        penalty = self.problem.penalty
        intercept_penalty = self.objective.intercept_penalty
        if self.objective.has_free_intercept:
            fitted = fitted.unshifted()
        T: Array = fitted.matrices
        penalties = np.full(T.shape[:2], penalty.strength)
        if intercept_penalty is not None:
            picks_the_one = np.zeros((len(T), 1, T.shape[2]))
            picks_the_one[..., -1] = 1.0
            T = np.concatenate([T, picks_the_one], axis=1)
            on_intercept = np.full((len(T), 1), intercept_penalty * penalty.strength)
            penalties = np.concatenate([penalties, on_intercept], axis=1)
        if penalty.strength == 0:
            mapped_rows = (self._compressed_rows @ fold_map.T for fold_map in T)
            penalties = np.array([penalty_on_redundant_columns(rows) for rows in mapped_rows])
        elif penalty.ratios is not None:
            penalties *= penalty.ratios[fitted.fold_numbers, None]
        if penalty.n_vectors > 1:
            T = np.kron(np.eye(penalty.n_vectors), T)
            penalties = np.tile(penalties, penalty.n_vectors)
        return np.ascontiguousarray(T), penalties

    @cached_property
    def _compressed_rows(self) -> FloatArray:
        """A square matrix whose columns have the same linear relations as those of A."""
        problem = self.problem
        rows = compressed_rows(problem.rows, problem.centre, problem.width)
        return np.asarray(np.linalg.qr(rows, mode="r"))


class MappedFrames(Frames):
    """Frames in each fold's own coefficients β, where its Hessian is P = T H Tᵀ + Λ.

    H is the Hessian of the fold's loss in θ. With RᵀPR = I, a point y stands for β = R(y₀ + y).
    The origin y₀ is the optimum of the fold's quadratic model at the base, so the gradient there is
    taken as zero. Λ is not diagonal in θ, so it enters through `extra_penalty_gradients`.
    """

    def __init__(
        self,
        base: BasePoint,
        *,
        T: FloatArray,
        penalties: FloatArray,
        held_out: LossTerms,
        is_doubtful: BoolArray,
    ) -> None:
        """Build the frames from the held-out rows' terms at the base, whose Hessians it overwrites.

        A fold whose map could change with rounding (`is_doubtful`), or whose Hessian is mostly
        rounding, gets a bound of NaN, and is then never proved by the cascade.
        """
        self.base = base
        self._T = T
        self._own_penalties = penalties
        zeros = np.zeros(held_out.gradient.shape)
        self.penalties = zeros
        self.assumed_penalties = zeros
        self.origin_gradients = zeros

        # H is the base's Hessian less the held-out rows', and less the base's own penalty.
        removed = held_out.hessian
        np.einsum("fkk->fk", removed)[:] += base.penalty
        P, removed_in_beta = batched.mapped_hessians(T, base.hessian, removed, penalties)
        R = whiteners(P)
        self._R = R
        # In the frame, the base's Hessian is at most I plus what was removed from it.
        self.min_eigenvalues = 1 / (1 + np.einsum("fkm,fkm->f", removed_in_beta @ R, R))
        is_accurate = hessian_rounding(P, R) < _MAX_ROUNDING_ERROR
        self.min_eigenvalues[is_doubtful | ~is_accurate] = np.nan

        # With the base's θ and the fold's loss gradient g there, the origin solves Pβ = T(Hθ − g).
        loss_gradient = base.gradient - base.penalty * base.coef - held_out.gradient
        hessian_times_base = base.hessian @ base.coef - removed @ base.coef
        folds = indices(len(T))
        self._origins_in_frame = self._gradients_to_frame(folds, hessian_times_base - loss_gradient)
        origin_thetas = self._points_to_thetas(folds, self._origins_in_frame)
        self.origins = (origin_thetas - base.coef) @ base.cholesky

    def to_whitened(self, active: IntArray, points: FloatArray) -> FloatArray:
        return self._points_to_thetas(active, points) @ self.base.cholesky

    def from_whitened(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        return self._gradients_to_frame(active, gradients @ self.base.cholesky.T)

    def extra_penalty_gradients(self, active: IntArray, points: FloatArray) -> FloatArray:
        """Return RᵀΛβ at each point: the gradient in the frame of the fold's penalty on β."""
        R = of_active(self._R, active)
        betas = (R @ (self._origins_in_frame[active] + points)[..., None])[..., 0]
        return ((self._own_penalties[active] * betas)[:, None] @ R)[:, 0]

    def _points_to_thetas(self, active: IntArray, points: FloatArray) -> FloatArray:
        """Return TᵀRy for each point y."""
        betas = of_active(self._R, active) @ points[..., None]
        return (betas.swapaxes(1, 2) @ of_active(self._T, active))[:, 0]

    def _gradients_to_frame(self, active: IntArray, gradients: FloatArray) -> FloatArray:
        """Return RᵀTg for each gradient g in θ."""
        in_beta = of_active(self._T, active) @ gradients[..., None]
        return (in_beta.swapaxes(1, 2) @ of_active(self._R, active))[:, 0]
