"""Newton's method with a line search, for the fit on all rows or for many folds at once.

There is one iteration, and two rules for when it stops. `fit_all_rows` stops at a small
*decrement*, which is the gradient's length in the metric of the inverse Hessian. `fit_folds` stops
each fold once a bound proves it close to its optimum. A *whitener* of a Hessian H is a W with
WWᵀ = H⁻¹, and *factors* are a fit's own multipliers on the weights of each class.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, indices, row_norms
from fastcv.fold_stats.linear import whiteners
from fastcv.models.glm.bounds import distance_bound
from fastcv.models.glm.problem import GlmProblem
from fastcv.models.glm.routes import hessian_work
from fastcv.routes import Budget, Cost

# With no finite optimum, predictors grow by one a step, and precision runs out within about 70.
_MAX_STEPS = 100
MAX_ROUNDING_ERROR = 1e-3
"""Beyond this relative rounding error, a Hessian can't support any bound."""
# A step must gain this part of the decrease that its slope promises, as in Armijo's rule,
_SUFFICIENT_DECREASE = 1e-4
# less this part of the loss, for rounding.
_LOSS_ROUNDING = 1e-12
# A step that fails is shortened by this factor, and lengthened by it again after a success.
_BACKTRACKING = 4
_SHORTEST_STEP = 1e-12
# A decrement this small leaves the line search nothing but rounding to compare. The fit is then
# given up unless each step shrinks the decrement to this part.
_ROUNDING_DECREMENT = 1e-5
_MIN_PROGRESS = 0.9
# Changing the metric for a proof costs as much as a step, and above this decrement it seldom holds.
_MAX_DECREMENT_FOR_PROOF = 1e-3


@dataclass(frozen=True)
class Iterates:
    """The current point of each fit, and its penalised objective there. Fits are the first axis."""

    coefs: FloatArray
    loss: FloatArray
    gradient: FloatArray
    hessian: FloatArray
    whitener: FloatArray
    """W with H⁻¹ = WWᵀ."""

    @property
    def decrement(self) -> FloatArray:
        """(fits,): the gradient's length in the metric H⁻¹."""
        return row_norms((self.gradient[:, None] @ self.whitener)[:, 0])

    @property
    def rounding_error(self) -> FloatArray:
        """(fits,): that of the Hessian, as `hessian_rounding` gives it."""
        return hessian_rounding(self.hessian, self.whitener)

    def select(self, chosen: IntArray | BoolArray) -> Iterates:
        """Return a copy of the chosen fits."""
        return Iterates(**{name: values[chosen] for name, values in vars(self).items()})

    def assign(self, chosen: IntArray, replacements: Iterates) -> None:
        """Overwrite the chosen fits in place."""
        for name, values in vars(self).items():
            values[chosen] = getattr(replacements, name)


def hessian_rounding(hessians: FloatArray, whitener: FloatArray) -> FloatArray:
    """Return each Hessian's relative rounding error in its weakest direction, (fits,).

    It is taken as 8 ε Σ_k H_kk (H⁻¹)_kk. Both arguments are (fits, coefficients, coefficients).
    """
    return 8 * EPS * np.einsum("fkk,fk->f", hessians, row_norms(whitener) ** 2)


def fit_all_rows(
    problem: GlmProblem,
    *,
    penalty: FloatArray,
    start: FloatArray,
    max_decrement: float,
    budget: Budget,
    subspace: FloatArray | None = None,
) -> Iterates | None:
    """Return a single fit on all rows whose decrement is small enough, or None if there is none.

    `penalty` and `start` are (coefficients,). With a `subspace` T, they and the result are in
    coordinates γ, and the problem's own coefficients are γT. None means that the Hessian was
    singular or that the steps did not converge.
    """
    newton = _Newton(
        problem=problem,
        trains=None,
        penalties=penalty[None],
        factors=problem.unit_factors(1),
        is_converged=lambda _active, fits: fits.decrement <= max_decrement,
        budget=budget,
        subspace=subspace,
    )
    fit, converged = newton.minimise(start[None])
    return fit if converged[0] else None


def fit_folds(
    problem: GlmProblem,
    *,
    trains: Segments,
    penalties: FloatArray,
    factors: FloatArray,
    start: FloatArray,
    metric_root: FloatArray | None,
    decay_rates: FloatArray,
    is_close: Callable[[IntArray, FloatArray, FloatArray], BoolArray],
    budget: Budget,
) -> tuple[FloatArray, BoolArray]:
    """Fit each list of training rows, and return the coefficients and which are close enough.

    Parameters
    ----------
    penalties, factors, start
        Each has a line for each list.
    metric_root
        L, such that a change Δβ has the length |ΔβL|. None stands for the identity.
    decay_rates
        (lists,): R, such that a step of length t changes no curvature by more than e^(Rt) times.
    is_close
        From some lists' positions, their coefficients, and bounds on their distances from their
        optima, to whether that is close enough.
    """

    def is_converged(active: IntArray, fits: Iterates) -> BoolArray:
        decrement = fits.decrement
        whitener = fits.whitener
        if metric_root is not None:
            if not (decrement < _MAX_DECREMENT_FOR_PROOF).any():
                return np.zeros(len(active), dtype=bool)
            whitener = metric_root.T @ whitener
        # The proof is in the metric of the fold's own Hessian, whose unit step is at most so long.
        stretch = row_norms(whitener.reshape(len(active), -1))
        distance = distance_bound(decrement, 1 - fits.rounding_error, decay_rates[active] * stretch)
        return is_close(active, fits.coefs, distance * stretch)

    newton = _Newton(
        problem=problem,
        trains=trains,
        penalties=penalties,
        factors=factors,
        is_converged=is_converged,
        budget=budget,
    )
    fits, converged = newton.minimise(start)
    return fits.coefs, converged


@dataclass(frozen=True)
class _Newton:
    """Several fits of one loss, each with its own rows, penalty and factors on the weights."""

    problem: GlmProblem
    trains: Segments | None
    """None for a single fit on all rows."""
    penalties: FloatArray
    factors: FloatArray
    is_converged: Callable[[IntArray, Iterates], BoolArray]
    """From some fits' positions and their iterates to whether they may stop."""
    budget: Budget
    subspace: FloatArray | None = None

    def minimise(self, start: FloatArray) -> tuple[Iterates, BoolArray]:
        """Return the last iterate of each fit, and whether it converged.

        A start can be bad, as where it leaves rows no curvature. So the fits that don't converge
        try again from zero.
        """
        all_fits = indices(len(start))
        converged = np.zeros(len(start), dtype=bool)
        fits = self._evaluate(all_fits, np.array(start, order="C"))
        self._iterate(fits, converged, all_fits)
        retried = np.flatnonzero(~converged & start.any(axis=1))
        if len(retried):
            zeros = np.zeros((len(retried), start.shape[1]))
            fits.assign(retried, self._evaluate(retried, zeros))
            self._iterate(fits, converged, retried)
        return fits, converged

    def _iterate(self, fits: Iterates, converged: BoolArray, active: IntArray) -> None:
        """Take damped steps on the `active` fits, and update `fits` and `converged` in place.

        A fit is given up where its Hessian is singular, or where rounding stops its progress.
        """
        lengths = np.ones(len(converged))
        is_stuck = np.zeros(len(converged), dtype=bool)
        current = fits if len(active) == len(converged) else fits.select(active)
        for _ in range(_MAX_STEPS):
            is_usable = current.rounding_error < MAX_ROUNDING_ERROR
            converged[active] = is_usable & self.is_converged(active, current)
            goes_on = is_usable & ~converged[active] & ~is_stuck[active]
            if not goes_on.any():
                break
            if not goes_on.all():
                active = active[goes_on]
                current = current.select(goes_on)

            length = lengths[active]
            whitened_gradient = current.gradient[:, None] @ current.whitener
            full_step = -(whitened_gradient @ current.whitener.transpose(0, 2, 1))[:, 0]
            trial = self._evaluate(active, current.coefs + full_step * length[:, None])

            decrement = row_norms(whitened_gradient[:, 0])
            required_gain = _SUFFICIENT_DECREASE * length * decrement**2
            required_gain -= _LOSS_ROUNDING * np.abs(current.loss)
            is_better = trial.loss <= current.loss - required_gain
            is_better &= trial.rounding_error < MAX_ROUNDING_ERROR
            if is_better.all():  # as usual, and then no Hessian need be gathered
                fits.assign(active, trial)
                current = trial
            else:
                fits.assign(active[is_better], trial.select(is_better))
                current = fits.select(active)

            longer = np.minimum(1.0, _BACKTRACKING * length)
            lengths[active] = np.where(is_better, longer, length / _BACKTRACKING)
            has_progressed = trial.decrement < _MIN_PROGRESS * decrement
            has_stalled = (decrement < _ROUNDING_DECREMENT) & ~has_progressed
            is_stuck[active] = has_stalled | (lengths[active] < _SHORTEST_STEP)

    def _evaluate(self, chosen: IntArray, coefs: FloatArray) -> Iterates:
        """Return the chosen fits' iterates at these coefficients, and count the pass it takes."""
        problem = self.problem
        trains = None
        n_rows = problem.rows.n_rows
        if self.trains is not None:
            trains = self.trains.select(chosen)
            n_rows = len(trains.rows)
        work = hessian_work(n_rows, problem.n_coefs, problem.penalty.n_predictors, len(chosen))
        self.budget.spend(Cost.of_work(work))

        T = self.subspace
        if T is None:
            loss, gradient, hessian = problem.newton_terms(trains, coefs, self.factors[chosen])
        else:
            loss, gradient, hessian = problem.newton_terms(trains, coefs @ T, self.factors[chosen])
            gradient = gradient @ T.T
            hessian = T @ hessian @ T.T

        penalty_gradient = self.penalties[chosen] * coefs
        np.einsum("fkk->fk", hessian)[:] += self.penalties[chosen]
        loss += 0.5 * np.einsum("fk,fk->f", penalty_gradient, coefs)
        return Iterates(coefs, loss, gradient + penalty_gradient, hessian, whiteners(hessian))
