"""Coordinates in which the fit on all rows is diagonal for every alpha."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from fastcv.arrays import EPS, BoolArray, FloatArray, row_norms
from fastcv.errors import Declined, warn
from fastcv.fold_stats.linear import design, whiteners
from fastcv.kernels.gram import grams
from fastcv.models.ridge.problem import Problem

# The Gram matrix squares the condition number. It is used while that costs under 5 digits, and
# only from this many rows, below which QR is about as fast.
_MOST_GRAM_NOISE = 1e-11
_GRAM_ROWS = 2000
# Up to this relative rounding error in the basis, it needs no second one.
_MOST_BLUR = 1e-11
# Beyond this relative rounding error in the basis, even QR leaves too few digits.
_MOST_NOISE = 1e-4
# A singular value under this part of the largest is the rounding error of an exact zero.
_ZERO = 1e-14


@dataclass(frozen=True)
class Basis:
    """With u = zW: Σ w u uᵀ + α Wᵀ diag(s²) W = diag(1 / gains[α])."""

    W: FloatArray
    alphas: FloatArray
    anchor: float
    """The alpha whose gains are 1."""
    gains: FloatArray
    cross: FloatArray
    """(targets, basis): Σ w y u."""
    noise: float
    """Relative rounding error that subtracting a fold's rows can magnify."""
    blur: float
    """Relative rounding error of u."""
    headroom: float = np.inf
    """With alpha = 0: the squared factor by which the least singular value clears the cutoff."""

    @cached_property
    def transposed(self) -> FloatArray:
        return np.ascontiguousarray(self.W.T)

    @cached_property
    def coefs(self) -> FloatArray:
        """(targets, coefficients) of the fit on all rows, at the first alpha."""
        return (self.gains[0] * self.cross) @ self.W.T

    def keeps_rank(self, kept: FloatArray, scale_ratios: FloatArray | None) -> BoolArray:
        """Whether folds that keep this part of the Gram matrix still clear the cutoff."""
        if scale_ratios is not None:
            kept = kept * scale_ratios.min(axis=1) / scale_ratios.max(axis=1)
        return self.headroom * kept > 1.1


def middle(alphas: FloatArray) -> float:
    return float(np.sqrt(alphas.min()) * np.sqrt(alphas.max()))


def gains_along(shares: FloatArray, alphas: FloatArray, anchor: float) -> FloatArray:
    """1 / (1 − θ + θ α / anchor), where θ is the penalty's share of a direction at the anchor."""
    return 1 / (1 + np.clip(shares, 0, 1)[..., None, :] * (alphas[:, None] / anchor - 1))


def make_basis(problem: Problem, alphas: FloatArray) -> Basis:
    root, projected, noise = _by_gram(problem) or _by_qr(problem)
    if alphas[0] == 0:
        return _unpenalised(problem, alphas, root, projected, noise)
    anchor = middle(alphas)
    p = problem.rows.n_columns
    penalty_root = np.eye(p, problem.size) * np.sqrt(anchor * problem.squared_scales)[:, None]
    stacked = np.vstack([root, penalty_root])
    Q, triangle = np.linalg.qr(stacked)
    W = solve_triangular(triangle, np.eye(problem.size), check_finite=False)
    blur = _blur(stacked, W)
    top = Q[: len(root)]
    bottom = Q[len(root) :]
    if len(alphas) == 1:
        return Basis(W, alphas, anchor, np.ones((1, problem.size)), projected.T @ top, noise, blur)
    shares, rotation = np.linalg.eigh(bottom.T @ bottom)
    gains = gains_along(shares, alphas, anchor)
    cross = projected.T @ top @ rotation
    return Basis(W @ rotation, alphas, anchor, gains, cross, noise, blur)


def diagonalise(
    gram: FloatArray, penalties: FloatArray, basis: Basis
) -> tuple[FloatArray, FloatArray]:
    """Each fold's own basis (folds, rank, rank) and its gains (folds, alphas, rank)."""
    frames = whiteners(gram + penalties)
    if len(basis.alphas) == 1 or basis.anchor == 0:
        return frames, np.ones((len(gram), *basis.gains.shape))
    shares = np.nan_to_num(frames.transpose(0, 2, 1) @ penalties @ frames, posinf=0.0, neginf=0.0)
    shares, rotation = np.linalg.eigh(shares)
    return frames @ rotation, gains_along(shares, basis.alphas, basis.anchor)


def second_basis(problem: Problem, basis: Basis) -> Basis | None:
    """A basis for the rows u as they are rounded, if the first leaves them too far from diagonal.

    The two are applied in turn, since their product would be rounded as badly as the first.
    """
    if basis.blur < _MOST_BLUR:
        return None
    W = basis.W
    p = problem.rows.n_columns
    gram, cross = problem.grams(W).overall
    frames, gains = diagonalise(
        gram, basis.anchor * (W[:p].T * problem.squared_scales) @ W[:p], basis
    )
    return replace(basis, W=frames[0], gains=gains[0], cross=cross[0] @ frames[0])


def _by_gram(problem: Problem) -> tuple[FloatArray, FloatArray, float] | None:
    """R and Qᵀ√w y of the factorisation √w Z = QR, and their noise."""
    if problem.rows.n_rows < _GRAM_ROWS:
        return None
    per_row = [problem.weight, problem.targets]
    q = problem.size
    cost = q * (q / 2 + len(problem.targets) + 20)
    gram, cross = problem.rows.sum_lists(grams, None, per_row, problem.centre, q, cost=cost)
    whitener = whiteners(gram)[0]
    noise = EPS * np.diag(gram[0]) @ row_norms(whitener) ** 2
    if not noise < _MOST_GRAM_NOISE:
        return None
    return np.linalg.cholesky(gram[0]).T, (cross[0] @ whitener).T, noise


def _by_qr(problem: Problem) -> tuple[FloatArray, FloatArray, float]:
    """The same, from the QR of each block of rows and then of their stacked triangles."""
    per_row = [problem.weight, problem.targets]
    q = problem.size
    cost = min(4 * q * q, 2e4)  # blocks must stay much taller than they are wide
    stacked = problem.rows.stack(_block_qr, per_row, problem.centre, q, cost=cost)
    return *_qr(*stacked), EPS


def _block_qr(
    X: FloatArray, weight: FloatArray, targets: FloatArray, centre: FloatArray, q: int
) -> tuple[FloatArray, FloatArray]:
    root = np.sqrt(weight)[:, None]
    return _qr(design(X, centre, q) * root, targets.T * root)


def _qr(Z: FloatArray, Y: FloatArray) -> tuple[FloatArray, FloatArray]:
    q = Z.shape[1]
    if Y.shape[1] > q:
        Q, triangle = np.linalg.qr(Z)
        return triangle, Q.T @ Y
    both = np.asarray(np.linalg.qr(np.hstack([Z, Y]), mode="r"))[:q]
    return both[:, :q], both[:, q:]


def _blur(root: FloatArray, W: FloatArray) -> float:
    blur = float(EPS * row_norms(row_norms(root.T) * row_norms(W)))
    if not blur < _MOST_NOISE:
        raise Declined("the columns are too nearly collinear for so small a penalty")
    return blur


def _unpenalised(
    problem: Problem, alphas: FloatArray, root: FloatArray, projected: FloatArray, noise: float
) -> Basis:
    """A basis of the column space, if scikit-learn's rank cutoff plays no part in any fold."""
    p = problem.rows.n_columns
    scales = np.sqrt(problem.squared_scales)
    centred = root[:, :p] / scales
    if problem.model.intercept:
        ones = root[:, p] / row_norms(root[:, p])
        centred = centred - np.outer(ones, ones @ centred)
    _, singular, right = np.linalg.svd(centred, full_matrices=False)
    ratios = singular / max(singular[0], np.finfo(float).tiny)
    cutoff = problem.cutoff
    kept = ratios > (min(_ZERO * np.sqrt(p), cutoff / 4) if problem.model.minimum_norm else -1)
    least = ratios[kept].min(initial=np.inf)
    if least <= 1.1 * cutoff:
        cure = "put a StandardScaler in front" if problem.scales is None else "lower its tol"
        reason = (
            "the columns are so unlike in scale, or so nearly collinear, that scikit-learn drops "
            f"a direction or nearly does; {cure}, or use a penalty"
        )
        warn(f"Least squares: {reason}. Each fold is refitted.")
        raise Declined(reason)
    span = np.eye(problem.size)
    if not kept.all():
        if not (problem.weight > 0).all():  # a row without weight may lie outside the span
            raise Declined("the columns are collinear, and some rows have no weight")
        span[:p, :p] = right.T / scales[:, None]
        span = span[:, np.append(kept, np.ones(problem.size - p, dtype=bool))]
    if span.shape[1] == 0:
        raise Declined("every column is zero")
    Q, triangle = np.linalg.qr(root @ span)
    inverse = solve_triangular(triangle, np.eye(len(triangle)), check_finite=False)
    blur = _blur(root @ span, inverse)
    gains = np.ones((len(alphas), len(triangle)))
    headroom = (least / np.float64(cutoff)) ** 2
    return Basis(span @ inverse, alphas, 0.0, gains, projected.T @ Q, noise, blur, headroom)
