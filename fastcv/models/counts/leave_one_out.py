"""Leave-one-out in closed form: a row changes the counts only in the columns that it has."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray
from fastcv.blocks.rows import DenseOrSparse
from fastcv.models.contract import Task
from fastcv.models.counts import kernels
from fastcv.models.counts.fit import LONG_ROW, class_sums, discard_close_races, log_priors
from fastcv.models.counts.spec import CountingBayes

# A subtraction has lost too many digits if it leaves under this part of a class's weight, or under
# this part of the sum of its counts, whose logarithm is then multiplied by the row's sum.
_MIN_WEIGHT_SHARE = 1e-4
_MIN_COUNT_SHARE = 1e-3
# Below this, float64 holds every whole number exactly.
_EXACT_INTEGERS = 2.0**53


def has_closed_form(task: Task[CountingBayes], X: DenseOrSparse, weight: FloatArray) -> bool:
    """Return whether `CountsWithoutEachRow` can solve the folds.

    They must each hold out one row and train on the rest. `BernoulliNB` also needs equal weights
    and an X of zeros and ones.
    """
    if not (task.folds.complementary and task.folds.test_sets.single_rows):
        return False
    if task.models[0].kind == "BernoulliNB":
        entries = X if isinstance(X, np.ndarray) else X.data
        return bool(np.ptp(weight) == 0 and np.isin(entries, [0, 1]).all())
    return True


class CountsWithoutEachRow:
    """Scores each held-out row by the counts of all rows, less that row's own."""

    def __init__(self, task: Task[CountingBayes], X: sparse.csr_array, weight: FloatArray) -> None:
        """Add up X, and keep its held-out rows. `weight` has an entry for each row of X."""
        held_out = task.folds.test_sets.rows
        self._counts, self._class_totals = class_sums(task, X, weight)
        self._X = X if task.folds.is_leave_one_out else X[held_out]
        self._row_starts = self._X.indptr.astype(np.int64)
        self._columns = self._X.indices.astype(np.int64)
        self._labels = task.target[held_out]
        self._weight = weight[held_out]
        self._row_sums = self._X @ np.ones((X.shape[1], 1))
        # These two are (held-out rows, classes).
        self._in_class = np.eye(task.n_classes)[self._labels]
        self._training_totals = self._class_totals - self._in_class * self._weight[:, None]
        has_fractions = (self._X.data % 1).any() or (weight % 1).any()
        self._subtracts_exactly = not has_fractions and self._counts.sum() < _EXACT_INTEGERS

    def scores(self, model: CountingBayes) -> FloatArray:
        """Return the joint log-likelihoods, (held-out rows, classes), or NaN where they cancel.

        The solver fits a fold with NaN again, from its own training rows.
        """
        if model.kind == "BernoulliNB":
            likelihoods = self._bernoulli(model.alpha)
        else:
            likelihoods = self._multinomial(model)
        keeps_digits = self._training_totals > _MIN_WEIGHT_SHARE * self._class_totals
        training_totals = np.where(keeps_digits, self._training_totals, np.nan)
        scores = likelihoods + log_priors(model, training_totals)
        discard_close_races(scores, is_inexact=self._row_sums[:, 0] > LONG_ROW)
        return scores

    def _bernoulli(self, alpha: float) -> FloatArray:
        """Return `BernoulliNB`'s log-likelihoods, (held-out rows, classes).

        In its own class, a row is missing from the count of ones in each column that it has, and
        from the count of zeros in each that it lacks. All rows have the same weight.
        """
        ones = self._counts
        zeros = self._class_totals - ones

        def log_numerators(removed_weight: float) -> FloatArray:
            log_ones = np.log(np.maximum(ones - removed_weight, 0) + alpha)
            log_zeros = np.log(np.maximum(zeros - removed_weight, 0) + alpha)
            return self._X @ (log_ones - log_zeros) + log_zeros.sum(axis=0)

        in_own_class = log_numerators(removed_weight=self._weight[0])
        in_other_classes = log_numerators(removed_weight=0.0)
        log_denominators = self._X.shape[1] * np.log(self._training_totals + 2 * alpha)
        return np.where(self._in_class, in_own_class, in_other_classes) - log_denominators

    def _multinomial(self, model: CountingBayes) -> FloatArray:
        """Return `MultinomialNB`'s or `ComplementNB`'s log-likelihoods, (held-out rows, classes).

        Both follow from Σ x log θ over the columns, where θ is a smoothed count divided by their
        sum.
        """
        n_columns = self._X.shape[1]
        is_complement = model.kind == "ComplementNB"
        log_counts = np.log(self._counts + model.alpha)
        log_numerators, log_count_changes = kernels.without_each(
            self._row_starts,
            self._columns,
            self._X.data,
            self._labels,
            self._weight,
            self._counts,
            log_counts,
            model.alpha,
            is_complement,
            self._subtracts_exactly,
        )
        is_counted = 1 - self._in_class if is_complement else self._in_class
        overall_sums = self._counts.sum(axis=0) + n_columns * model.alpha
        sums = overall_sums - is_counted * self._weight[:, None] * self._row_sums
        log_sums = np.log(np.where(sums > _MIN_COUNT_SHARE * overall_sums, sums, np.nan))
        likelihoods = log_numerators - self._row_sums * log_sums
        if model.norm:  # divide by Σ log θ
            return likelihoods / (log_counts.sum(axis=0) + log_count_changes - n_columns * log_sums)
        return -likelihoods if is_complement else likelihoods
