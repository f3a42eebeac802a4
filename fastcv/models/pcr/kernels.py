"""Finds the leading eigenpairs of a diagonal matrix less a rank-one term, diag(d) − zzᵀ.

With q = z², the eigenvalues μ solve the secular equation 1 − Σ q_k / (d_k − μ) = 0, whose poles are
the d_k. The eigenvector of μ is along z / (d − μ).
"""

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import Matrix, Vector, kernel, subroutine

# Convergence is quadratic, so a relative step this small leaves only rounding error.
_LAST_STEP = 1e-9
# Three or four steps are usual. This many leaves room for bisection.
_MAX_STEPS = 80
# Stands in for a zero in z. It is far under rounding error, and its fourth power is not zero.
_MIN_ENTRY = 1e-40


@subroutine
def _secular_terms(poles: Array, q: Array, shift: float) -> tuple[float, float, float]:
    """Return Σ q / (pole − μ) at μ = shift, its derivative, and Σ |q / (pole − μ)|."""
    value = slope = size = 0.0
    for k in range(len(q)):
        inverse = 1.0 / (poles[k] - shift)
        term = q[k] * inverse
        value += term
        slope += term * inverse
        size += abs(term)
    return value, slope, size


@subroutine
def _centre_on(poles: Array, origin: int, out: Array) -> None:
    """Write each pole less the one at `origin` into `out`.

    They are stored so that fast-math can't reorder (pole − origin) − shift.
    """
    for k in range(len(poles)):
        out[k] = poles[k] - poles[origin]


@subroutine
def _root(poles: Array, q: Array, j: int, offsets: Array) -> tuple[int, float, float]:
    """Find the root μ of 1 − Σ q / (pole − μ) that lies between poles j and j + 1.

    Return the number of its nearer pole, its shift from that pole, and the shift's relative error,
    which is infinite if it has not converged. `offsets` is left with each pole less the nearer one.

    Each iteration keeps the nearer pole's term, fits the rest with a constant and the other pole,
    and solves that quadratic. It bisects instead where that would leave the bracket.
    """
    origin = j
    near_q = q[j]
    far_q = q[j + 1]
    span = poles[j + 1] - poles[j]
    q[j] = q[j + 1] = 0.0
    _centre_on(poles, origin, offsets)
    shift = span / 2
    value, slope, size = _secular_terms(offsets, q, shift)
    if 1.0 - value + (near_q - far_q) / shift < 0.0:
        origin, near_q, far_q, span, shift = j + 1, far_q, near_q, -span, -shift
        _centre_on(poles, origin, offsets)
    low = min(0.0, span)
    high = max(0.0, span)
    error = np.inf
    for _ in range(_MAX_STEPS):
        to_far_pole = span - shift
        residual = 1.0 - value - far_q / to_far_pole + near_q / shift
        noise = EPS * (1.0 + size + abs(far_q / to_far_pole) + abs(near_q / shift))
        shift_error = noise / abs(shift * (slope + far_q / to_far_pole**2) + near_q / shift)
        if abs(residual) <= noise:
            error = shift_error
            break
        low, high = (shift, high) if residual > 0.0 else (low, shift)
        constant = 1.0 - value + slope * to_far_pole
        linear = near_q + far_q + slope * to_far_pole**2 - constant * span
        radical = np.sqrt(abs(linear**2 + 4 * constant * near_q * span))
        if linear > 0.0:
            guess = 2 * near_q * span / (linear + radical)
        else:
            guess = (radical - linear) / (2 * constant)
        if abs(guess - shift) <= _LAST_STEP * abs(shift):
            shift = guess
            error = shift_error
            break
        shift = guess if low < guess < high else (low + high) / 2
        value, slope, size = _secular_terms(offsets, q, shift)
    q[origin] = near_q
    q[2 * j + 1 - origin] = far_q
    return origin, shift, error


@kernel
def downdated_eigenpairs(diagonal: Vector, rows: Matrix, count: int) -> tuple[Array, Array, Array]:
    """Return the leading eigenpairs of diag(d) − zzᵀ for each z of `rows`, (n, r).

    The results are the eigenvalues (n, count + 1), the eigenvectors (n, count, r) and their
    relative errors (n, count). An eigenvalue that has not converged is NaN.

    d falls from 1, and the result must be positive semidefinite. Ties in d are parted by a
    rounding error and zeros in z are raised to next to nothing, which does the work of deflation.
    """
    n, r = rows.shape
    values = np.zeros((n, count + 1))
    errors = np.zeros((n, count))
    vectors = np.empty((n, count, r))
    poles = np.zeros(r + 1)
    z = np.empty(r)
    q = np.empty(r + 1)
    offsets = np.empty(r + 1)
    for k in range(r):
        poles[k] = max(diagonal[k], _MIN_ENTRY)
        if k > 0:
            poles[k] = min(poles[k], poles[k - 1] * (1 - 2 * EPS))
    q[r] = _MIN_ENTRY**2  # a pole at 0 closes the last interval
    for i in range(n):
        for k in range(r):
            z[k] = rows[i, k] if abs(rows[i, k]) > _MIN_ENTRY else _MIN_ENTRY
            q[k] = z[k] * z[k]
        for j in range(min(count + 1, r)):
            origin, shift, error = _root(poles, q, j, offsets)
            values[i, j] = poles[origin] + shift if error < np.inf else np.nan
            if j < count:
                vector = vectors[i, j]
                square = 0.0
                for k in range(r):
                    vector[k] = z[k] / (offsets[k] - shift)
                    square += vector[k] * vector[k]
                scale = 1.0 / np.sqrt(square)
                errors[i, j] = error
                for k in range(r):
                    vector[k] *= scale
    return values, vectors, errors
