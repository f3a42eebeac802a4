"""The metrics that fastcv computes itself, by name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.metrics import averages, calibration, classification, ranking, regression
from fastcv.metrics.held_out import HeldOut

_PROBABILITIES = ("predict_proba",)
_SCORES = ("decision_function", "predict_proba")
# Cells in a table of folds by classes: 8 MB, where leave-one-out could take gigabytes.
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Metric:
    function: Callable[[HeldOut], FloatArray]
    task: Literal["classes", "two classes", "numbers"]
    methods: tuple[str, ...] = ("predict",)
    """It uses the first of these that the model has."""
    row_mean: bool = False
    """It is a mean over rows, and so has a meaning on a fold of one row."""
    uses_positive: bool = False
    """Its value depends on which class is the positive one."""
    loss: bool = False
    """Lower is better."""
    sign: int = 1

    def __call__(self, held: HeldOut) -> FloatArray:
        with np.errstate(divide="ignore", invalid="ignore"):
            values = self._in_runs(held)
        return values if self.sign > 0 else np.negative(values, out=values)

    def _in_runs(self, held: HeldOut) -> FloatArray:
        size = max(1, _CELLS_AT_ONCE // max(1, held.n_classes))
        tallies = held.n_classes and self.methods == ("predict",) and not self.row_mean
        if not tallies or len(held.folds) <= size:
            return self.function(held)
        runs = (held.of_folds(first, first + size) for first in range(0, len(held.folds), size))
        return np.concatenate([self.function(run) for run in runs])

    @property
    def only_pooled(self) -> bool:
        """Whether its mean over small folds is biased, so that only the pooled value is shown.

        R² then falls without limit, RMSE comes out too low, and average precision too high.
        """
        if self.task == "numbers":
            return not self.row_mean
        return self.function is ranking.average_precision

    def why_undefined(self, held: HeldOut) -> str | None:
        """Name a held-out row that lies outside the metric's domain, if there is one."""
        if isinstance(self.function, partial) and self.function.func is regression.deviance:
            return regression.why_no_deviance(self.function.args[0], held)
        return None

    def suits(self, n_classes: int) -> bool:
        """Whether it is defined for this many classes; a numeric target has 0."""
        return {"classes": n_classes > 1, "two classes": n_classes == 2, "numbers": n_classes == 0}[
            self.task
        ]


def _of_positive(function: Callable[[HeldOut], FloatArray]) -> Metric:
    return Metric(function, "two classes", uses_positive=True)


def deviance(power: float) -> Metric:
    return Metric(partial(regression.deviance, power), "numbers", row_mean=True, loss=True)


METRICS = {
    "accuracy": Metric(classification.accuracy, "classes", row_mean=True),
    "error_rate": Metric(classification.error_rate, "classes", row_mean=True, loss=True),
    "balanced_accuracy": Metric(classification.balanced_accuracy, "classes"),
    "matthews_corrcoef": Metric(classification.matthews_corrcoef, "classes"),
    "precision": _of_positive(classification.precision),
    "recall": _of_positive(classification.recall),
    "sensitivity": _of_positive(classification.recall),
    "specificity": _of_positive(classification.specificity),
    "f1": _of_positive(classification.f1),
    "roc_auc": Metric(ranking.roc_auc, "two classes", _SCORES),
    "roc_auc_ovr": Metric(ranking.roc_auc_ovr, "classes", _PROBABILITIES),
    "roc_auc_ovr_weighted": Metric(ranking.roc_auc_ovr_weighted, "classes", _PROBABILITIES),
    "sensitivity_macro": Metric(partial(averages.macro, averages.recall), "classes"),
    "specificity_macro": Metric(partial(averages.macro, averages.specificity), "classes"),
    "average_precision": Metric(
        ranking.average_precision, "two classes", _SCORES, uses_positive=True
    ),
    "log_loss": Metric(
        classification.log_loss, "classes", _PROBABILITIES, row_mean=True, loss=True
    ),
    "brier_score": Metric(
        classification.brier_score, "classes", _PROBABILITIES, row_mean=True, loss=True
    ),
    "calibration_slope": Metric(calibration.slope, "two classes", _PROBABILITIES),
    "calibration_intercept": Metric(
        calibration.intercept, "two classes", _PROBABILITIES, uses_positive=True
    ),
    "mse": Metric(regression.mse, "numbers", row_mean=True, loss=True),
    "rmse": Metric(regression.rmse, "numbers", loss=True),
    "mae": Metric(regression.mae, "numbers", row_mean=True, loss=True),
    "poisson_deviance": deviance(1),
    "gamma_deviance": deviance(2),
    "tweedie_deviance": deviance(0),  # `evaluate` gives it the model's own power
    "r2": Metric(regression.r2, "numbers"),
    "q2": Metric(regression.r2, "numbers"),
}
for _score in (averages.precision, averages.recall, averages.f1):
    METRICS |= {
        f"{_score.__name__}_macro": Metric(partial(averages.macro, _score), "classes"),
        f"{_score.__name__}_weighted": Metric(partial(averages.weighted, _score), "classes"),
        # With one label a row, each error is one false positive and one false negative.
        f"{_score.__name__}_micro": METRICS["accuracy"],
    }

# scikit-learn's name for the negative of each loss.
NEGATED = {
    "log_loss": "neg_log_loss",
    "brier_score": "neg_brier_score",
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "poisson_deviance": "neg_mean_poisson_deviance",
    "gamma_deviance": "neg_mean_gamma_deviance",
}
METRICS |= {name: replace(METRICS[loss], loss=False, sign=-1) for loss, name in NEGATED.items()}

_SHORT_NAMES = {"acc": "accuracy", "sn": "sensitivity", "sp": "specificity"}
_SHORT_NAMES |= {"mcc": "matthews_corrcoef", "auc": "roc_auc"}


def full_name(name: str) -> str:
    return _SHORT_NAMES.get(name.lower(), name)


def metric_named(name: str, n_classes: int) -> Metric | None:
    """Of more than two classes, sensitivity and specificity are means over them."""
    averaged = n_classes > 2 and full_name(name) in ("sensitivity", "specificity")
    return METRICS.get(full_name(name) + "_macro" * averaged)
