"""Newton's method with a line search, for several objectives at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, indices, row_norms
from fastcv.fold_stats.linear import whiteners
from fastcv.models.glm.problem import GlmProblem

# With no finite optimum, predictors grow by one a step, and precision runs out within about 70.
_MOST_STEPS = 100
# Beyond this relative rounding error, a Hessian can't support any bound.
_MOST_NOISE = 1e-3
# A decrement this small leaves the line search nothing but rounding to compare.
_ROUNDING_DECREMENT = 1e-5


@dataclass(frozen=True)
class Iterates:
    """The current point of each objective, and its derivatives there."""

    coefs: FloatArray
    loss: FloatArray
    gradient: FloatArray
    hessian: FloatArray
    whitener: FloatArray
    """W with H⁻¹ = WWᵀ."""

    @property
    def decrement(self) -> FloatArray:
        """The gradient's length in the metric H⁻¹."""
        return row_norms((self.gradient[:, None] @ self.whitener)[:, 0])

    @property
    def noise(self) -> FloatArray:
        """Relative rounding error of H in its weakest direction, from Σ_k H_kk (H⁻¹)_kk."""
        return 8 * EPS * np.einsum("fkk,fk->f", self.hessian, row_norms(self.whitener) ** 2)

    def select(self, chosen: IntArray | BoolArray) -> Iterates:
        return Iterates(*(values[chosen] for values in vars(self).values()))

    def assign(self, chosen: IntArray, other: Iterates) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[chosen] = theirs


def minimise(
    problem: GlmProblem,
    lists: Segments | None,
    penalties: FloatArray,
    factors: FloatArray,
    start: FloatArray,
    is_settled: Callable[[IntArray, Iterates], BoolArray],
) -> tuple[Iterates, BoolArray]:
    """Minimise over each list of rows, or over all rows. Also says which objectives settled.

    A start can be bad, as where it leaves rows no curvature, so those that don't try again from 0.
    """

    def evaluate(chosen: IntArray, coefs: FloatArray) -> Iterates:
        rows = None if lists is None else lists.select(chosen)
        loss, gradient, hessian = problem.newton_terms(rows, coefs, factors[chosen])
        pull = penalties[chosen] * coefs
        np.einsum("fkk->fk", hessian)[:] += penalties[chosen]
        loss += 0.5 * np.einsum("fk,fk->f", pull, coefs)
        return Iterates(coefs, loss, gradient + pull, hessian, whiteners(hessian))

    everyone = indices(len(start))
    settled = np.zeros(len(start), dtype=bool)
    state = evaluate(everyone, np.array(start, order="C"))
    _iterate(evaluate, is_settled, state, settled, everyone)
    if len(again := np.flatnonzero(~settled & start.any(axis=1))):
        state.assign(again, evaluate(again, np.zeros((len(again), problem.size))))
        _iterate(evaluate, is_settled, state, settled, again)
    return state, settled


def _iterate(
    evaluate: Callable[[IntArray, FloatArray], Iterates],
    is_settled: Callable[[IntArray, Iterates], BoolArray],
    state: Iterates,
    settled: BoolArray,
    active: IntArray,
) -> None:
    """An objective is given up where its Hessian is singular, or rounding stops its progress."""
    length = np.ones(len(settled))
    stuck = np.zeros(len(settled), dtype=bool)
    for _ in range(_MOST_STEPS):
        now = state.select(active)
        usable = now.noise < _MOST_NOISE
        settled[active] = usable & is_settled(active, now)
        going = usable & ~settled[active] & ~stuck[active]
        if not going.any():
            break
        if not going.all():
            active = active[going]
            now = now.select(going)
        whitened = now.gradient[:, None] @ now.whitener
        step = -(whitened @ now.whitener.transpose(0, 2, 1))[:, 0] * length[active, None]
        trial = evaluate(active, now.coefs + step)
        decrement = row_norms(whitened[:, 0])
        promised = 1e-4 * length[active] * decrement**2 - 1e-12 * np.abs(now.loss)
        better = (trial.loss <= now.loss - promised) & (trial.noise < _MOST_NOISE)
        stalled = (decrement < _ROUNDING_DECREMENT) & ~(trial.decrement < 0.9 * decrement)
        state.assign(active[better], trial.select(better))
        length[active] = np.where(better, np.minimum(1.0, 4 * length[active]), length[active] / 4)
        stuck[active] = stalled | (length[active] < 1e-12)
