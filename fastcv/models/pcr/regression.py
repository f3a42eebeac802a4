"""Fits every candidate's regression on the principal components of some folds.

Let M be the weighted Gram matrix of a fold's training scores, plus the penalty, and R the upper
triangle with RRᵀ = M⁻¹. A held-out row with the scores t has the prediction tᵀRRᵀc, where c is the
product of the training scores with y. The leading block of R is that of fewer components, so one R
solves every `n_components`. Scores are a row's coordinates along the principal axes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices
from fastcv.kernels.batched import whiteners
from fastcv.models.pcr.sensitivity import SvdRounding, prediction_errors
from fastcv.models.pcr.spec import PCR

TOLERANCE = 1e-10
"""The most estimated error, relative to std(y). The estimates leave out constants, so this is
a tenth of what is promised."""
# The first-order estimate has its constants: 99% of the gaps between two SVDs of the same rows were
# under twice it. Times this, it is held to `TOLERANCE` like the others, so twice it is the promise.
_FIRST_ORDER_WEIGHT = 0.2
# Up to this angle, the terms of the second order are within the tolerance.
_MAX_FIRST_ORDER_ANGLE = 1e-5
# Two SVDs agree on which side of the cutoff a singular value lies, if it is this part of the
# largest away from it.
_SVD_CUTOFF_MARGIN = 1e4 * EPS
# Otherwise, singular values within this factor of `LinearRegression`'s cutoff are left to it.
_CUTOFF_MARGIN = 2.0
# When it whitens, scikit-learn raises a standard deviation under eps to that. This is twice it.
_MIN_WHITENED_VARIANCE = 4 * EPS**2


@dataclass(frozen=True)
class RegressionSums:
    """Weighted sums over some rows z and their targets y, which are taken less `y_origin`."""

    y_origin: FloatArray
    """(targets,): the mean of y if there is an intercept, or else 0."""
    weight: float
    z: FloatArray
    """(columns,): Σ w z."""
    y: FloatArray
    """(targets,): Σ w y."""
    yy: FloatArray
    """(targets,): Σ w y²."""
    zy: FloatArray
    """(columns, targets): Σ w z yᵀ."""
    zz: FloatArray | None
    """(columns, columns): Σ w z zᵀ. None without sample weights, as scores are then orthogonal."""

    @classmethod
    def of(
        cls, Z: FloatArray, y: FloatArray, weight: FloatArray | None, *, intercept: bool
    ) -> RegressionSums:
        """Return the sums over Z, (rows, columns), and y, (rows, targets)."""
        if weight is None:
            weight = np.ones(len(Z))
            weighted_rows = Z
            zz = None
        else:
            weighted_rows = Z * weight[:, None]
            zz = weighted_rows.T @ Z
        y_origin = np.zeros(y.shape[1])
        if intercept:
            y_origin = weight @ y / weight.sum()
        y = y - y_origin
        return cls(
            y_origin=y_origin,
            weight=weight.sum(),
            z=weight @ Z,
            y=weight @ y,
            yy=weight @ y**2,
            zy=weighted_rows.T @ y,
            zz=zz,
        )


@dataclass(frozen=True)
class PrincipalComponents:
    """The leading components of some folds, which hold out equally many rows."""

    sums: RegressionSums
    """Sums over the training rows. They may include held-out rows: see `weight_to_subtract`."""
    n_train: int
    axes: FloatArray
    """(folds, components, columns of `sums`): the scores of a row z are `axes @ z`."""
    eigenvalues: FloatArray
    """(folds, components + 1): of the training rows' scatter matrix."""
    angle_error: FloatArray
    """(folds, components): the angle by which the span of the first 1, 2, ... axes may be off."""
    mean_score: FloatArray
    """(folds, components): the training rows' unweighted mean score."""
    scores: FloatArray
    """(folds, held-out rows, components)."""
    weight_to_subtract: FloatArray
    """(folds, held-out rows): each row's weight in `sums`, or 0 if they don't include it."""
    target: FloatArray
    """(folds, held-out rows, targets)."""
    rounding: SvdRounding | None = None
    """None unless the components come from an SVD."""


@dataclass(frozen=True)
class PathPredictions:
    """Every candidate's results on some folds."""

    values: FloatArray
    """(candidates, folds, held-out rows, targets)."""
    trusted: BoolArray
    """(candidates, folds): whether the estimated error is within the tolerance."""
    leverage: FloatArray
    """(folds, held-out rows): under the first candidate, as if the row had a weight of 1."""


class _NormalEquations:
    """The unpenalised normal equations of some folds' regressions of y on their scores.

    Attributes
    ----------
    weight : (folds,)
        The total weight of the training rows.
    scores : (folds, held-out rows, components)
        Centred as the training scores are.
    intercept : (folds, targets)
        The prediction for centred scores of 0.
    intercept_leverage : (folds, 1)
    gram : (folds, components, components)
        The weighted Gram matrix of the centred training scores. Without weights it is diagonal,
        and is given as (folds, components).
    uncancelled_diagonal : (folds, components)
        That diagonal before the subtractions that may cancel. Rounding errors grow with it.
    """

    def __init__(self, components: PrincipalComponents, *, intercept: bool) -> None:
        sums = components.sums
        held_out_weight = components.weight_to_subtract
        self._components = components
        self._held_out_y = components.target - sums.y_origin
        self._weighted_held_out = (components.scores * held_out_weight[..., None]).swapaxes(1, 2)
        self._y_sum = sums.y - (held_out_weight[:, None] @ self._held_out_y)[:, 0]
        self.weight = sums.weight - held_out_weight.sum(axis=1)

        score_sum = _stack_product(components.axes, sums.z[:, None])[..., 0]
        score_sum -= self._weighted_held_out.sum(axis=2)
        if intercept:
            self.intercept_leverage = 1 / self.weight[:, None]
            self._centre = score_sum * self.intercept_leverage
        else:
            self.intercept_leverage = np.zeros((len(self.weight), 1))
            self._centre = components.mean_score  # PCA still centres, but without weights
        self.intercept = sums.y_origin + self._y_sum * self.intercept_leverage
        self.scores = components.scores - self._centre[:, None]
        self.gram, self.uncancelled_diagonal = self._gram_and_uncancelled_diagonal(score_sum)

    def _gram_and_uncancelled_diagonal(
        self, score_sum: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the Gram matrix of the training scores, and the size of its diagonal's sums.

        `score_sum`, (folds, components), is the weighted sum of the training scores.
        """
        components = self._components
        axes = components.axes
        zz = components.sums.zz
        if zz is None:
            diagonal = components.eigenvalues[:, :-1]
            return diagonal, diagonal
        centre = self._centre
        weight = self.weight[:, None]
        uncentred = _stack_product(axes, zz) @ axes.swapaxes(1, 2)
        uncentred -= self._weighted_held_out @ components.scores
        # Centring subtracts this matrix and its transpose.
        half_correction = centre[..., None] * (score_sum - weight * centre / 2)[:, None]
        gram = uncentred - half_correction - half_correction.swapaxes(1, 2)
        return gram, axes**2 @ np.diag(zz) + weight * centre**2

    def score_y_products(self, combinations: FloatArray | None = None) -> FloatArray:
        """Return c = Σ weight (score − centre) y over training rows, (folds, components, targets).

        Given `combinations`, (folds, outputs, components), return `combinations @ c` without
        forming c, which costs less where there are many targets.
        """
        axes = self._components.axes
        weighted_held_out = self._weighted_held_out
        centre = self._centre[..., None]
        if combinations is not None:
            axes = combinations @ axes
            weighted_held_out = combinations @ weighted_held_out
            centre = combinations @ centre
        over_all_rows = _stack_product(axes, self._components.sums.zy)
        return over_all_rows - weighted_held_out @ self._held_out_y - centre * self._y_sum[:, None]

    def squared_coordinates(self) -> FloatArray:
        """Return y's sum of squares along each score and then off all, where there are no weights.

        The result is (folds, components + 1, targets).
        """
        components = self._components
        along = self.score_y_products() ** 2 / self.gram[..., None]
        held_out = (components.weight_to_subtract[:, None] @ self._held_out_y**2)[:, 0]
        total = components.sums.yy - held_out - self._y_sum**2 * self.intercept_leverage
        remainder = np.abs(total - along.sum(axis=1))
        return np.concatenate([along, remainder[:, None]], axis=1)


class RegressionPath:
    """The candidates, grouped by alpha. One triangular factor solves a whole group."""

    def __init__(self, models: Sequence[PCR], n_columns: int, y: FloatArray) -> None:
        self.whiten = models[0].whiten
        self.regression = models[0].regression
        self.n_columns = n_columns
        self._y_variance = y.var(axis=0)
        self._tolerance = TOLERANCE
        if not self.regression.intercept:
            # With no intercept to take y's offset out first, errors are relative to that offset.
            offsets = np.abs(y.mean(axis=0)) / y.std(axis=0)
            self._tolerance /= np.fmax.reduce(offsets, initial=1.0)
        self._n_asked = np.array([model.n_components or 0 for model in models])  # 0 asks for all
        alphas = np.array([model.regression.alpha for model in models])
        self._groups = [(alpha, np.flatnonzero(alphas == alpha)) for alpha in np.unique(alphas)]

    def n_components_asked(self, n_train: int) -> IntArray:
        """Return how many components each candidate asks of so many training rows."""
        return np.where(self._n_asked > 0, self._n_asked, min(n_train, self.n_columns))

    def possible(self, n_train: int) -> BoolArray:
        """Return which candidates ask for no more components than centred rows can have."""
        return self.n_components_asked(n_train) <= min(n_train - 1, self.n_columns)

    def n_components_needed(self, n_train: int) -> int:
        """Return how many components to find: the most that a possible candidate asks for."""
        return int(self.n_components_asked(n_train)[self.possible(n_train)].max(initial=0))

    def predict(self, components: PrincipalComponents) -> PathPredictions:
        """Fit every candidate on some folds' components, and predict their held-out rows.

        A result is not trusted if its estimated rounding error exceeds the tolerance, or if
        scikit-learn might drop a component. The solver then tries an SVD, and at last a refit.
        """
        equations = _NormalEquations(components, intercept=self.regression.intercept)
        n_train = components.n_train
        n_folds, n_held_out, n_components = components.scores.shape
        n_targets = components.target.shape[2]
        n_used = np.minimum(self.n_components_asked(n_train), n_components)
        # With few predictions and many targets, it costs less to combine the components before y
        # comes in.
        combines_first = len(n_used) * n_held_out < n_components < n_targets
        score_y_products = None if combines_first else equations.score_y_products()

        variance = components.eigenvalues[:, :n_components] / (n_train - 1)
        if self.whiten:
            # A penalty on whitened scores is one on the raw scores, times their variance.
            penalty_scale = variance
            is_fittable = variance > _MIN_WHITENED_VARIANCE
        else:
            penalty_scale = np.ones((n_folds, n_components))
            is_fittable = variance > 0
        is_fittable &= (equations.weight > 0)[:, None]
        axes_error = self._axes_error(components, equations, variance)
        weight_error = EPS * components.sums.weight / equations.weight[:, None]

        values = np.empty((len(n_used), n_folds, n_held_out, n_targets))
        trusted = np.empty((len(n_used), n_folds), dtype=bool)
        for alpha, members in self._groups:
            root = _inverse_root(equations.gram, alpha * penalty_scale)
            # Column j of R belongs to component j, so these sums run along the path.
            solve_error = EPS * np.cumsum(
                (equations.uncancelled_diagonal[:, None] @ root**2)[:, 0], axis=1
            )
            root[~np.isfinite(root)] = 0.0
            follows_cutoff = alpha == 0 and _has_exact_scores(components) and not self.whiten
            if follows_cutoff:
                is_kept, is_sure = self._kept_by_least_squares(equations.gram, n_train)
                root *= is_kept[:, None]
            whitened = equations.scores @ root
            # Under uneven weights, a row can lie far beyond the ones that count.
            solve_error *= _magnification(whitened, variance=1 / equations.weight[:, None])
            is_accurate = is_fittable & (axes_error + solve_error + weight_error <= self._tolerance)
            if follows_cutoff:
                last_kept = np.maximum(np.cumsum(is_kept, axis=1) - 1, 0)
                is_accurate = np.take_along_axis(is_accurate, last_kept, axis=1) & is_sure
            elif alpha == 0:
                is_accurate &= self._clears_cutoff(equations.gram, root, penalty_scale, n_train)
            trusted[members] = is_accurate[:, n_used[members] - 1].T

            uses = indices(n_components) < n_used[members, None]
            if score_y_products is None:
                combinations = _truncated(whitened, uses) @ root.swapaxes(1, 2)
                predictions = equations.score_y_products(combinations)
            else:
                predictions = _truncated_products(
                    whitened, root.swapaxes(1, 2) @ score_y_products, uses
                )
            values[members] = predictions.reshape(n_folds, -1, n_held_out, n_targets).swapaxes(0, 1)
            if members[0] == 0:  # this group has the first candidate
                slope_leverage = (whitened[..., : n_used[0]] ** 2).sum(axis=2)
                leverage = equations.intercept_leverage + slope_leverage

        values += equations.intercept[:, None]
        trusted &= self.possible(n_train)[:, None] & np.isfinite(values).all(axis=(2, 3))
        return PathPredictions(values, trusted, leverage)

    def _axes_error(
        self, components: PrincipalComponents, equations: _NormalEquations, variance: FloatArray
    ) -> FloatArray:
        """Return the error from the first 1, 2, ... axes, over std(y), as (folds, components).

        The angle alone settles most. Where it does not, y's part in each component may.
        """
        magnification = _magnification(equations.scores, variance)
        error = components.angle_error * magnification
        if not _has_exact_scores(components) or (error <= self._tolerance / 2).all():
            return error
        rounding = components.rounding
        assert rounding is not None
        coordinates = (equations.squared_coordinates() / self._y_variance).max(axis=2)
        first_order = prediction_errors(
            rounding, components.eigenvalues, equations.scores, coordinates
        )
        sharper = _FIRST_ORDER_WEIGHT * first_order + rounding.root_error * magnification
        is_better = (components.angle_error < _MAX_FIRST_ORDER_ANGLE) & (sharper < error)
        return np.where(is_better, sharper, error)

    def _cutoff(self, n_train: int) -> float:
        """Return the part of the largest singular value up to which least squares drops one."""
        return EPS * n_train if self.regression.cutoff is None else self.regression.cutoff

    def _kept_by_least_squares(
        self, eigenvalues: FloatArray, n_train: int
    ) -> tuple[BoolArray, BoolArray]:
        """Return which components `LinearRegression` keeps, and if that is sure of the first ones.

        Orthogonal scores are their own singular vectors, so it drops whole components. All three
        arrays are (folds, components). A component beyond the rank is never sure.
        """
        relative = np.sqrt(eigenvalues / eigenvalues[:, :1])
        cutoff = self._cutoff(n_train)
        is_clear = np.minimum(relative, np.abs(relative - cutoff)) > _SVD_CUTOFF_MARGIN
        is_clear &= cutoff < 1  # LAPACK reads any other in a way of its own
        return relative > cutoff, np.logical_and.accumulate(is_clear, axis=1)

    def _clears_cutoff(
        self, gram: FloatArray, root: FloatArray, squared_scale: FloatArray, n_train: int
    ) -> BoolArray:
        """Return whether least squares keeps all singular values of the first 1, 2, ... scores.

        The result is (folds, components). `LinearRegression` drops those under its cutoff, which
        this solve does not, so False means a refit. `root` is R with no penalty, and scikit-learn
        sees each score divided by the root of its `squared_scale`.
        """
        cutoff = self._cutoff(n_train)
        if gram.ndim == 2:
            condition = gram[:, :1] / squared_scale[:, :1] * squared_scale / gram
        else:
            # The traces of the matrix and its inverse bound their norms.
            trace = np.cumsum(np.einsum("fkk->fk", gram) / squared_scale, axis=1)
            inverse_trace = np.cumsum((squared_scale[:, None] @ root**2)[:, 0], axis=1)
            condition = trace * inverse_trace
        return np.asarray(condition * (_CUTOFF_MARGIN * cutoff) ** 2 < 1)


def _has_exact_scores(components: PrincipalComponents) -> bool:
    """Return whether the scores come from an SVD, and no weights spoil their orthogonality."""
    return components.rounding is not None and components.sums.zz is None


def _stack_product(stack: FloatArray, matrix: FloatArray) -> FloatArray:
    """Return `stack @ matrix` from one large product, and not one for each matrix of the stack."""
    return (stack.reshape(-1, len(matrix)) @ matrix).reshape(*stack.shape[:2], -1)


def _inverse_root(gram: FloatArray, penalty: FloatArray) -> FloatArray:
    """Return each fold's upper triangle R with RRᵀ = (gram + diag(penalty))⁻¹.

    `penalty` is (folds, components). So is `gram` if it is diagonal, and otherwise it is a full
    stack.
    """
    on_diagonal = np.eye(penalty.shape[1], dtype=bool)
    if gram.ndim == 2:
        return np.where(on_diagonal, 1 / np.sqrt(gram + penalty)[:, None], 0.0)
    return whiteners(gram + np.where(on_diagonal, penalty[:, None], 0.0))


def _magnification(scores: FloatArray, variance: FloatArray) -> FloatArray:
    """Return how much a fold's farthest held-out row magnifies an error in its first axes.

    That is the row's root mean square standardised score over the first 1, 2, ... axes, or at least
    1. `scores` is (folds, held-out rows, components), and the result is (folds, components).
    """
    squared_distance = np.cumsum(scores**2 / variance[:, None], axis=2).max(axis=1)
    n_axes = 1 + indices(scores.shape[2])
    return np.sqrt(np.maximum(1.0, squared_distance / n_axes))


def _truncated(scores: FloatArray, uses: BoolArray) -> FloatArray:
    """Return a copy of the scores for each candidate, with 0 for the components that it lacks.

    `scores` is (folds, held-out rows, components) and `uses` is (candidates, components). The
    result is (folds, candidates × held-out rows, components).
    """
    n_folds, _, n_components = scores.shape
    return (scores[:, None] * uses[:, None]).reshape(n_folds, -1, n_components)


def _truncated_products(scores: FloatArray, coefs: FloatArray, uses: BoolArray) -> FloatArray:
    """Return `scores @ coefs` for each candidate, over the components that it `uses`.

    `coefs` is (folds, components, targets). The smaller of the two factors is the one that is
    copied for each candidate. The result can be reshaped to (folds, candidates, held-out rows,
    targets).
    """
    n_held_out = scores.shape[1]
    n_targets = coefs.shape[2]
    if n_held_out < n_targets:
        return _truncated(scores, uses) @ coefs
    return scores[:, None] @ (coefs[:, None] * uses[..., None])
