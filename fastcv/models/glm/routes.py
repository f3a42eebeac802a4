"""Estimates the cost of each route to a GLM's folds, and of a refit, without loading Numba.

Work is counted in multiply-adds, and anything else in the multiply-adds that take as long. The
solvers count the work that they have done with the same functions.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fastcv.models.conjugate_cost import (
    MAX_STEPS,
    USUAL_STEPS,
    as_last_resort,
    conjugate_route,
    skips_zeros,
    step_cost,
)
from fastcv.models.contract import Workload
from fastcv.models.family import MAX_FACTORED, Feature, Job
from fastcv.models.glm.runs import MATRICES_PER_FOLD, count_runs
from fastcv.routes import Cost, Route, RouteName

EXP_WORK = 40
"""One exponential and the arithmetic around it."""
MAX_LOW_RANK_ROWS = 12
"""Up to this many held-out rows count as a low-rank change, whose cost grows with their cube."""
MAX_TENSOR_COEFS = 400
"""The third-order model of q coefficients has q³ / 2 sums, which take 250 MB at this many."""

# The Hessians that Newton's method takes, and the passes over X that descent takes for a fold.
_HESSIANS = 7
_PASSES = 8
# With one predictor and this many rows for each coefficient, Newton's method needs fewer Hessians.
_WELL_DETERMINED_ROWS_PER_COEF = 100
_WELL_DETERMINED_HESSIANS = 3
# A pass also whitens a fold's gradient, at this work for each vector and entry of the Hessian.
_WHITENING_WORK = 3
# The products of two square matrices that it takes to precondition a large or mapped fold.
_FRAME_PRODUCTS = 4
# The square matrices that the cascade holds at once.
_MATRICES = 8
# The calls from Python for each further penalty or binary fit. They take as long in scikit-learn.
_CALL_WORK = 2e7
# Small folds stop needing passes of their own at about this many rows for each coefficient.
_TALL_ROWS_PER_COEF = 60
# Up to this many coefficients the cascade, which gives leverages, never costs much more.
_MAX_COEFS_FOR_LEVERAGE = 200
# It is then also worth sparing a float32 copy of over 64 MB, for X may be a memory map.
_MAX_COPIED_ENTRIES = 2**24
# With more coefficients than this for each fold, the folds are quicker alone, with no Hessian.
_MAPPED_COEFS_PER_FOLD = 20

# Warm starts take about this many passes for a fold, and more in a window with few rows for each
# coefficient: one more at this many, and two more at a quarter of it.
_WARM_PASSES = 2
_WARM_ROWS_PER_COEF = 200
# The sums of a run's Hessians and the norms of its rows take as long as so many Hessians.
_RUN_HESSIANS = 3
# Loading the rows for a run's pass takes as long as the pass does for so many folds.
_RUN_LOADING_FOLDS = 5
# The calls from Python for one run, and for each of its passes.
_RUN_CALL_WORK = 1e7
_PASS_CALL_WORK = 2e6
# A pass for many folds does its multiply-adds in this part of the usual time.
_BATCHED_SHARE = 0.5

# scikit-learn's Newton steps, its work on each row and each entry of X in one of them, and how
# many of our steps its conjugate gradients take as long as.
_REFIT_STEPS = 10
_REFIT_ROW_WORK = 400
_REFIT_ENTRY_WORK = 30
_REFIT_CONJUGATE_STEPS = 6 * USUAL_STEPS

# Conjugate gradients take about this many steps on tall or sparse data, with their proofs.
_LEAST_STEPS = 30
# Copying X and measuring its rows take as long as so many steps of one fit.
_SET_UP_STEPS = 15
# The steps are a guess, so Hessians come first unless they are expected to take this much longer.
_STEPS_DOUBT = 1.2
# Several classes on dense X add about so many.
_CLASS_STEPS = 12
# As dense X nears a square, its classes come apart and its weakest directions fade. By measurement
# that adds up to so many steps, from this many rows for each column, if rows have this squared
# length. Shorter rows add fewer in proportion, and longer ones as many again for each decade.
_SQUARE_STEPS = 170
_SQUARE_ROWS_PER_COLUMN = 3
_LONG_ROW = 1000
# With several classes, rounding often stops the proof on rows beyond this squared length. The steps
# then count so many times, which puts Hessians first unless they cost much more.
_RAW_ROW = 1e5
_RAW_FACTOR = 4
# The rows' length is judged from this many.
_SAMPLE_ROWS = 20


def hessian_work(n_rows: int, n_coefs: int, n_predictors: int, n_fits: int = 1) -> float:
    """Return the work to form and factor the Hessians of `n_fits`, with `n_rows` between them."""
    each_row = n_coefs**2 / 2 + 20 * n_coefs + 4 * EXP_WORK * n_predictors
    return n_rows * each_row + n_fits * n_coefs**3


def gradient_work(n_rows: int, n_coefs: int, n_predictors: int) -> float:
    """Return the work of one pass over X for one fold's gradient."""
    return n_rows * (2 * n_coefs + EXP_WORK * n_predictors)


def run_pass_work(n_rows: int, n_coefs: int, n_predictors: int, n_folds: int) -> float:
    """Return the work of one pass of warm starts, for so many folds of a run."""
    each_fold = _BATCHED_SHARE * gradient_work(n_rows, n_coefs, n_predictors)
    whitening = n_folds * _WHITENING_WORK * n_coefs**2
    return _PASS_CALL_WORK + (n_folds + _RUN_LOADING_FOLDS) * each_fold + whitening


def too_many_coefs_for_maps(job: Job, n_vectors: int) -> Feature | None:
    """Return `Feature.MAPS` if the job has maps, but too many coefficients for their Hessians.

    Each fold is then solved on its own matrix. `n_vectors` is the number of coefficient vectors.
    """
    n_coefs = n_vectors * (min(job.n_columns, job.n_rows) + 1)
    max_coefs = min(MAX_FACTORED, _MAPPED_COEFS_PER_FOLD * (job.n_folds + 2))
    if n_coefs > max_coefs and Feature.MAPS in job.features:
        return Feature.MAPS
    return None


@dataclass(frozen=True)
class GlmCosts:
    """The estimates for one workload of a GLM."""

    workload: Workload
    n_predictors: int = 1
    """For each row: one, or the number of classes of a softmax."""
    n_parts: int = 1
    """The models that make up one candidate, such as the binary fits of one-vs-rest."""

    def routes(self) -> list[Route]:
        """Return the cascade, Newton's method per fold and conjugate gradients, in that order.

        Warm starts follow, where the folds train on windows of one matrix.
        """
        workload = self.workload
        has_penalty = all(model.penalised for model in workload.models)
        iterative_cost = self.step_of_all_fits().repeated(self._count_steps())
        iterative_cost += Cost(step_cost(workload, n_vectors=1).seconds * _SET_UP_STEPS)
        iterative = conjugate_route(workload, iterative_cost, has_penalty=has_penalty)
        if workload.n_source_columns is not None:
            return [*self._routes_behind_maps(workload.n_source_columns), iterative]

        direct, unsuited = self._routes_on_shared_rows()
        warm = self._warm_start_routes()
        if direct.obstacle or iterative.obstacle:
            return [direct, unsuited, iterative, *warm]
        is_cheap = self._count_coefs(workload.n_columns) <= _MAX_COEFS_FOR_LEVERAGE
        gives_leverage = workload.wants_leverage and self.n_predictors == 1 and is_cheap
        spares_a_copy = is_cheap and workload.n_entries > _MAX_COPIED_ENTRIES
        seconds = min(route.cost.seconds for route in [direct, *warm])
        is_about_as_quick = seconds <= _STEPS_DOUBT * iterative.cost.seconds
        if workload.wants_coefficients and self._is_wide:
            direct = as_last_resort(direct)  # the span of the rows hides the coefficients
        elif gives_leverage or spares_a_copy or is_about_as_quick:
            # Data on which Hessians overrun is too ill-conditioned for conjugate gradients too.
            iterative = as_last_resort(iterative)
        return [direct, unsuited, iterative, *warm]

    def step_of_all_fits(self) -> Cost:
        """Return the cost of one step of conjugate gradients on every fold, candidate and part."""
        n_vectors = len(self.workload.folds) * self.n_predictors
        return step_cost(self.workload, n_vectors, self.n_predictors).repeated(self._n_runs)

    def steps_repay_row_space(self) -> bool:
        """Return whether conjugate gradients gain by first rotating X into the span of its rows.

        The rotated matrix is square, and hides the coefficients.
        """
        workload = self.workload
        if not self._is_wide or skips_zeros(workload) or workload.is_sparse:
            return False
        saved_share = 1 - workload.n_rows / workload.n_columns
        saved = self.step_of_all_fits().repeated(_LEAST_STEPS * saved_share)
        rotating = Cost.of_work(self._rotation_work)
        return rotating.seconds < saved.seconds and not workload.wants_coefficients

    def refit_cost(self) -> Cost:
        """Return the cost of one converged fit by scikit-learn."""
        workload = self.workload
        n_coefs = self._n_vectors * workload.n_columns
        if n_coefs > MAX_FACTORED:  # the converged refit then uses conjugate gradients too
            each_part = step_cost(workload, self.n_predictors, self.n_predictors)
            each_part = each_part.repeated(_REFIT_CONJUGATE_STEPS)
        else:
            each_row = n_coefs * (n_coefs + _REFIT_ENTRY_WORK) + _REFIT_ROW_WORK * self.n_predictors
            each_step = workload.n_rows * each_row + n_coefs**3
            entries = 2 * workload.n_entries + n_coefs**2
            each_part = Cost.of_work(_REFIT_STEPS * each_step, entries=entries)
        return each_part.repeated(self.n_parts) + Cost.of_work(_CALL_WORK * (self.n_parts - 1))

    def _count_steps(self) -> float:
        """Estimate the steps that conjugate gradients take for one fit."""
        workload = self.workload
        n_rows = workload.n_rows
        n_columns = workload.n_columns
        if n_columns == 0 or skips_zeros(workload):
            return _LEAST_STEPS
        aspect = min(n_rows / n_columns, n_columns / n_rows)
        squareness = min(1.0, _SQUARE_ROWS_PER_COLUMN * aspect)
        variance = self._mean_variance()
        length = variance * min(n_rows, n_columns) / _LONG_ROW
        if length > 1:
            length = 1 + math.log10(length)
        n_steps = _LEAST_STEPS + _SQUARE_STEPS * squareness * length
        if self.n_predictors > 1:
            n_steps += _CLASS_STEPS
            if variance * n_columns > _RAW_ROW:
                n_steps *= _RAW_FACTOR
        return min(n_steps, MAX_STEPS)

    def _mean_variance(self) -> float:
        """Return that of the columns in X's first rows, or 1 if they are scaled or not at hand."""
        workload = self.workload
        X = workload.X
        if workload.has_scaler or workload.is_remote or X is None or not hasattr(X, "__array__"):
            return 1.0
        sample = np.asarray(X[:_SAMPLE_ROWS])
        if sample.dtype.kind not in "iuf":
            return 1.0
        with np.errstate(all="ignore"):
            variance = float(np.var(sample.astype(np.float64), axis=0).mean())
        return variance if math.isfinite(variance) else 1.0

    def _routes_on_shared_rows(self) -> tuple[Route, Route]:
        """Return the one route with Hessians that suits X, and then the other with its obstacle."""
        workload = self.workload
        n_rows = workload.n_rows
        n_folds = len(workload.folds)
        n_coefs = self._count_coefs(workload.n_columns)
        one_fit = self._newton_work(n_rows, n_coefs) + self._rotation_work
        obstacle = None
        if n_coefs > MAX_FACTORED:
            obstacle = (
                f"with {n_coefs:,} coefficients, the engine needs X in memory, scaled columns and "
                "a penalty that is not too weak"
            )

        if self._is_wide and workload.has_scaler:
            cost = self._cost_of_all_runs(n_folds * one_fit, n_coefs)
            no_cascade = "with more columns than rows, a scaler gives each fold its own span"
            newton = Route(RouteName.NEWTON_PER_FOLD, cost, obstacle)
            return newton, Route(RouteName.ENGINE, obstacle=no_cascade)
        if workload.folds.complementary:
            work = one_fit + self._descent_work(n_coefs)
            if workload.folds.test_sets.largest * self.n_predictors > MAX_LOW_RANK_ROWS:
                work += n_folds * _FRAME_PRODUCTS * n_coefs**3
        else:
            n_training_rows = len(workload.folds.train(n_folds // 2))
            work = n_folds * self._newton_work(n_training_rows, n_coefs) + self._rotation_work
        cascade = Route(RouteName.ENGINE, self._cost_of_all_runs(work, n_coefs), obstacle)
        no_newton = "where folds share one matrix, Newton's method is the cascade's last tier"
        return cascade, Route(RouteName.NEWTON_PER_FOLD, obstacle=no_newton)

    def _warm_start_routes(self) -> list[Route]:
        """Return the route of warm starts, or nothing unless the folds are windows of a tall X."""
        workload = self.workload
        windows = workload.folds.windows
        n_coefs = self._count_coefs(workload.n_columns)
        if windows is None or workload.is_remote or self._is_wide or n_coefs > MAX_FACTORED:
            return []
        n_folds = len(workload.folds)
        n_runs = count_runs(windows, n_coefs)
        n_run_folds = math.ceil(n_folds / n_runs)
        n_rows = math.ceil(windows.sizes.mean())
        n_passes = _WARM_PASSES + math.sqrt(_WARM_ROWS_PER_COEF * n_coefs / n_rows)

        set_up = hessian_work(_RUN_HESSIANS * n_rows, n_coefs, self.n_predictors, n_run_folds)
        each_pass = run_pass_work(n_rows, n_coefs, self.n_predictors, n_run_folds)
        each_run = _RUN_CALL_WORK + set_up + n_passes * each_pass
        work = self._newton_work(n_rows, n_coefs) + n_runs * each_run
        matrices = Cost.of_work(0, entries=MATRICES_PER_FOLD * n_run_folds * n_coefs**2)
        return [Route(RouteName.WARM_STARTS, self._cost_of_all_runs(work, n_coefs) + matrices)]

    def _routes_behind_maps(self, n_source_columns: int) -> list[Route]:
        """Return the cascade on the shared matrix and Newton's method, the quicker one first."""
        workload = self.workload
        n_rows = workload.n_rows
        n_folds = len(workload.folds)
        n_coefs = self._count_coefs(workload.n_columns)
        newton_work = n_folds * _HESSIANS * hessian_work(n_rows, n_coefs, self.n_predictors)
        newton = Route(RouteName.NEWTON_PER_FOLD, self._cost_of_all_runs(newton_work, n_coefs))
        if not workload.folds.complementary:
            obstacle = "behind fitted steps, the cascade needs each fold to train on all other rows"
            return [newton, Route(RouteName.ENGINE, obstacle=obstacle)]

        n_source_coefs = self._n_vectors * (n_source_columns + 1)
        work = _HESSIANS * hessian_work(n_rows, n_source_coefs, self.n_predictors)
        work += self._descent_work(n_source_coefs)
        work += n_folds * _FRAME_PRODUCTS * n_source_coefs**2 * n_coefs
        cascade = Route(RouteName.ENGINE, self._cost_of_all_runs(work, n_source_coefs))

        # The estimates are too rough to order the two. What decides is the work for each fold and
        # column: products with the shared Hessian, against Hessians of the fold's own. And with
        # nearly as many columns as rows, the cascade leaves most folds to Newton's method anyway.
        width = n_coefs // self._n_vectors
        frames_are_cheaper = _FRAME_PRODUCTS * n_source_columns**2 < _HESSIANS * n_rows * width
        is_tall = _HESSIANS * width < _FRAME_PRODUCTS * n_rows
        # Neither gains by starting again as the other: the cascade stops its own passes, and gives
        # the folds that it has not proved to Newton's method.
        if frames_are_cheaper and is_tall:
            return [cascade, as_last_resort(newton)]
        return [newton, as_last_resort(cascade)]

    def _newton_work(self, n_rows: int, n_coefs: int) -> float:
        """Return the work of one fit on the shared matrix."""
        n_hessians = _HESSIANS
        if self.n_predictors == 1 and n_rows >= _WELL_DETERMINED_ROWS_PER_COEF * n_coefs:
            n_hessians = _WELL_DETERMINED_HESSIANS
        return n_hessians * hessian_work(n_rows, n_coefs, self.n_predictors)

    def _descent_work(self, n_coefs: int) -> float:
        """Return the work of the cascade's steps from the fit on all rows, for all folds."""
        n_rows = self.workload.n_rows
        folds = self.workload.folds
        each_pass = gradient_work(n_rows, n_coefs, self.n_predictors)
        each_pass += _WHITENING_WORK * self._n_vectors * n_coefs**2
        passes = len(folds) * _PASSES * each_pass
        if folds.test_sets.largest > MAX_LOW_RANK_ROWS or n_coefs > MAX_TENSOR_COEFS:
            return passes
        # The third-order model proves a small fold with no pass, the more often the taller X is.
        unproved_share = min(1.0, (_TALL_ROWS_PER_COEF * n_coefs / n_rows) ** 3)
        model = (n_rows + len(folds)) * (n_coefs**3 / 8 + 8 * n_coefs**2)
        return min(passes, model + unproved_share * passes)

    def _cost_of_all_runs(self, work: float, n_coefs: int) -> Cost:
        """Return the cost of doing this work for each candidate and part, with Hessians in hand."""
        cost = Cost.of_work(work * self._n_runs, entries=_MATRICES * n_coefs**2)
        return cost + self._cost_of_calls()

    def _cost_of_calls(self) -> Cost:
        return Cost.of_work(_CALL_WORK * (self._n_runs - 1))

    def _count_coefs(self, n_columns: int) -> int:
        """Return the size of the Hessian. Columns beyond the number of rows add nothing to it."""
        return self._n_vectors * (min(n_columns, self.workload.n_rows) + 1)

    @property
    def _rotation_work(self) -> int:
        """The work of rotating a wide X into the span of its rows. A tall X needs none."""
        if not self._is_wide:
            return 0
        return self.workload.n_rows**2 * self.workload.n_columns

    @property
    def _n_runs(self) -> int:
        return len(self.workload.models) * self.n_parts

    @property
    def _n_vectors(self) -> int:
        return max(1, self.n_predictors - 1)

    @property
    def _is_wide(self) -> bool:
        return self.workload.n_columns > self.workload.n_rows
