"""The leading eigenpairs of a diagonal matrix less a rank-one term."""

import numpy as np

from fastcv.arrays import EPS, Array
from fastcv.kernels.compiler import Matrix, Vector, kernel, subroutine

# Convergence is quadratic, so a relative step this small leaves only rounding error.
_LAST_STEP = 1e-9
# Three or four steps are usual. This many leaves room for bisection.
_MOST_STEPS = 80
# Stands in for a zero in z. It is far under rounding error, and its fourth power is not zero.
_LEAST_ENTRY = 1e-40


@subroutine
def _sums(poles: Array, q: Array, shift: float) -> tuple[float, float, float]:
    """Σ q / (pole − μ) at μ = shift, its derivative, and the sum of the terms' sizes."""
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
    """Stored, so that fast-math can't reorder (pole − origin) − shift."""
    for k in range(len(poles)):
        out[k] = poles[k] - poles[origin]


@subroutine
def _root(poles: Array, q: Array, j: int, offsets: Array) -> tuple[int, float, float]:
    """The root of 1 − Σ q / (pole − μ) under pole j: its nearer pole, shift and relative error.

    Each step keeps the nearer pole's term, and fits the rest with a constant and the other pole.
    """
    origin = j
    near = q[j]
    far = q[j + 1]
    span = poles[j + 1] - poles[j]
    q[j] = q[j + 1] = 0.0
    _centre_on(poles, origin, offsets)
    shift = span / 2
    value, slope, size = _sums(offsets, q, shift)
    if 1.0 - value + (near - far) / shift < 0.0:
        origin, near, far, span, shift = j + 1, far, near, -span, -shift
        _centre_on(poles, origin, offsets)
    low = min(0.0, span)
    high = max(0.0, span)
    error = np.inf
    for _ in range(_MOST_STEPS):
        rest = span - shift
        residual = 1.0 - value - far / rest + near / shift
        noise = EPS * (1.0 + size + abs(far / rest) + abs(near / shift))
        doubt = noise / abs(shift * (slope + far / rest**2) + near / shift)
        if abs(residual) <= noise:
            error = doubt
            break
        low, high = (shift, high) if residual > 0.0 else (low, shift)
        constant = 1.0 - value + slope * rest
        linear = near + far + slope * rest**2 - constant * span
        radical = np.sqrt(abs(linear**2 + 4 * constant * near * span))
        if linear > 0.0:
            guess = 2 * near * span / (linear + radical)
        else:
            guess = (radical - linear) / (2 * constant)
        if abs(guess - shift) <= _LAST_STEP * abs(shift):
            shift = guess
            error = doubt
            break
        shift = guess if low < guess < high else (low + high) / 2
        value, slope, size = _sums(offsets, q, shift)
    q[origin] = near
    q[2 * j + 1 - origin] = far
    return origin, shift, error


@kernel
def downdated_eigenpairs(diagonal: Vector, rows: Matrix, count: int) -> tuple[Array, Array, Array]:
    """Of diag(d) − zzᵀ for each row z: `count` + 1 values, `count` vectors, and their errors.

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
        poles[k] = max(diagonal[k], _LEAST_ENTRY)
        if k > 0:
            poles[k] = min(poles[k], poles[k - 1] * (1 - 2 * EPS))
    q[r] = _LEAST_ENTRY**2  # a pole at 0 closes the last interval
    for i in range(n):
        for k in range(r):
            z[k] = rows[i, k] if abs(rows[i, k]) > _LEAST_ENTRY else _LEAST_ENTRY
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
