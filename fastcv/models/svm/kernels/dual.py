"""The dual of a support-vector machine.

    minimise ½ xᵀKx − tᵀx + ε Σ |x_i|,  with Σ x_i = 0 and |x_i| ≤ bound_i

A classifier's target t is ±1, its ε is 0, and x_i has the sign of t_i. bound_i is C times the row's
weight, which is 0 if it is held out.

A variable's slope is (t − Kx)_i. Raising x_i gains that, less the change in ε |x_i|, and lowering
it loses that. x is optimal when no gain exceeds any loss. A free variable is neither at a bound nor
at the kink of ε |x_i|, which is zero.
"""

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, allocating, kernel, subroutine
from fastcv.kernels.quadratic import N_WORK_VECTORS, add, is_free, polish
from fastcv.kernels.stopping import is_set
from fastcv.kernels.vector_math import from_ordered_bits, ordered_bits

# It stands for infinity, but is safe in sums and differences.
_HUGE = 1e300
# The last bits of a sort key, which hold a row's number.
_INDEX_BITS = 2**24 - 1
# The most free variables that are solved for together.
_MAX_FREE = 2000
# Up to this many, a warm start is polished at once.
_FEW_FREE = 150
# Within this part of its range from a bound or from zero, a variable is there but for rounding.
_SNAP = 1e-13
# The rounding of the slopes may be up to this many times the tolerance.
_MAX_NOISE = 1e6
# Training rows whose values span under this many times the accepted gap show a constant fit.
_FLAT = 10.0


@kernel
def solve_duals(
    K: Matrix,
    target: Vector,
    epsilon: float,
    is_classifier: bool,
    bounds: Matrix,
    relative_start: Vector,
    cached_x_and_Kx: Matrix,
    tolerance: float,
    stop: Indices,
) -> tuple[Array, Array, Array, Array]:
    """Solve the dual on one kernel matrix, for each fold's `bounds`, (folds, rows).

    A fold starts from x = `relative_start` × bounds. `cached_x_and_Kx`, (2, rows), is any x and its
    Kx. The solve ends early once `stop[0]` is set.

    Return x and the decision values, both (folds, rows), the range of optimal intercepts,
    (folds, 2), and whether each fit is flat, in which case all rows have one value. The values
    have the middle of the range, which is NaN unless the optimality conditions hold.
    """
    return solve_each(
        K, target, epsilon, is_classifier, bounds, relative_start, cached_x_and_Kx, tolerance, stop
    )


@allocating
def solve_each(
    K: Array,
    target: Array,
    epsilon: float,
    is_classifier: bool,
    bounds: Array,
    relative_start: Array,
    cached_x_and_Kx: Array,
    tolerance: float,
    stop: Array,
) -> tuple[Array, Array, Array, Array]:
    """Return each fold's x, decision values, range of intercepts, and whether its fit is constant.

    This is the body of `solve_duals`, which gives the shapes, for other compiled code to call.

    Each fold alternates steps on the best pair of variables with an exact solve for all free
    ones, until the best gain exceeds the least loss by no more than the tolerance or rounding.
    """
    n_folds, n_rows = bounds.shape
    duals = np.empty((n_folds, n_rows))
    values = np.empty((n_folds, n_rows))
    ranges = np.empty((n_folds, 2))
    limits = (np.empty(n_rows), np.empty(n_rows), np.empty(n_rows))
    diagonal = np.empty(n_rows)
    l1, low, high = limits
    slope = np.empty(n_rows)
    offsets = np.empty((2, n_rows))
    work = np.empty((N_WORK_VECTORS, n_rows))
    free = np.empty(n_rows, np.int64)
    R = np.empty((min(n_rows, _MAX_FREE), min(n_rows, _MAX_FREE)))
    is_flat = np.zeros(n_folds, np.bool_)
    for fold in range(n_folds):
        if is_set(stop):
            break
        x = duals[fold]
        bound = bounds[fold]
        mean_diagonal = 1e-150
        for i in range(n_rows):
            l1[i] = epsilon
            diagonal[i] = K[i, i]
            x[i] = relative_start[i] * bound[i]
            slope[i] = target[i] - cached_x_and_Kx[1, i]
            low[i] = 0.0 if is_classifier and target[i] > 0.0 else -bound[i]
            high[i] = 0.0 if is_classifier and target[i] < 0.0 else bound[i]
            mean_diagonal += diagonal[i] / n_rows if bound[i] > 0.0 else 0.0
        _zero_the_sum(x, bound)
        _add_product_change(K, slope, cached_x_and_Kx[0], x)
        ranges[fold, 0] = ranges[fold, 1] = np.nan
        steps = 0
        refreshed_at = 0
        allowed_gap = tolerance
        # A fold that is still not optimal after so many steps keeps a range of NaN.
        while steps < 300 * n_rows + 20_000 and not is_set(stop):
            n_free, term_size = _set_all_offsets(x, limits, diagonal, target, offsets)
            # Take as many pair steps as cost about one exact solve, but only one from a warm start.
            n_pair_steps = 3 + n_free // 6 + n_free**3 // (25 * n_rows)
            n_pair_steps = n_pair_steps if steps or n_free == 0 or n_free > _FEW_FREE else 1
            allowed_gap = max(tolerance, 8.0 * EPS * term_size)
            best_gain, min_loss = _pair_steps(
                K, slope, x, limits, diagonal, offsets, allowed_gap, n_pair_steps, stop
            )
            steps += n_pair_steps
            if best_gain - min_loss > allowed_gap:
                polish(K, slope, x, limits, mean_diagonal, free, R, work, stop)
            elif steps - n_pair_steps > refreshed_at + 1000:
                # Sum the slopes afresh, to shed the rounding errors of many steps.
                for i in range(n_rows):
                    slope[i] = target[i]
                    work[0, i] = 0.0
                _add_product_change(K, slope, work[0], x)
                refreshed_at = steps
            else:
                if allowed_gap < _MAX_NOISE * tolerance and min_loss - best_gain < _HUGE / 2:
                    ranges[fold, 0] = best_gain
                    ranges[fold, 1] = min_loss
                break
        # Kx is summed afresh: the rounding of t − slope would follow each row's own target.
        value = values[fold]
        for i in range(n_rows):
            value[i] = cached_x_and_Kx[1, i]
        _add_product_change(K, value, x, cached_x_and_Kx[0])
        is_flat[fold] = _level_if_flat(value, bound, _FLAT * allowed_gap)
        for i in range(n_rows):
            value[i] += (ranges[fold, 0] + ranges[fold, 1]) / 2.0
    return duals, values, ranges, is_flat


@subroutine
def _level_if_flat(values: Array, bound: Array, noise: float) -> bool:
    """Give all rows one value if the training rows span at most `noise`. Return whether so.

    As Σ x_i = 0, a fit that is constant on its training rows has xᵀKx = 0, and is so everywhere.
    Otherwise a ranking metric would order the rows by their rounding errors.
    """
    lowest = _HUGE
    highest = -_HUGE
    for i in range(len(values)):
        if bound[i] > 0.0:
            lowest = min(lowest, values[i])
            highest = max(highest, values[i])
            if highest - lowest > noise:
                return False
    for i in range(len(values)):
        values[i] = (lowest + highest) / 2.0
    return True


@subroutine
def _add_product_change(K: Array, total: Array, before: Array, after: Array) -> None:
    """Add K (before − after) to `total`: the change in the slopes when x moves that way."""
    for i in range(len(after)):
        if after[i] != before[i]:
            add(total, before[i] - after[i], K[i])


@subroutine
def _zero_the_sum(x: Array, bound: Array) -> None:
    """Bring Σ x to zero in place, which makes a warm start feasible once its bounds have changed.

    Variables inside their bounds take up the excess first, and then those at a bound. Each keeps
    its sign or becomes zero, and a zero never moves.
    """
    excess = x.sum()
    for moves_bounded in (False, True):
        for i in range(len(x)):
            if x[i] != 0.0 and excess != 0.0 and (moves_bounded or abs(x[i]) < bound[i]):
                wanted = x[i] - excess
                low = 0.0 if x[i] > 0.0 else -bound[i]
                high = bound[i] * (x[i] > 0.0)  # 0 for a negative x
                value = min(max(wanted, low), high)
                excess = 0.0 if value == wanted else excess + value - x[i]
                x[i] = value


@subroutine
def _set_offsets(i: int, x: Array, limits: tuple[Array, Array, Array], offsets: Array) -> None:
    """Set what is added to slope i for the gain of raising x_i, and for the loss of lowering it.

    `limits` has ε and the bounds of each variable. An offset is ±ε, from the term ε |x_i|, or is
    huge if a bound forbids the move. `offsets` is (2, rows): for gains, and then for losses.
    """
    l1, low, high = limits
    snap = _SNAP * (high[i] - low[i])
    if x[i] >= high[i] - snap:
        offsets[0, i] = -_HUGE
    else:
        offsets[0, i] = -l1[i] if x[i] >= -snap else l1[i]
    if x[i] <= low[i] + snap:
        offsets[1, i] = _HUGE
    else:
        offsets[1, i] = -l1[i] if x[i] > snap else l1[i]


@subroutine
def _set_all_offsets(
    x: Array, limits: tuple[Array, Array, Array], diagonal: Array, target: Array, offsets: Array
) -> tuple[int, float]:
    """Set every variable's offsets. Return how many are free, and the size of a slope's terms.

    The size bounds Σ_j |K_ij x_j| + |t_i|, as |K_ij| ≤ √(K_ii K_jj), and so sets the rounding. An
    offset turns a slope into a gain or a loss: see `_set_offsets`.
    """
    n_free = 0
    total = 0.0
    largest_diagonal = 0.0
    largest_target = 0.0
    for i in range(len(x)):
        _set_offsets(i, x, limits, offsets)
        if x[i] != 0.0:
            n_free += is_free(x[i], limits[0][i], limits[1][i], limits[2][i])
            total += abs(x[i]) * np.sqrt(diagonal[i])
            largest_diagonal = max(largest_diagonal, diagonal[i])
            largest_target = max(largest_target, abs(target[i]))
    return n_free, total * np.sqrt(largest_diagonal) + largest_target


@subroutine
def _pair_steps(
    K: Array,
    slope: Array,
    x: Array,
    limits: tuple[Array, Array, Array],
    diagonal: Array,
    offsets: Array,
    allowed_gap: float,
    n_steps: int,
    stop: Array,
) -> tuple[float, float]:
    """Take up to `n_steps` steps of sequential minimal optimisation, changing x and `slope`.

    A step raises the variable i that gains most, and lowers by as much the partner j with which the
    objective falls most. It stops at the minimum along that line, or at a bound or zero. Return the
    best gain and the least loss. At the optimum, the intercept lies between them.
    """
    (_, low, high) = limits
    gains = offsets[0]
    losses = offsets[1]
    n = len(x)
    while True:
        # Ranks are integers in the order of the floats, whose maximum vectorises.
        gain_rank = ordered_bits(-_HUGE)
        loss_rank = ordered_bits(_HUGE)
        for k in range(n):
            gain_rank = max(gain_rank, ordered_bits(slope[k] + gains[k]))
            loss_rank = min(loss_rank, ordered_bits(slope[k] + losses[k]))
        best_gain = from_ordered_bits(gain_rank)
        min_loss = from_ordered_bits(loss_rank)
        if not best_gain - min_loss > allowed_gap or n_steps == 0 or is_set(stop):
            return best_gain, min_loss
        n_steps = n_steps - 1
        i = 0
        for k in range(n):
            i = max(i, k if ordered_bits(slope[k] + gains[k]) == gain_rank else 0)
        best_key = 0
        K_i = K[i]
        K_ii = diagonal[i]
        floor = 1e-14 * diagonal[i] + 1e-150  # the least curvature that is divided by
        # A key is the decrease with the partner's number in its last bits: one maximum finds both.
        for k in range(n):
            gap = best_gain - slope[k] - losses[k]
            second = K_ii + diagonal[k] - 2.0 * K_i[k]  # derivative along the step
            divisor = second if second > floor else floor
            decrease = gap * gap / divisor if gap > 0.0 else 0.0
            best_key = max(best_key, (ordered_bits(decrease) & ~_INDEX_BITS) | k)
        j = best_key & _INDEX_BITS
        gap = best_gain - slope[j] - losses[j]
        curvature = max(K_ii + diagonal[j] - 2.0 * K_i[j], floor)
        upper_stop = 0.0 if gains[i] > 0.0 else high[i]
        lower_stop = 0.0 if losses[j] < 0.0 else low[j]
        step = min(gap / curvature, upper_stop - x[i], x[j] - lower_stop)
        x[i] = upper_stop if step == upper_stop - x[i] else x[i] + step
        x[j] = lower_stop if step == x[j] - lower_stop else x[j] - step
        K_j = K[j]
        for k in range(n):
            slope[k] -= step * (K_i[k] - K_j[k])
        _set_offsets(i, x, limits, offsets)
        _set_offsets(j, x, limits, offsets)
