"""The fit on all rows, from which every fold starts.

With the optimum's Hessian H = LLᵀ, a row is whitened as u = L⁻¹z and a change of coefficients
as δ = LᵀΔβ, so that the logit moves by u·δ. A row's *reach* is |u|.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, indices, row_norms
from fastcv.engines.linear import whiteners
from fastcv.engines.logistic.newton import Iterates, minimise
from fastcv.engines.logistic.problem import Problem
from fastcv.errors import Declined, warn
from fastcv.kernels import logistic

# What is left of the gradient enters every bound, so this sets the speed and not the accuracy.
_DECREMENT = 1e-7
# Large data is first fitted on a sample of this many rows per coefficient, and at least 1 in 16.
_SAMPLE_PER_COEFFICIENT = 150

NO_OPTIMUM = (
    "with no penalty there is no unique finite optimum, as the classes are separable or the "
    "columns collinear"
)


@dataclass(frozen=True)
class Base:
    problem: Problem
    coef: FloatArray
    gradient: FloatArray
    """What is left of it at `coef`."""
    hessian: FloatArray
    whitener: FloatArray
    """W = L⁻ᵀ: as row vectors, u = zW and Δβ = δWᵀ."""
    noise: float
    """Relative rounding error of the whitened Hessian."""
    logits: FloatArray
    residuals: FloatArray
    """Per row, like `curvatures`, and multiplied by the row's weight."""
    curvatures: FloatArray
    reach: FloatArray

    @cached_property
    def widest_reach(self) -> float:
        """Over the rows that have weight."""
        return float(self.reach.max(where=self.problem.weight > 0, initial=0.0))

    @cached_property
    def decrement(self) -> float:
        return float(row_norms(self.gradient @ self.whitener))

    @cached_property
    def variances(self) -> FloatArray:
        """diag(H⁻¹). A diagonal change D of H has a whitened norm of at most Σ |D| variances."""
        return row_norms(self.whitener) ** 2


def fit_all_rows(problem: Problem, neighbour: Base | None) -> Base:
    """`neighbour` is the base for the previous penalty on a path."""
    start = _rough_start(problem) if neighbour is None else _next_on_path(problem, neighbour)
    fit, settled = _minimise(problem, None, start, 1.0, _DECREMENT)
    if start.any() and not settled[0]:  # it can leave rows far on the wrong side
        fit, settled = _minimise(problem, None, 0 * start, 1.0, _DECREMENT)
    if settled[0]:
        base = _describe(problem, fit)
        # A small gradient proves nothing on separable data. This product proves an optimum.
        if problem.penalty.strength > 0 or base.widest_reach * base.decrement < 0.1:
            return base
    if problem.penalty.strength > 0:
        raise Declined("the problem is too ill-conditioned to vouch for; try a smaller C")
    warn(
        f"Logistic regression: {NO_OPTIMUM}. Each fold is refitted with the estimator as given, "
        "so the result depends on where its solver stops. A finite C cures this."
    )
    raise Declined(NO_OPTIMUM)


def _minimise(
    problem: Problem, lists: Segments | None, start: FloatArray, share: float, decrement: float
) -> tuple[Iterates, BoolArray]:
    def is_settled(_: IntArray, now: Iterates) -> BoolArray:
        return now.decrement <= decrement

    return minimise(problem, lists, share * problem.penalty.overall[None], start, is_settled)


def _rough_start(problem: Problem) -> FloatArray:
    """The fit on a sample, which saves about half of the passes over large data."""
    zero = np.zeros((1, problem.size))
    n_rows = problem.rows.n_rows
    stride = min(n_rows // (_SAMPLE_PER_COEFFICIENT * problem.size), 17)
    if stride < 4:
        return zero
    sample = Segments.of([indices(n_rows)[::stride]])
    fit, settled = _minimise(problem, sample, zero, 1 / stride, 0.5)
    return fit.coefs if settled[0] else zero


def _next_on_path(problem: Problem, neighbour: Base) -> FloatArray:
    """One Newton step from the neighbour, whose derivatives need only the change of penalty."""
    change = problem.penalty.overall - neighbour.problem.penalty.overall
    whitener = whiteners((neighbour.hessian + np.diag(change))[None])[0]
    step = (neighbour.gradient + change * neighbour.coef) @ whitener @ whitener.T
    return (neighbour.coef - np.nan_to_num(step, nan=0.0, posinf=0.0, neginf=0.0))[None]


def _describe(problem: Problem, fit: Iterates) -> Base:
    coef, whitener = fit.coefs[0], fit.whitener[0]
    per_row = problem.rows.stack(
        logistic.row_terms,
        [problem.sign, problem.weight],
        problem.centre,
        coef,
        whitener,
        cost=problem.size**2 + 20 * problem.size,
    )
    return Base(problem, coef, fit.gradient[0], fit.hessian[0], whitener, fit.noise[0], *per_row)
