"""Tier 1, for leave-one-out: steps from the base that have a closed form for each row."""

from __future__ import annotations

from collections.abc import Callable

from fastcv.arrays import Array, FloatArray, IntArray, as_run, row_norms
from fastcv.blocks.rows import cut
from fastcv.models.glm.kernels import leave_one_out
from fastcv.models.glm.solution import SAFETY, Solution

# Folds per batch, so that the temporaries stay in cache.
_BATCH = 2**15


def has_closed_forms(solution: Solution) -> bool:
    """Whether each fold differs from the base by one row of rank one, and by its penalty."""
    problem = solution.base.problem
    same_rows = problem.factors is None and solution.mapped is None
    return solution.folds.tests.single_rows and problem.penalty.n_vectors == 1 and same_rows


def newton_step(solution: Solution, pending: IntArray) -> None:
    """Step by d = r u / (1 − h), and keep the rows where what is left is provably small."""
    if has_closed_forms(solution) and solution.coefs is None:
        _ = solution.base.scaler_changes  # its pass needs the threads
        solution.in_batches(
            lambda batch: take_steps(solution, leave_one_out.newton_steps, batch), pending, _BATCH
        )


def take_steps(
    solution: Solution,
    steps: Callable[..., tuple[Array, Array]],
    batch: IntArray,
    *more: FloatArray,
    coefs: FloatArray | None = None,
) -> None:
    """Run a kernel of `leave_one_out` on these folds. `more` have one value for each."""
    base = solution.base
    folds = solution.folds
    rows = as_run(batch) if folds.is_leave_one_out else folds.tests.rows[batch]
    terms = cut([base.predictors, base.residuals, base.curvatures, base.reach], rows)
    pull, stiffening = (change[rows] for change in base.scaler_changes)
    if (ratios := base.problem.penalty.ratios) is not None:
        # A fold's Λ is ρ v times the base's, where |ρ v − 1| ≤ ρ |v − 1| + |ρ − 1|.
        ratio = ratios[batch]
        change = abs(ratios[batch] - 1)
        pull = ratio * pull + change * row_norms(base.penalty * base.coef @ base.whitener)
        stiffening = ratio * stiffening + change * (base.penalty @ base.variances)
    terms += [pull + base.decrement, stiffening + base.noise, *more]
    widest = 0.0 if coefs is None else max(reach for reach, _ in solution.extremes)
    shares = SAFETY * solution.rtol, SAFETY * solution.only_labels, widest
    solution.offer(batch, *steps(*terms, base.decay_rate, *shares), coefs)
