"""Solves folds of data with about as many columns as rows, or more, in the dual.

K is the kernel matrix of the rows √w z, with the intercept projected out, and G = (K + αI)⁻¹. The
held-out residuals of fold f are G_ff⁻¹(Gy)_f, so one eigendecomposition of K solves all folds and
alphas. A fold that it does not suit is decomposed on its own. A fold that has a NaN is refitted by
scikit-learn.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.memory import require_memory
from fastcv.fold_stats.dual import held_out_residuals
from fastcv.models.contract import Batch, Status
from fastcv.models.links import IDENTITY
from fastcv.models.ridge.basis import CUTOFF_ABOVE, CUTOFF_BELOW
from fastcv.models.ridge.problem import RidgeProblem

# Up to this condition number the kernel's own eigenvalues lose under 5 digits, and spare an SVD.
_MAX_KERNEL_CONDITION = 1e5
# Beyond this one a ridge fit is mostly rounding error, and is left to scikit-learn.
_MAX_CONDITION = 1e13
# A singular value under this part of the largest is rounding error, whatever the cutoff is.
_MIN_CUTOFF = 1e-13
# The kernel's own eigenvalues keep a digit or two down to this part of the largest.
_MIN_RESOLVED = 1e-13
# Sharing a decomposition needs weights within this factor, as it divides by their roots.
_MAX_WEIGHT_RATIO = 1e8
# A row that is predicted this many times further out than any target dominates the shared
# decomposition, whose error grows with the square of that factor. Its fold is solved alone.
_MAX_SHARED_EXTRAPOLATION = 30
# A prediction this many times beyond every target needs more digits than a fold of its own keeps.
_MAX_EXTRAPOLATION = 1e5
# Four copies of X in float64 are held at once.
_BYTES_PER_ENTRY = 32.0
# Folds that are solved alone are reported at least this often, so that progress shows.
_MAX_BATCH_FOLDS = 256
# If least squares fails on so many first folds, the rest are taken to be alike and are refitted.
_TRIAL_FOLDS = 2


class KernelSpectrum(NamedTuple):
    """An eigendecomposition of K. With an intercept, it has one direction fewer than rows."""

    eigenvectors: FloatArray
    """(rows, directions)."""
    eigenvalues: FloatArray
    """(directions,)."""
    held_out_kernel: FloatArray
    """(held-out rows, directions): their kernel with the rows, times the eigenvectors."""


def solve(problem: RidgeProblem, alphas: FloatArray) -> Iterator[Batch]:
    """Yield the batches of all folds. The alphas increase, and values lack y's centre.

    Folds share the decomposition if each trains on all other rows, there is no scaler, the weights
    are alike and K is well enough conditioned.
    """
    rows = problem.rows
    folds = problem.folds
    weight = problem.weight
    n_bytes = _BYTES_PER_ENTRY * rows.n_rows * rows.n_columns
    require_memory(n_bytes, "the copies of X for a wide ridge fit")
    X = rows.take(slice(None))
    can_share = (
        folds.complementary
        and problem.scales is None
        and weight.min() * _MAX_WEIGHT_RATIO > weight.max()
    )
    pending = indices(len(folds))
    leverage = None
    if can_share or problem.wants_leverage:
        eigenvectors, inverse_eigenvalues, leverage = _decompose_all_rows(problem, X, alphas)
        # Fewer rows only narrow the spectrum, so what holds for all rows holds for each fold.
        if can_share and (inverse_eigenvalues > 0).all():
            values, needs_own_kernel = _solve_together(problem, eigenvectors, inverse_eigenvalues)
            solved = pending[~needs_own_kernel]
            pending = pending[needs_own_kernel]
            if len(pending):
                values = values[:, folds.test_sets.positions(solved)]
            if len(solved):
                yield _batch(problem, solved, values, leverage)

    def solve_alone(fold_and_scales: tuple[int, FloatArray]) -> FloatArray:
        fold, squared_scales = fold_and_scales
        return _solve_alone(problem, X, alphas, fold, squared_scales)

    values_per_fold = len(alphas) * len(problem.targets) * folds.test_sets.largest
    size = min(_MAX_BATCH_FOLDS, batch_sizes.MEMORY_ENTRIES // values_per_fold)
    n_trials = _TRIAL_FOLDS if alphas[0] == 0 else 0
    batches = [pending[:n_trials], *split_evenly(pending[n_trials:], size)]
    for batch in filter(len, batches):
        folds_and_scales = list(zip(batch, problem.fold_scales(batch), strict=True))
        values_by_fold = list(rows.workers.map(solve_alone, folds_and_scales))
        values = np.concatenate(values_by_fold, axis=1)
        yield _batch(problem, batch, values, leverage)
        if batch is batches[0] and np.isnan(values).all():
            return


def _decompose_all_rows(
    problem: RidgeProblem, X: FloatArray, alphas: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the eigenvectors and eigenvalues of G on all rows, and the first alpha's leverages."""
    weight = problem.weight
    has_weight = weight[:, None] > 0
    Z = (X - problem.centre) * has_weight / np.sqrt(problem.squared_scales)
    eigenvectors, eigenvalues, _ = kernel_spectrum(
        Z, weight, intercept=problem.model.intercept, min_alpha=alphas[0]
    )
    inverse_eigenvalues = _inverse_eigenvalues(problem, eigenvalues, alphas)
    leverage = np.square(eigenvectors) @ np.nan_to_num(eigenvalues * inverse_eigenvalues[0])
    if problem.model.intercept:
        leverage += weight / weight.sum()
    return eigenvectors, inverse_eigenvalues, leverage


def _solve_together(
    problem: RidgeProblem, eigenvectors: FloatArray, inverse_eigenvalues: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Return all folds' predictions from the shared spectrum, (alphas, held-out rows, targets).

    The second result is (folds,): whether a fold has a prediction that is NaN or too far out. Such
    a fold is solved again, alone.
    """
    test_sets = problem.folds.test_sets
    root_weight = np.sqrt(problem.weight)[:, None]
    targets = problem.targets.T
    target_std = root_weight.mean() * targets.std(axis=0)
    weighted_residuals = held_out_residuals(
        eigenvectors, inverse_eigenvalues, root_weight * targets, test_sets, target_std
    )
    values = targets[test_sets.rows] - weighted_residuals / root_weight[test_sets.rows]
    limit = _MAX_SHARED_EXTRAPOLATION * np.abs(targets).max(axis=0)
    row_is_within = (np.abs(values) <= limit).all(axis=(0, 2))
    return values, test_sets.reduce(~row_is_within, np.logical_or)


def _solve_alone(
    problem: RidgeProblem, X: FloatArray, alphas: FloatArray, fold: int, squared_scales: FloatArray
) -> FloatArray:
    """Return one fold's predictions from its own kernel, (alphas, held-out rows, targets).

    They are NaN where rounding could change them, or if the fold has under two rows with weight.
    """
    train = problem.folds.train(fold)
    train = train[problem.weight[train] > 0]
    test = problem.folds.test_sets[fold]
    n_targets = len(problem.targets)
    if len(train) < 2:
        return np.full((len(alphas), len(test), n_targets), np.nan)
    weight = problem.weight[train]
    targets = problem.targets[:, train].T
    Z = X[train]
    held_out = X[test]
    target_mean = np.zeros(n_targets)
    if problem.model.intercept:
        for _ in range(2):  # the second round removes the first's rounding error
            centre = weight @ Z / weight.sum()
            Z = Z - centre
            held_out = held_out - centre
        target_mean = weight @ targets / weight.sum()
    scales = np.sqrt(squared_scales)
    Z = Z / scales
    held_out = held_out / scales

    eigenvectors, eigenvalues, held_out_kernel = kernel_spectrum(
        Z,
        weight,
        intercept=problem.model.intercept,
        min_alpha=alphas[0],
        held_out=held_out,
        is_hopeless=partial(_is_at_the_cutoff, problem, alphas),
    )
    projected_targets = (eigenvectors * np.sqrt(weight)[:, None]).T @ (targets - target_mean)
    dual_coefs = _inverse_eigenvalues(problem, eigenvalues, alphas)[:, :, None] * projected_targets
    values = target_mean + held_out_kernel @ dual_coefs
    limit = _MAX_EXTRAPOLATION * np.abs(problem.targets).max(axis=1)
    return np.where(np.abs(values) <= limit, values, np.nan)


def _batch(
    problem: RidgeProblem, folds: IntArray, values: FloatArray, leverage: FloatArray | None
) -> Batch:
    """Return some folds' values as a batch. A fold's risk is its held-out rows' total leverage."""
    n_alphas = len(values)
    test_sets = problem.folds.test_sets.select(folds)
    return Batch(
        candidates=indices(n_alphas),
        folds=folds,
        values=values,
        link=IDENTITY,
        status=np.full(
            (n_alphas, len(folds)), Status.SOLVED
        ),  # a fold with a NaN is still refitted
        risk=None if leverage is None else test_sets.reduce(leverage[test_sets.rows]),
        leverage=leverage,
    )


def kernel_spectrum(
    Z: FloatArray,
    weight: FloatArray,
    *,
    intercept: bool,
    min_alpha: float,
    held_out: FloatArray | None = None,
    is_hopeless: Callable[[FloatArray], bool] = lambda _eigenvalues: False,
) -> KernelSpectrum:
    """Decompose the kernel of the rows √w Z, with the intercept projected out if there is one.

    The kernel's own spectrum is returned if it is well conditioned at `min_alpha`, or if its
    eigenvalues show that the fit `is_hopeless`. Otherwise this takes an SVD. Z and `held_out` are
    (rows, columns).
    """
    if held_out is None:
        held_out = Z[:0]
    root_weight = np.sqrt(weight)
    Z = Z * root_weight[:, None]
    if intercept:
        # The reflection I − vvᵀ takes √w to the first axis, so the other axes span its complement
        # exactly. v is the `reflector`.
        reflector = root_weight.copy()
        reflector[0] += row_norms(root_weight)
        reflector *= np.sqrt(2) / row_norms(reflector)
        Z = (Z - np.outer(reflector, reflector @ Z))[1:]
    eigenvalues, eigenvectors = np.linalg.eigh(Z @ Z.T)
    if len(Z) == 0 or _is_well_conditioned(eigenvalues + min_alpha) or is_hopeless(eigenvalues):
        held_out_kernel = held_out @ Z.T @ eigenvectors
    else:
        eigenvectors, eigenvalues, held_out_kernel = _spectrum_by_svd(Z, held_out)
    if intercept:
        eigenvectors = np.vstack([np.zeros(len(eigenvectors)), eigenvectors])
        eigenvectors -= np.outer(reflector, reflector @ eigenvectors)
    return KernelSpectrum(eigenvectors, eigenvalues, held_out_kernel)


def _is_well_conditioned(eigenvalues: FloatArray) -> bool:
    """Return whether a matrix with these increasing eigenvalues keeps enough digits in them."""
    return bool(eigenvalues[-1] < _MAX_KERNEL_CONDITION * eigenvalues[0])


def _is_at_the_cutoff(problem: RidgeProblem, alphas: FloatArray, eigenvalues: FloatArray) -> bool:
    """Return whether a kernel's own eigenvalues show a direction that rounding may keep or drop.

    Smooth spectra nearly always have one. The fold is then refitted, and an SVD would be wasted.
    """
    if alphas[0] > 0 or not problem.model.minimum_norm:
        return False
    is_resolved = eigenvalues > _MIN_RESOLVED * eigenvalues[-1]
    return bool(np.isnan(_inverse_eigenvalues(problem, eigenvalues[is_resolved], alphas)).any())


def _spectrum_by_svd(Z: FloatArray, held_out: FloatArray) -> KernelSpectrum:
    """Decompose ZZᵀ without forming it, from the SVD of a triangular factor of Z.

    This keeps the small eigenvalues that forming an ill-conditioned kernel would lose.
    """
    n_rows = len(Z)
    # Any product with Zᵀ squares the condition number, so the held-out rows join the QR.
    triangle = np.asarray(np.linalg.qr(np.vstack([Z, held_out]).T, mode="r"))[:n_rows]
    eigenvectors, singular_values, right_vectors = np.linalg.svd(triangle[:, :n_rows].T)
    # Equal rows give an exact zero, whose rounding error a small alpha would magnify.
    singular_values[singular_values < EPS * n_rows * singular_values[0]] = 0.0
    rank = len(singular_values)
    eigenvalues = np.append(singular_values**2, np.zeros(n_rows - rank))
    held_out_kernel = np.zeros((len(held_out), n_rows))
    held_out_kernel[:, :rank] = triangle[:, n_rows:].T @ right_vectors.T * singular_values
    return KernelSpectrum(eigenvectors, eigenvalues, held_out_kernel)


def _inverse_eigenvalues(
    problem: RidgeProblem, eigenvalues: FloatArray, alphas: FloatArray
) -> FloatArray:
    """Return 1 / (eigenvalue + α), (alphas, directions), which are the eigenvalues of G.

    An entry is 0 where `LinearRegression` drops the direction, and NaN where rounding could change
    that, or where K + αI is too ill-conditioned.
    """
    largest = eigenvalues.max(initial=0.0)
    inverse_eigenvalues = 1 / (eigenvalues + alphas[:, None])
    if alphas[0] > 0 or not problem.model.minimum_norm:
        condition = inverse_eigenvalues.max(axis=1, initial=0.0)[:, None] * largest
        return np.where(condition < _MAX_CONDITION, inverse_eigenvalues, np.nan)
    over_cutoff = np.sqrt(eigenvalues / largest) / max(problem.cutoff, _MIN_CUTOFF)
    unless_kept = np.where(over_cutoff < CUTOFF_BELOW, 0.0, np.nan)
    return np.where(over_cutoff > CUTOFF_ABOVE, inverse_eigenvalues, unless_kept)
