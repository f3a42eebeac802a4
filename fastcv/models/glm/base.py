"""Fits the *base*: the optimum on all rows, from which every fold starts.

With the base's Hessian H = LLᵀ, a row is whitened as u = L⁻¹z and a change of coefficients as
δ = LᵀΔβ, so that the row's linear predictor moves by u·δ. Its *whitened norm* is |u|. Λ is the
diagonal penalty. The *whitener* is W = L⁻ᵀ, so WWᵀ = H⁻¹, and the *decrement* is the length of the
whitened gradient. A *pass* reads each row of X once, and a *path* is a series of penalties.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from functools import cached_property

import numpy as np

from fastcv.arrays import EPS, Array, FloatArray, row_norms
from fastcv.errors import Declined
from fastcv.fold_stats.linear import whiteners
from fastcv.models.glm.collinear import compressed_rows, penalty_on_redundant_columns
from fastcv.models.glm.newton import fit_all_rows
from fastcv.models.glm.problem import GlmProblem, RowTerms
from fastcv.models.glm.remainder import RoundedTerms, SingleRows
from fastcv.routes import Budget

# What is left of the gradient enters every bound, so this sets the speed and not the accuracy.
_DECREMENT = 1e-7
# A start that is this near is taken as it is, which saves a pass.
_NEAR_DECREMENT = 1e-6
ROUGH_DECREMENT = 0.3
"""Large folds move further than this from the base in any case."""
# Large data is first fitted, to this decrement, on a sample of so many rows for each coefficient.
_SAMPLE_DECREMENT = 0.5
_SAMPLE_ROWS_PER_COEF = 150
# The sample takes every so many rows. It does not pay below the least of these.
_MIN_STRIDE = 4
_MAX_STRIDE = 17
# With no penalty a small gradient does not prove that there is a finite optimum. The decrement
# times the decay rate does if it is below 1, and this leaves room for rounding.
_MAX_DECAY_WITHOUT_PENALTY = 0.1
# A base is reused for the next penalty while it keeps this much curvature, and no row's curvature
# at the optimum is off by more than e to this power. Beyond that, descent costs more than a new
# base.
_CARRIED_CURVATURE = 0.5
_CARRIED_DECAY = 0.5
# So a new base on a path is near enough at half of that, which on tall data often saves a pass.
_PATH_DECAY = _CARRIED_DECAY / 2


class NoBase(Declined):
    """The fit on all rows has no optimum that can be proved."""


@dataclass(frozen=True)
class BasePoint:
    """The part of the base that does not grow with the rows. Its derivatives include Λ."""

    coef: FloatArray
    gradient: FloatArray
    """What is left of it at `coef`."""
    hessian: FloatArray
    whitener: FloatArray
    """W = L⁻ᵀ: as row vectors, u = zW and Δβ = δWᵀ."""
    rounding_error: float
    """The relative error of the whitened Hessian."""
    penalty: FloatArray
    """The diagonal of Λ."""

    @cached_property
    def decrement(self) -> float:
        """The length of the whitened gradient."""
        return float(row_norms(self.gradient @ self.whitener))

    @cached_property
    def cholesky(self) -> Array:
        """L, so that as row vectors δ = ΔβL."""
        return np.linalg.cholesky(self.hessian)

    @cached_property
    def inverse_diagonal(self) -> FloatArray:
        """diag(H⁻¹). Once whitened, a diagonal change D of H has a norm of at most |D| · this."""
        return row_norms(self.whitener) ** 2

    def with_penalty(self, penalty: FloatArray) -> BasePoint:
        """Return the same coefficients with their derivatives under another Λ, without a pass."""
        change = penalty - self.penalty
        hessian = self.hessian + np.diag(change)
        return BasePoint(
            coef=self.coef,
            gradient=self.gradient + change * self.coef,
            hessian=hessian,
            whitener=whiteners(hessian[None])[0],
            rounding_error=self.rounding_error,
            penalty=penalty,
        )


@dataclass(frozen=True)
class BaseFit(BasePoint, RowTerms):
    """The base, with every row's terms there.

    With a single predictor the rows' `norms` are exact, unless the base was carried along a path.
    """

    problem: GlmProblem
    held_out_terms: dict[bytes, RoundedTerms] = field(default_factory=dict)
    """The held-out rows' terms for each batch of folds, by its bytes. They are kept for a path."""
    kept_rows: list[SingleRows] = field(default_factory=list)
    """The rows in single precision, if they have been made and kept for a path."""

    @classmethod
    def at(cls, problem: GlmProblem, point: BasePoint) -> BaseFit:
        """Return the base at a new point, which takes one pass for the rows' terms."""
        row_terms = problem.row_terms(point.coef, point.whitener)
        return cls(**vars(point), **vars(row_terms), problem=problem)

    @cached_property
    def training_norms(self) -> FloatArray:
        """The whitened norms, but 0 for a row of no weight, which no fold's objective has."""
        weight = self.problem.weight
        if weight.all():
            return self.norms
        return np.where(weight > 0, self.norms, 0.0)

    @cached_property
    def max_training_norm(self) -> float:
        return float(self.training_norms.max())

    @property
    def decay_rate(self) -> float:
        """R: a whitened step of length t changes no row's curvature by more than e^(Rt) times.

        The loss's `steepness` is that rate for a unit change in a predictor.
        """
        return self.problem.steepness * self.max_training_norm

    @cached_property
    def scaler_changes(self) -> tuple[FloatArray, ...]:
        """For each row, bounds on what leaving it out of the scaler does to the objective here.

        An in-fold scaler acts only through the penalty, which then changes by some ΔΛ. The first
        array bounds the whitened change of the gradient, ΔΛβ, and the second that of the Hessian,
        ΔΛ. Both are (rows,), and zero if there is no scaler.
        """
        scales = self.problem.penalty.scales
        rows = self.problem.rows
        if scales is None:
            zeros = np.broadcast_to(0.0, rows.n_rows)
            return zeros, zeros
        columns = slice(rows.n_columns)
        penalty = self.penalty[columns]
        inverse_diagonal = self.inverse_diagonal[columns]
        gradient_terms = penalty * np.abs(self.coef[columns]) * np.sqrt(inverse_diagonal)
        return scales.change_bounds(gradient_terms, penalty * inverse_diagonal)

    def without_rows(self) -> BasePoint:
        """Return only the point, which is small enough to keep or to send with a pass."""
        return BasePoint(**{part.name: getattr(self, part.name) for part in fields(BasePoint)})


def fit_base(
    problem: GlmProblem,
    *,
    previous: BaseFit | None,
    near: FloatArray | None,
    is_rough: bool,
    budget: Budget,
) -> BaseFit:
    """Return the optimum on all rows. Raises `NoBase` if none can be proved.

    With no penalty, redundant columns are given one, so that the optimum is unique.

    Parameters
    ----------
    previous
        The base for the previous penalty on a path, if there is one.
    near
        Coefficients that are known to lie close to the optimum, if there are any.
    is_rough
        Whether a rough optimum will do, as it does for large folds.
    """
    has_penalty = problem.penalty.strength > 0
    max_decrement = ROUGH_DECREMENT if is_rough and has_penalty else _DECREMENT
    if near is not None:
        base = _fit_from(problem, near, max(max_decrement, _NEAR_DECREMENT), budget)
    elif previous is not None and is_rough and has_penalty:
        base = _fit_roughly_on_a_path(problem, previous, budget)
    elif previous is not None:
        base = _fit_from(problem, _step_along_path(problem, previous), max_decrement, budget)
    else:
        base = _fit_from(problem, fit_on_a_sample(problem, budget), max_decrement, budget)

    if base is None and not has_penalty:
        rows = compressed_rows(problem.rows, problem.centre, problem.width)
        extra = penalty_on_redundant_columns(rows)
        if extra.any():
            problem = replace(problem, penalty=replace(problem.penalty, on_redundant_columns=extra))
            base = _fit_from(problem, fit_on_a_sample(problem, budget), max_decrement, budget)
    if base is None:
        raise NoBase("the fit on all rows is too ill-conditioned to vouch for, or has no optimum")
    return base


def carry_over(problem: GlmProblem, previous: BaseFit) -> BaseFit | None:
    """Return the previous base under the problem's penalty, or None if it is too far off.

    On a path this saves fitting a new base, where the folds start from their own last optima. It
    takes no pass: the rows' norms, and what bounds rounding, are only scaled up by a bound.
    """
    penalty = problem.penalty.overall
    kept_curvature = 1 - float(np.abs(penalty - previous.penalty) @ previous.inverse_diagonal)
    if problem.penalty.strength == 0 or kept_curvature < _CARRIED_CURVATURE:
        return None
    point = previous.with_penalty(penalty)
    point = replace(point, rounding_error=previous.rounding_error / kept_curvature)
    stretch = np.linalg.norm(previous.cholesky.T @ point.whitener, ord=2)
    held_out_terms = {
        key: RoundedTerms(terms, rounding.stretched(float(stretch)))
        for key, (terms, rounding) in previous.held_out_terms.items()
    }
    base = replace(
        previous,
        **vars(point),
        norms=previous.norms * stretch,
        problem=problem,
        held_out_terms=held_out_terms,
    )
    if base.decrement * base.decay_rate < _CARRIED_DECAY:
        return base
    return None


def _fit_from(
    problem: GlmProblem, start: FloatArray, max_decrement: float, budget: Budget
) -> BaseFit | None:
    """Return the base that Newton's method finds from `start`, or None if it proves no optimum.

    With no penalty the optimum may be at infinity, so the gradient must also prove it finite.
    """
    penalty = problem.penalty.overall
    fit = fit_all_rows(
        problem, penalty=penalty, start=start, max_decrement=max_decrement, budget=budget
    )
    if fit is None:
        return None
    point = BasePoint(
        coef=fit.coefs[0],
        gradient=fit.gradient[0],
        hessian=fit.hessian[0],
        whitener=fit.whitener[0],
        rounding_error=fit.rounding_error[0],
        penalty=penalty,
    )
    base = BaseFit.at(problem, point)
    if problem.penalty.strength > 0:
        return base
    if base.decay_rate * base.decrement < _MAX_DECAY_WITHOUT_PENALTY:
        return base
    return None


def _fit_roughly_on_a_path(
    problem: GlmProblem, previous: BaseFit, budget: Budget
) -> BaseFit | None:
    """Return a base for large folds that is as near to the optimum as one that is carried over.

    The previous base's decay rate stands in for the new one's, until that is known.
    """
    max_decrement = max(ROUGH_DECREMENT, _PATH_DECAY / max(previous.decay_rate, EPS))
    base = _fit_from(problem, _step_along_path(problem, previous), max_decrement, budget)
    if base is None or base.decrement <= ROUGH_DECREMENT:
        return base
    if base.decrement * base.decay_rate < _CARRIED_DECAY:
        return base
    return _fit_from(problem, base.coef, ROUGH_DECREMENT, budget)


def fit_on_a_sample(problem: GlmProblem, budget: Budget) -> FloatArray:
    """Return a start for Newton's method: a rough fit on evenly spaced rows.

    That saves about half of the passes over large data. The start is zeros if the data is small, or
    if that fit fails.
    """
    zeros = np.zeros(problem.n_coefs)
    stride = min(problem.rows.n_rows // (_SAMPLE_ROWS_PER_COEF * problem.n_coefs), _MAX_STRIDE)
    if stride < _MIN_STRIDE:
        return zeros
    sample = replace(
        problem,
        rows=problem.rows.every(stride),
        target=problem.target[::stride],
        weight=problem.weight[::stride],
    )
    fit = fit_all_rows(
        sample,
        penalty=(1 / stride) * problem.penalty.overall,
        start=zeros,
        max_decrement=_SAMPLE_DECREMENT,
        budget=budget,
    )
    return zeros if fit is None else fit.coefs[0]


def _step_along_path(problem: GlmProblem, previous: BaseFit) -> FloatArray:
    """Return the coefficients after one Newton step from the previous base, under the new Λ."""
    point = previous.with_penalty(problem.penalty.overall)
    step = point.gradient @ point.whitener @ point.whitener.T
    return point.coef - np.nan_to_num(step, nan=0.0, posinf=0.0, neginf=0.0)
