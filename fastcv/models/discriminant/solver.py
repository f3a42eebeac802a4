"""LDA and QDA from class moments. Leaving out one row changes them by rank one.

A row's values are its score for each class, and then a term that `decision_function` adds to
all of them. That term can be huge, so the probabilities never see it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import log_softmax

from fastcv.arrays import EPS, Array, BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks.memory import require_memory
from fastcv.compat.versions import QDA_HAS_EXACT_LOGARITHMS
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.metrics.held_out import Link
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.discriminant.spec import Discriminant
from fastcv.models.links import probabilities

# A Gram matrix or a downdate that keeps less than this part has lost 4 digits: use the rows.
_CANCELLED = 1e-4
# A ratio of eigenvalues under this is within 50 roundings of what LAPACK takes for zero.
_SINGULAR = 1e-14
# How far clear of `tol` a value must be for scikit-learn's rounding not to matter.
_MARGIN = 1.02
# Folds in a batch, where each is fitted from its own rows: few, so that progress is prompt.
_BATCH = 16


def solve(task: Task) -> Iterator[Batch]:
    model, folds, n_classes = task.models[0], task.folds, task.n_classes
    _check(task, model)
    centre = robust_centre(task.rows)
    X, y = task.rows.take(slice(None)) - centre, task.target
    link = _link(model, n_classes)

    def from_rows(fold: int) -> FloatArray:
        train, test = folds.train(fold), folds.tests[fold]
        classes = [_Class(X[train[y[train] == k]]) for k in range(n_classes)]
        return _Fit(model, classes, centre).values(X[test])

    def batch(chosen: IntArray, values: FloatArray, influence: FloatArray | None) -> Batch:
        status = np.full((1, len(chosen)), Status.SOLVED)  # a doubtful fold has NaN
        return Batch(indices(1), chosen, values[None], link, status, influence)

    pending = indices(len(folds))
    if folds.complementary and folds.tests.single_rows:
        values, influence = _leave_one_out(model, X, y, n_classes, centre)
        values, influence = values[folds.tests.rows], influence[folds.tests.rows]
        done = np.isfinite(influence)
        if done.all():
            yield batch(pending, values, influence)
        elif done.any():
            yield batch(pending[done], values[done], influence[done])
        pending = pending[~done]
    for chosen in split_evenly(pending, _BATCH):
        yield batch(chosen, np.concatenate([from_rows(fold) for fold in chosen]), None)


def _check(task: Task, model: Discriminant) -> None:
    n_rows, n_columns = task.rows.n_rows, task.rows.n_columns
    if task.n_classes < 2:
        raise Declined("discriminant analysis needs one column of labels with two classes or more")
    if model.priors is not None and len(model.priors) != task.n_classes:
        raise Declined("priors does not have one number for each class")
    if model.n_components > min(task.n_classes - 1, n_columns):
        raise Declined("n_components is more than min(n_features, n_classes - 1)")
    require_memory(32.0 * n_rows * n_columns, "discriminant analysis")


class _Class:
    """The training rows of one class."""

    def __init__(self, rows: FloatArray) -> None:
        self.count = len(rows)
        self.mean = np.ones(self.count) @ rows / self.count
        self.deviations = rows - self.mean

    @cached_property
    def scatter(self) -> FloatArray:
        return self.deviations.T @ self.deviations

    @cached_property
    def root(self) -> FloatArray:
        """R, where RᵀR is the scatter, without squaring the condition number."""
        return np.asarray(np.linalg.qr(self.deviations, mode="r"))


@dataclass(frozen=True)
class _Covariance:
    whitener: FloatArray
    """W, where W Wᵀ is the inverse."""
    log_det: float
    room: float
    """By what factor the eigenvalues can shrink before their rank is in doubt."""


class _Fit:
    """The model of some classes. With `without`, the counts are one short in that class."""

    def __init__(
        self, model: Discriminant, classes: list[_Class], centre: FloatArray, without: int = -1
    ) -> None:
        self.model, self.classes, self.centre = model, classes, centre
        self.counts = np.array([c.count - (k == without) for k, c in enumerate(classes)])
        self.means = np.array([c.mean for c in classes])
        total = self.counts.sum()
        self.priors = self.counts / total if model.priors is None else np.array(model.priors)
        # What each class's scatter is multiplied by in a covariance matrix.
        if model.quadratic:
            self.weights = (1 - model.reg_param) / (self.counts - model.ddof)
        elif model.solver == "svd":
            self.weights = np.ones(len(classes)) / (total - model.ddof * len(classes))
        else:
            self.weights = self.priors / self.counts

    @cached_property
    def covariances(self) -> list[_Covariance]:
        """One for each class, or one for all. Empty if the fit has to be left to scikit-learn."""
        n_classes, n_columns = self.means.shape
        if self.model.quadratic:
            enough, groups = self.counts.min() >= max(2, n_columns), indices(n_classes)[:, None]
        else:
            enough = self.counts.min() > 0 and self.counts.sum() - n_classes >= n_columns
            groups = indices(n_classes)[None]
        found = [self._pool(group) for group in groups] if enough else []
        sound = [one for one in found if one is not None and one.room > 1]
        return sound if len(sound) == len(groups) else []

    def _pool(self, group: IntArray) -> _Covariance | None:
        model, identity = self.model, np.eye(len(self.centre))
        parts = [(self.weights[k], self.classes[k]) for k in group]
        matrix = sum(w * c.scatter for w, c in parts) + model.reg_param * identity
        scale = np.sqrt(matrix.diagonal())
        if not (np.isfinite(matrix).all() and scale.min() ** 2 > np.finfo(float).tiny / EPS):
            return None
        spectrum, basis = np.linalg.eigh(matrix / scale / scale[:, None])
        if spectrum[0] < _CANCELLED * spectrum[-1]:
            roots = [np.sqrt(w) * c.root for w, c in parts] + [np.sqrt(model.reg_param) * identity]
            _, singular, right = np.linalg.svd(np.vstack(roots) / scale, full_matrices=False)
            spectrum, basis = singular[::-1] ** 2, right[::-1].T
        if spectrum[0] <= _SINGULAR * spectrum[-1]:
            return None
        whitener = basis / np.sqrt(spectrum) / scale[:, None]
        # scikit-learn would take the rounding error of a mean for spread.
        noise = EPS * self.counts.sum() * np.abs(self.means[group] + self.centre).max(axis=0)
        limits = [np.max(noise / scale) ** 2, _SINGULAR * spectrum[-1] / spectrum[0]]
        if model.quadratic or model.solver == "lsqr":  # these decompose the unscaled matrix
            inverse = np.linalg.svd(whitener, compute_uv=False) ** 2
            limits.append(_SINGULAR * inverse[0] / inverse[-1])
            limits.append(_MARGIN * model.tol * inverse[0] if model.quadratic else 0.0)
        elif model.solver == "svd":
            limits.append(_MARGIN * model.tol**2 / spectrum[0])
        log_det = np.log(spectrum).sum() + 2 * np.log(scale).sum()
        return _Covariance(whitener, log_det, 1 / np.max(limits))

    def values(self, X: FloatArray) -> FloatArray:
        """(rows, classes + 1), or NaN."""
        values = np.zeros((len(X), len(self.classes) + 1))
        if not self.covariances:
            return values + np.nan
        if self.model.quadratic:
            for k, covariance in enumerate(self.covariances):
                distance = _squares((X - self.means[k]) @ covariance.whitener)
                values[:, k] = np.log(self.priors[k]) - (distance + covariance.log_det) / 2
            return values
        middle, whitener = self.priors @ self.means, self.covariances[0].whitener
        means, Z = (self.means - middle) @ whitener, (X - middle) @ whitener
        values[:, :-1] = Z @ means.T - _squares(means) / 2 + np.log(self.priors)
        if self.model.solver != "svd":
            origin = (middle + self.centre) @ whitener
            values[:, -1] = (Z + origin / 2) @ origin
        return values if self.keeps_directions(means, 0.0, 1.0) else values + np.nan

    def keeps_directions(
        self, means: FloatArray, moved: Array | float, kept: Array | float
    ) -> BoolArray:
        """Whether LDA's svd solver is sure to drop no direction between the whitened means.

        They may move by `moved`, and the covariance may shrink to `kept` of itself.
        """
        rank = min(len(means) - 1, means.shape[1])
        if self.model.solver != "svd" or rank == 1:
            return np.asarray(self.model.solver != "svd" or _MARGIN * self.model.tol < 1)
        if not np.isfinite(means).all():
            return np.asarray(False)
        singular = np.linalg.svd(np.sqrt(self.priors)[:, None] * means, compute_uv=False)
        cutoff = _MARGIN * self.model.tol * (singular[0] + moved) / np.sqrt(kept)
        return np.asarray(singular[rank - 1] - moved > cutoff)


def _leave_one_out(
    model: Discriminant, X: FloatArray, y: Array, n_classes: int, centre: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Each row's values, and its share h of the covariance, which is NaN where they are unsure.

    With u the row's whitened deviation, the whitened covariance becomes I − γ u uᵀ: h = γ |u|².
    """
    members = [np.flatnonzero(y == k) for k in range(n_classes)]
    classes = [_Class(X.take(rows, axis=0)) for rows in members]
    values, shares = np.zeros((len(X), n_classes + 1)), np.full(len(X), np.nan)
    for k, rows in enumerate(members):
        fit = _Fit(model, classes, centre, without=k)
        if not fit.covariances:
            continue
        covariance = fit.covariances[k if model.quadratic else 0]
        U, growth = classes[k].deviations @ covariance.whitener, len(rows) / fit.counts[k]
        length, gamma = _squares(U), fit.weights[k] * growth
        kept = 1 - gamma * length
        sure = kept > max(_CANCELLED, 1 / covariance.room)
        if model.quadratic:
            own = fit.values(X.take(rows, axis=0))
            distance = growth**2 * length / kept + np.log(kept)
            own[:, k] = np.log(fit.priors[k]) - (distance + covariance.log_det) / 2
        else:
            own, full_rank = _linear_without(fit, k, U, length, gamma / kept)
            sure &= full_rank
        values[rows], shares[rows] = own, np.where(sure, 1 - kept, np.nan)
    return values, shares


def _linear_without(
    fit: _Fit, k: int, U: FloatArray, length: FloatArray, gain: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """LDA's values for the rows of class k, where the whitened inverse is I + gain u uᵀ."""

    def inner(A: FloatArray, a: Array | float, B: FloatArray, b: Array | float) -> FloatArray:
        """(vectors, rows) of (A + a u)ᵀ (I + gain u uᵀ) (B + b u)."""
        Au, Bu = A @ U.T, B @ U.T
        along = Bu + b * length
        plain = (A * B).sum(axis=1, keepdims=True) + b * Au + a * along
        return np.asarray(plain + gain * (Au + a * length) * along)

    middle, whitener = fit.priors @ fit.means, fit.covariances[0].whitener
    means = (fit.means - middle) @ whitener
    drift = fit.priors[k] / fit.counts[k]  # the middle moves by −drift u
    steps = drift - (indices(len(means)) == k)[:, None] / fit.counts[k]
    values = np.zeros((len(U), len(means) + 1))
    scores = inner(means[k] - means / 2, 1 + drift - steps / 2, means, steps)
    values[:, :-1] = (scores + np.log(fit.priors)[:, None]).T
    if fit.model.solver != "svd":
        origin = (middle + fit.centre)[None] @ whitener
        values[:, -1] = inner(means[k] + origin / 2, 1 + drift / 2, origin, -drift)[0]
    moved = np.sqrt(fit.priors[k] * length) / fit.counts[k]
    return values, fit.keeps_directions(means, moved, 1 / (1 + gain * length))


def _squares(matrix: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ij,ij->i", matrix, matrix))


def _link(model: Discriminant, n_classes: int) -> Link:
    def decision(values: FloatArray) -> FloatArray:
        return values[:, 1] - values[:, 0] if n_classes == 2 else values[:, :-1] + values[:, -1:]

    def proba(values: FloatArray) -> FloatArray:
        return probabilities(
            values[:, :-1] if model.quadratic or n_classes > 2 else decision(values)
        )

    def log_proba(values: FloatArray) -> FloatArray:
        if model.quadratic and QDA_HAS_EXACT_LOGARITHMS:
            return np.asarray(log_softmax(values[:, :-1], axis=1))
        found, floor = proba(values), 0.0 if model.quadratic else np.finfo(float).tiny
        return np.asarray(np.log(np.where(found == 0, floor, found)))

    return {
        "decision_function": decision,
        "predict": lambda values: values[:, :-1].argmax(axis=1),
        "predict_proba": proba,
        "predict_log_proba": log_proba,
    }
