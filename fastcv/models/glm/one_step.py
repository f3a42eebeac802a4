"""Tier 1, for leave-one-out: takes steps that have a closed form for each row.

They start from the *base*, the fit on all rows. *Whitened* coordinates are those in which its
Hessian is the identity. For a whitened row u with residual r and leverage h, Newton's step is d = r
u / (1 − h). A fold that is not proved within tolerance is left to the next tier.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from fastcv.arrays import Array, FloatArray, IntArray, row_norms, slice_if_consecutive
from fastcv.blocks.rows import cut
from fastcv.models.glm.bounds import SAFETY
from fastcv.models.glm.kernels import leave_one_out
from fastcv.models.glm.solution import CascadeSolution

# Folds per batch, so that the temporaries stay in cache.
_BATCH_FOLDS = 2**15


def has_closed_forms(solution: CascadeSolution) -> bool:
    """Return whether each fold differs from the base only by its penalty and a change of rank 1.

    That needs one held-out row, one linear predictor, no class weights that vary with the fold, and
    no fitted pipeline steps but a scaler.
    """
    problem = solution.base.problem
    other_rows_are_unchanged = problem.factors is None and solution.mapped is None
    has_rank_one = solution.folds.test_sets.single_rows and problem.penalty.n_vectors == 1
    return has_rank_one and other_rows_are_unchanged


def newton_step(solution: CascadeSolution, pending: IntArray) -> None:
    """Take Newton's step for each pending fold, and accept those where the rest is provably small.

    This does nothing unless `has_closed_forms`. Only the step's effect on the held-out row is
    worked out, so this tier is skipped where coefficients are wanted.
    """
    if not has_closed_forms(solution) or solution.coefs is not None:
        return
    _ = solution.base.scaler_changes  # worked out now, because its pass needs the threads

    def solve_batch(batch: IntArray) -> None:
        take_steps(solution, leave_one_out.newton_steps, batch)

    solution.in_batches(solve_batch, pending, _BATCH_FOLDS)


def take_steps(
    solution: CascadeSolution,
    kernel: Callable[..., tuple[Array, Array]],
    batch: IntArray,
    extra_terms: Sequence[FloatArray] = (),
    coefs: FloatArray | None = None,
) -> None:
    """Run a kernel of `leave_one_out` on a batch of folds, and accept those that it proves.

    `extra_terms` are the kernel's further arguments, each with one value for each fold. `coefs`
    are the folds' coefficients after the same steps, if they are wanted.
    """
    base = solution.base
    folds = solution.folds
    rows = slice_if_consecutive(batch) if folds.is_leave_one_out else folds.test_sets.rows[batch]
    predictors, residuals, curvatures, norms = cut(
        [base.predictors, base.residuals, base.curvatures, base.norms], rows
    )
    gradient_change, hessian_change = _penalty_changes(solution, batch, rows)
    norm_of_any_row = 0.0  # the tolerance is asked only of the held-out row
    if coefs is not None:
        norm_of_any_row = max(extreme.norm for extreme in solution.row_extremes)
    label_tolerance = SAFETY if solution.only_labels else 0.0
    held_out, is_proved = kernel(
        predictors,
        residuals,
        curvatures,
        norms,
        gradient_change + base.decrement,
        hessian_change + base.rounding_error,
        *extra_terms,
        base.decay_rate,
        SAFETY * solution.rtol,
        label_tolerance,
        norm_of_any_row,
    )
    solution.accept_proved(batch, held_out, is_proved, coefs)


def _penalty_changes(
    solution: CascadeSolution, batch: IntArray, rows: IntArray | slice
) -> tuple[FloatArray, FloatArray]:
    """Bound how each fold's own penalty changes the whitened gradient and Hessian at the base.

    `rows` are the folds' held-out rows. Both results are (folds,). A fold's penalty differs through
    its scaler, and through its own strength.
    """
    base = solution.base
    scaler_on_gradient, scaler_on_hessian = base.scaler_changes
    gradient_change = scaler_on_gradient[rows]
    hessian_change = scaler_on_hessian[rows]
    if base.problem.penalty.ratios is None:
        return gradient_change, hessian_change
    # With its ratio ρ and its scaler's factor v, a fold's penalty is ρv times the base's, and
    # |ρv − 1| ≤ ρ |v − 1| + |ρ − 1|.
    ratios = base.problem.penalty.ratios[batch]
    penalty_gradient = row_norms(base.penalty * base.coef @ base.whitener)
    penalty_hessian = base.penalty @ base.inverse_diagonal
    return (
        ratios * gradient_change + abs(ratios - 1) * penalty_gradient,
        ratios * hessian_change + abs(ratios - 1) * penalty_hessian,
    )
