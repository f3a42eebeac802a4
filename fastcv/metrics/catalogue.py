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
_DECISIONS_OR_PROBABILITIES = ("decision_function", "predict_proba")
# Cells in a table of folds by classes: 8 MB, where leave-one-out could take gigabytes.
_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True)
class Metric:
    """A way to score held-out rows, and what the rest of fastcv needs to know about it."""

    function: Callable[[HeldOut], FloatArray]
    """It returns a score for each fold, (folds,), with NaN where that is undefined."""
    task: Literal["classes", "two classes", "numbers"]
    """The kind of target that it can score."""
    methods: tuple[str, ...] = ("predict",)
    """The estimator's methods whose response it can score. It uses the first that the model has."""
    row_mean: bool = False
    """Whether it is a mean over rows, and so has a meaning on a fold of one row."""
    uses_positive: bool = False
    """Whether its value depends on which class is the positive one."""
    loss: bool = False
    """Whether a lower value is better, once the sign is applied."""
    sign: int = 1
    """It is −1 to negate the function's value, as scikit-learn's "neg_" scorers do."""

    def __call__(self, held: HeldOut) -> FloatArray:
        """Return the score of each fold, (folds,), with NaN where it is undefined."""
        with np.errstate(divide="ignore", invalid="ignore"):
            scores = self._score_in_batches(held)
        if self.sign < 0:
            np.negative(scores, out=scores)
        return scores

    def _score_in_batches(self, held: HeldOut) -> FloatArray:
        """Call the function, on a batch of folds at a time if it tabulates folds by classes."""
        makes_tables = held.n_classes > 0 and self.methods == ("predict",) and not self.row_mean
        if not makes_tables:
            return self.function(held)
        batch_size = max(1, _CELLS_AT_ONCE // held.n_classes)
        if len(held.folds) <= batch_size:
            return self.function(held)
        scores = [
            self.function(held.of_folds(first, first + batch_size))
            for first in range(0, len(held.folds), batch_size)
        ]
        return np.concatenate(scores)

    @property
    def only_pooled(self) -> bool:
        """Whether its mean over small folds is biased, so that only the pooled value is shown.

        R² then falls without limit, RMSE comes out too low, and average precision too high.
        """
        if self.task == "numbers":
            return not self.row_mean
        return self.function is ranking.average_precision

    def why_undefined(self, held: HeldOut) -> str | None:
        """Return a sentence that names a held-out row outside the metric's domain, or else None.

        Only a deviance has such a domain.
        """
        if isinstance(self.function, partial) and self.function.func is regression.deviance:
            (power,) = self.function.args
            return regression.why_no_deviance(power, held)
        return None

    def suits(self, n_classes: int) -> bool:
        """Return whether it is defined for this many classes. A numeric target has 0."""
        if self.task == "numbers":
            return n_classes == 0
        if self.task == "two classes":
            return n_classes == 2
        return n_classes > 1


def _of_positive_class(function: Callable[[HeldOut], FloatArray]) -> Metric:
    """Return a metric of predicted labels that scores the positive class of two."""
    return Metric(function, "two classes", uses_positive=True)


def deviance(power: float) -> Metric:
    """Return the mean Tweedie deviance of this power, as a metric."""
    return Metric(partial(regression.deviance, power), "numbers", row_mean=True, loss=True)


METRICS = {
    "accuracy": Metric(classification.accuracy, "classes", row_mean=True),
    "error_rate": Metric(classification.error_rate, "classes", row_mean=True, loss=True),
    "balanced_accuracy": Metric(classification.balanced_accuracy, "classes"),
    "matthews_corrcoef": Metric(classification.matthews_corrcoef, "classes"),
    "precision": _of_positive_class(classification.precision),
    "recall": _of_positive_class(classification.recall),
    "sensitivity": _of_positive_class(classification.recall),
    "specificity": _of_positive_class(classification.specificity),
    "f1": _of_positive_class(classification.f1),
    "roc_auc": Metric(ranking.roc_auc, "two classes", _DECISIONS_OR_PROBABILITIES),
    "roc_auc_ovr": Metric(ranking.roc_auc_ovr, "classes", _PROBABILITIES),
    "roc_auc_ovr_weighted": Metric(ranking.roc_auc_ovr_weighted, "classes", _PROBABILITIES),
    "sensitivity_macro": Metric(partial(averages.macro, averages.recall), "classes"),
    "specificity_macro": Metric(partial(averages.macro, averages.specificity), "classes"),
    "average_precision": Metric(
        ranking.average_precision, "two classes", _DECISIONS_OR_PROBABILITIES, uses_positive=True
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
    "poisson_deviance": deviance(power=1),
    "gamma_deviance": deviance(power=2),
    "tweedie_deviance": deviance(power=0),  # `evaluate` gives it the model's own power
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

_SHORT_NAMES = {
    "acc": "accuracy",
    "sn": "sensitivity",
    "sp": "specificity",
    "mcc": "matthews_corrcoef",
    "auc": "roc_auc",
}


def full_name(name: str) -> str:
    """Expand a short name such as "AUC", in either case. Any other name is returned as it is."""
    return _SHORT_NAMES.get(name.lower(), name)


def metric_named(name: str, n_classes: int) -> Metric | None:
    """Return the metric with this full or short name, or None if fastcv has none.

    For more than two classes, sensitivity and specificity are their means over the classes.
    """
    name = full_name(name)
    if n_classes > 2 and name in ("sensitivity", "specificity"):
        name += "_macro"
    return METRICS.get(name)
