"""Every candidate's regression on the components of some folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, Array, BoolArray, FloatArray, IntArray, indices
from fastcv.kernels.batched import whiteners
from fastcv.models.pcr.spec import PCR

# The most estimated error, in spreads of y. The estimates leave out constants, so this is a
# tenth of what is promised.
TOLERANCE = 1e-10
# Singular values within this factor of `LinearRegression`'s cutoff are left to it.
_CUTOFF_MARGIN = 2.0


@dataclass(frozen=True)
class Totals:
    """Weighted sums over rows z and their targets y, which are taken about `origin`."""

    origin: FloatArray
    weight: float
    z: FloatArray
    y: FloatArray
    zy: FloatArray
    zz: FloatArray | None
    """None without sample weights, where the components' scores are orthogonal."""

    @classmethod
    def of(cls, Z: FloatArray, y: FloatArray, weight: FloatArray | None, centre: bool) -> Totals:
        w, weighted = (np.ones(len(Z)), Z) if weight is None else (weight, Z * weight[:, None])
        origin = w @ y / w.sum() if centre else np.zeros(y.shape[1])
        y = y - origin
        zz = None if weight is None else weighted.T @ Z
        return cls(origin, w.sum(), w @ Z, w @ y, weighted.T @ y, zz)


@dataclass(frozen=True)
class Components:
    """The k leading components of f folds, which each hold out m rows."""

    sums: Totals
    n_train: int
    axes: FloatArray
    """(f, k, columns of z): a row's scores are `axes @ z`."""
    spectrum: FloatArray
    """(f, k + 1): the eigenvalues of the training rows' scatter matrix."""
    error: FloatArray
    """(f, k): the angle by which the span of the first 1 to k axes may be off."""
    mean: FloatArray
    """(f, k): the training rows' unweighted mean score."""
    scores: FloatArray
    """(f, m, k), of the held-out rows."""
    surplus: FloatArray
    """(f, m): the weight that each held-out row has in `sums` and must lose."""
    target: FloatArray
    """(f, m, targets), of the held-out rows."""


@dataclass(frozen=True)
class Fits:
    values: FloatArray
    """(candidates, f, m, targets)."""
    trusted: BoolArray
    """(candidates, f)."""
    leverage: FloatArray
    """(f, m): the first candidate's hat-matrix form at each held-out row, for a weight of 1."""


class Path:
    """The candidates, grouped by alpha. One triangular factor serves all sizes in a group."""

    def __init__(self, models: Sequence[PCR], n_columns: int, y: FloatArray) -> None:
        self.whiten = models[0].whiten
        self.regression = models[0].regression
        self.n_columns = n_columns
        # With no intercept to take y's offset out first, errors are relative to that offset.
        offsets = np.abs(y.mean(axis=0)) / y.std(axis=0) * (not self.regression.intercept)
        self._tolerance = TOLERANCE / np.fmax.reduce(offsets, initial=1.0)
        self._sizes = np.array([model.n_components or 0 for model in models])
        alphas = np.array([model.regression.alpha for model in models])
        self._groups = [(alpha, np.flatnonzero(alphas == alpha)) for alpha in np.unique(alphas)]

    def sizes(self, n_train: int) -> IntArray:
        return np.where(self._sizes > 0, self._sizes, min(n_train, self.n_columns))

    def possible(self, n_train: int) -> BoolArray:
        """Which candidates ask for no more components than centred rows can have."""
        return self.sizes(n_train) <= min(n_train - 1, self.n_columns)

    def depth(self, n_train: int) -> int:
        """How many components to find."""
        return int(self.sizes(n_train)[self.possible(n_train)].max(initial=0))

    def fit(self, parts: Components) -> Fits:
        sums = parts.sums
        axes = parts.axes
        surplus = parts.surplus
        (f, m, k) = parts.scores.shape
        n_targets = len(sums.y)
        held = parts.target - sums.origin
        weight = sums.weight - surplus.sum(axis=1)
        removed = (parts.scores * surplus[..., None]).swapaxes(1, 2)
        first = _times(axes, sums.z[:, None])[..., 0] - removed.sum(axis=2)
        y_sum = sums.y - (surplus[:, None] @ held)[:, 0]
        share = self.regression.intercept / weight[:, None]
        centre = first * share if self.regression.intercept else parts.mean
        scores = parts.scores - centre[:, None]
        gram, magnitude = _gram(parts, removed, first, centre, weight)

        def cross(axes: FloatArray, removed: FloatArray, centre: FloatArray) -> FloatArray:
            """Σ weight (score − centre) y over the training rows. It is linear in its arguments."""
            return _times(axes, sums.zy) - removed @ held - centre * y_sum[:, None]

        sizes = np.minimum(self.sizes(parts.n_train), k)
        factors = axes, removed, centre[..., None]
        # With few candidates and many targets, mix the components before y comes in.
        whole = None if len(sizes) * m < k < n_targets else cross(*factors)
        values = np.empty((len(sizes), f, m, n_targets))
        trusted = np.empty((len(sizes), f), dtype=bool)
        variance = parts.spectrum[:, :k] / (parts.n_train - 1)
        unit = variance if self.whiten else np.ones((f, k))
        error = parts.error * _reach(scores, variance)
        sound = (variance > (4 * EPS**2 if self.whiten else 0)) & (weight > 0)[:, None]
        for alpha, members in self._groups:
            root = _inverse_root(gram, alpha * unit)
            # Column j of the root belongs to component j, so these sums run along the path.
            rounding = EPS * np.cumsum((magnitude[:, None] @ root**2)[:, 0], axis=1)
            root[~np.isfinite(root)] = 0.0
            white = scores @ root
            kept = indices(k) < sizes[members, None]
            # Under uneven weights, a row can lie far beyond the ones that count.
            rounding *= _reach(white, np.broadcast_to(1 / weight[:, None], (f, k)))
            good = sound & (
                error + rounding + EPS * sums.weight / weight[:, None] <= self._tolerance
            )
            if alpha == 0:
                good &= self._clears_cutoff(gram, root, unit, parts.n_train)
            trusted[members] = good[:, sizes[members] - 1].T
            if whole is None:
                mix = (white[:, None] * kept[:, None]).reshape(f, -1, k) @ root.swapaxes(1, 2)
                moves = cross(*(mix @ factor for factor in factors))
            else:
                moves = _along_path(white, root.swapaxes(1, 2) @ whole, kept)
            values[members] = moves.reshape(f, -1, m, n_targets).swapaxes(0, 1)
            if members[0] == 0:
                leverage = share + (white[..., : sizes[0]] ** 2).sum(axis=2)
        values += (sums.origin + y_sum * share)[:, None]
        trusted &= self.possible(parts.n_train)[:, None] & np.isfinite(values).all(axis=(2, 3))
        return Fits(values, trusted, leverage)

    def _clears_cutoff(self, gram: Array, root: Array, unit: Array, n_train: int) -> BoolArray:
        """Whether scikit-learn keeps every singular value of the first 1 to k scores."""
        cutoff = self.regression.cutoff
        cutoff = EPS * n_train if cutoff is None else cutoff
        if gram.ndim == 2:
            condition = gram[:, :1] / unit[:, :1] * unit / gram
        else:  # the traces of the matrix and its inverse bound their norms
            inverse = np.cumsum((unit[:, None] @ root**2)[:, 0], axis=1)
            condition = np.cumsum(np.einsum("fkk->fk", gram) / unit, axis=1) * inverse
        return np.asarray(condition * (_CUTOFF_MARGIN * cutoff) ** 2 < 1)


def _times(stack: FloatArray, matrix: FloatArray) -> FloatArray:
    """`stack @ matrix` as one product."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], -1)


def _gram(
    parts: Components, removed: FloatArray, first: FloatArray, centre: FloatArray, weight: Array
) -> tuple[FloatArray, FloatArray]:
    """The scores' weighted Gram matrix, or its diagonal, and the size of the sums behind it."""
    axes = parts.axes
    zz = parts.sums.zz
    if zz is None:
        return parts.spectrum[:, :-1], parts.spectrum[:, :-1]
    gram = _times(axes, zz) @ axes.swapaxes(1, 2) - removed @ parts.scores
    shift = centre[..., None] * (first - weight[:, None] * centre / 2)[:, None]
    magnitude = axes**2 @ np.diag(zz) + weight[:, None] * centre**2
    return gram - shift - shift.swapaxes(1, 2), magnitude


def _inverse_root(gram: FloatArray, penalty: FloatArray) -> FloatArray:
    """The upper triangle R with RRᵀ = (gram + diag(penalty))⁻¹."""
    identity = np.eye(penalty.shape[1], dtype=bool)
    if gram.ndim == 2:
        return np.where(identity, 1 / np.sqrt(gram + penalty)[:, None], 0.0)
    return whiteners(gram + np.where(identity, penalty[:, None], 0.0))


def _reach(scores: FloatArray, variance: FloatArray) -> FloatArray:
    """(f, k): how much the farthest held-out row magnifies an error in the first 1 to k axes."""
    distance = np.cumsum(scores**2 / variance[:, None], axis=2).max(axis=1)
    return np.sqrt(np.maximum(1.0, distance / (1 + indices(variance.shape[1]))))


def _along_path(scores: FloatArray, coefficients: FloatArray, kept: BoolArray) -> FloatArray:
    """(f, candidates, m, targets): `scores @ coefficients` over the components each one keeps."""
    f, m, k = scores.shape
    if m < coefficients.shape[2]:
        return (scores[:, None] * kept[:, None]).reshape(f, -1, k) @ coefficients
    return scores[:, None] @ (coefficients[:, None] * kept[..., None])
