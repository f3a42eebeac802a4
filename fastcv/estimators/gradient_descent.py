"""Logistic regression by fixed steps, where the path taken is the model."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from fastcv.arrays import EPS, Array, BoolArray, FloatArray, IntArray
from fastcv.blocks.workers import Workers, start_workers
from fastcv.errors import warn
from fastcv.kernels.compiler import require_compiler
from fastcv.kernels.gradient_descent import take_steps

# Multiply-adds in one call of the kernel, which then takes about 0.05 s, and those in a sigmoid.
_CALL_WORK = 5e8
_SIGMOID_WORK = 20
# The relative change of rate that probes a path, and the part of its effect that rounding is
# taken to have: that of 45 ε.
_NUDGE = 1e-12
_ROUNDING_SHARE = 1e-2
# Rounding that grows to this, relative to the coefficients, is past the default tolerance.
_CHAOTIC = 1e-6
# Where all the steps after a missed stop add up to less than this, the miss doesn't matter.
_HARMLESS_DRIFT = 1e-9


class GradientDescentLogistic(ClassifierMixin, BaseEstimator):
    """The textbook's logistic regression: fixed steps down the summed, unpenalised log loss.

    More than two classes go one-vs-rest, and each class stops on its own. `fit` warns, and names
    a stable rate, if the steps are so large that the path is chaotic or ends up oscillating.

    Parameters
    ----------
    learning_rate : float, default 0.01
        A step is this times the gradient. The loss is a sum, so more rows need a smaller rate.
    max_iter : int, default 1000
        The most steps. Reaching it is part of the model, and gives no warning.
    tol : float, default 0.01
        Stop after a step that moves no coefficient, nor the intercept, by more than this.
    init : float, default 1.0
        Where every coefficient and the intercept start.

    Attributes
    ----------
    classes_ : ndarray
        The labels, sorted.
    coef_ : ndarray of shape (classes, columns)
        With two classes it has one row, for the second.
    intercept_, n_iter_ : ndarray
        The intercept, and the number of steps, for each row of `coef_`.
    n_features_in_ : int
        The number of columns of X.
    feature_names_in_ : ndarray
        Their names, if X had any.

    Examples
    --------
    >>> from fastcv import GradientDescentLogistic
    >>> model = GradientDescentLogistic(0.1).fit([[0], [1], [2], [3]], ["a", "a", "b", "b"])
    >>> model.predict([[0.5], [2.5]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        learning_rate: float = 0.01,
        max_iter: int = 1000,
        tol: float = 0.01,
        init: float = 1.0,
    ) -> None:
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.tol = tol
        self.init = init

    def fit(self, X: Any, y: Any) -> GradientDescentLogistic:
        """Descend on X (rows, columns) and labels y (rows,)."""
        require_compiler(type(self).__name__)
        schedule = self._checked_schedule()
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class, and logistic regression needs two or more")
        design, counts = with_intercept(X), class_signs(codes, len(classes))
        shape = len(counts), design.shape[1]
        with start_workers(1) as workers:
            safe_rate = 8 / largest_eigenvalue(design)
            problems = Problems(design, counts, np.zeros(shape), np.ones(shape))
            paths = descend(problems, schedule, safe_rate, workers)
        if not (safe_rate > 0 and np.isfinite(paths.coef).all()):
            raise ValueError("the descent overflows: rescale X, or lower learning_rate")
        if paths.unstable.any():
            warn_unstable(schedule.learning_rate, safe_rate, "on this data")
        self.classes_, self.n_iter_ = classes, paths.n_iter
        self.coef_, self.intercept_ = paths.coef[:, :-1], paths.coef[:, -1]
        return self

    def decision_function(self, X: Any) -> FloatArray:
        """Logits: (rows,) for two classes, or (rows, classes)."""
        check_is_fitted(self)
        logits = validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_.T
        logits += self.intercept_
        return logits[:, 0] if len(self.coef_) == 1 else logits

    def predict_proba(self, X: Any) -> FloatArray:
        """Each class's sigmoid, divided by the sum of them all."""
        return probabilities(self.decision_function(X))

    def predict(self, X: Any) -> Array:
        """The class with the largest probability."""
        codes = winners(self.decision_function(X))
        return self.classes_[codes]

    def _checked_schedule(self) -> Schedule:
        values: dict[str, Any] = {name: getattr(self, name) for name in Schedule._fields}
        for name, kind, allows, wanted in (
            ("learning_rate", Real, lambda v: 0 < v < np.inf, "a positive, finite number"),
            ("max_iter", Integral, lambda v: 0 < v < 2**63, "a positive integer"),
            ("tol", Real, lambda v: 0 <= v < np.inf, "a finite number, 0 or more"),
            ("init", Real, lambda v: abs(v) < np.inf, "a finite number"),
        ):
            if not (isinstance(values[name], kind) and allows(values[name])):
                raise ValueError(f"{name} must be {wanted}, not {values[name]!r}")
        rate, max_iter, tol, init = values.values()
        return Schedule(float(rate), int(max_iter), float(tol), float(init))


class Schedule(NamedTuple):
    learning_rate: float
    max_iter: int
    tol: float
    init: float


class Problems(NamedTuple):
    """Two-class problems on one design, as `take_steps` describes them."""

    design: FloatArray
    counts: Array
    shift: FloatArray
    scale: FloatArray


@dataclass(frozen=True)
class Paths:
    """Where each problem's descent ended."""

    coef: FloatArray
    n_iter: IntArray
    unstable: BoolArray
    rounding: FloatArray
    """How far rounding may have grown, relative to the coefficients. 0 at a safe rate."""
    close_call: BoolArray
    """Whether other rounding might have stopped the path at another step."""


def descend(
    problems: Problems, schedule: Schedule, safe_rate: FloatArray | float, workers: Workers
) -> Paths:
    """Above its `safe_rate`, a path is walked again at a nudged rate, to see if it stays put."""
    rate, max_iter, tol, init = schedule
    limit = np.full(len(problems.counts), max_iter, dtype=np.int64)
    coef, n_iter, stopped, margin, turned = _walk(problems, limit, rate, tol, init, workers)
    size = np.maximum(1, np.abs(coef).max(axis=1))
    risky, rounding = np.greater(rate, safe_rate), np.zeros(len(coef))
    if risky.any():
        twin = _walk(problems, n_iter * risky, rate * (1 + _NUDGE), -1.0, init, workers)[0]
        rounding = risky * _ROUNDING_SHARE * np.abs(twin - coef).max(axis=1) / size
    oscillates = ~stopped & (turned > 0.75 * n_iter)
    unstable = risky & (oscillates | ~(rounding <= _CHAOTIC))
    # A move is the rate times a sum whose terms add up to at most √(rows · largest eigenvalue).
    summed = rate * np.sqrt(len(problems.design) * 8 / safe_rate)
    noise = 64 * EPS * (size + summed) + 2 * rounding * size
    close_call = (margin <= noise) & (tol * max_iter > _HARMLESS_DRIFT)
    return Paths(coef, n_iter, unstable, rounding, close_call)


def _walk(
    problems: Problems, limit: IntArray, rate: float, tol: float, init: float, workers: Workers
) -> tuple[Array, ...]:
    """`take_steps` to the end, in calls that are short enough for Ctrl-C."""
    coef, step = np.full(problems.shift.shape, init), np.zeros(problems.shift.shape)
    n_iter, turned = np.zeros_like(limit), np.zeros_like(limit)
    stopped, margin = np.zeros(len(limit), dtype=bool), np.full(len(limit), np.inf)
    cost = max(8, len(limit)) * len(problems.design) * (2 * len(coef[0]) + _SIGMOID_WORK)
    while (left := np.where(stopped, 0, limit - n_iter)).any() and not workers.cancelled:
        allowed = np.minimum(left, int(_CALL_WORK / cost) + 1)
        coef, step, taken, met, near, turn = take_steps(*problems, coef, step, allowed, rate, tol)
        turned = np.where(turn > 0, n_iter + turn, turned)
        n_iter, stopped, margin = n_iter + taken, stopped | met, np.minimum(margin, near)
    return coef, n_iter, stopped, margin, turned


def with_intercept(X: FloatArray) -> FloatArray:
    design = np.ones((len(X), X.shape[1] + 1))
    design[:, :-1] = X
    return design


def class_signs(codes: IntArray, n_classes: int) -> Array:
    """(problems, rows): −1 where a row is in the problem's class, else 1."""
    positives = np.arange(n_classes) if n_classes > 2 else np.array([1])
    return np.where(codes == positives[:, None], np.int32(-1), np.int32(1))


def largest_eigenvalue(design: FloatArray) -> np.float64:
    """Of the Gram matrix. The loss curves by at most a quarter of it."""
    gram = design.T @ design if len(design) > design.shape[1] else design @ design.T
    return np.linalg.eigvalsh(gram)[-1] if np.isfinite(gram).all() else np.float64(np.inf)


def probabilities(logits: FloatArray) -> FloatArray:
    if logits.ndim == 1:
        return np.column_stack([expit(-logits), expit(logits)])
    return softmax(log_expit(logits), axis=1)


def winners(logits: FloatArray) -> IntArray:
    return (logits > 0).astype(np.int64) if logits.ndim == 1 else logits.argmax(axis=1)


def warn_unstable(rate: float, safe_rate: float, where: str) -> None:
    unit = 10 ** (np.floor(np.log10(safe_rate)) - 1)
    warn(
        f"learning_rate={rate:g} is too large to be stable {where}: the descent oscillates or "
        "magnifies rounding error, so the result is unreliable. "
        f"learning_rate={np.floor(safe_rate / unit) * unit:.2g} or less is stable."
    )
