"""One fit of naive Bayes on counts: the sums by class, and the linear scores that they give.

A row's score for a class is their joint log-likelihood.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import BoolArray, FloatArray
from fastcv.blocks.rows import DenseOrSparse
from fastcv.models.contract import Task
from fastcv.models.counts.spec import CountingBayes

LONG_ROW = 1e4
"""A score is a row's sum times differences of logarithms. A larger sum can cost the tolerance."""
# A class whose score leads by this much has a probability that rounds to 1.
_DECISIVE_LEAD = 40
# The relative error of a score, with room to spare.
_SCORE_ROUNDING = 1e-12


def class_sums(
    task: Task[CountingBayes], X: DenseOrSparse, weight: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the weighted column sums, (columns, classes), and each class's weight, (classes,).

    For `ComplementNB`, a class has the column sums of all the other classes.
    """
    weight_by_class = np.eye(task.n_classes)[task.target] * weight[:, None]
    counts = X.T @ weight_by_class
    if task.models[0].kind == "ComplementNB":
        counts = counts @ (1 - np.eye(task.n_classes))
    return np.ascontiguousarray(counts), weight_by_class.sum(axis=0)


def log_priors(model: CountingBayes, class_totals: FloatArray) -> FloatArray:
    """Return the log priors from the classes' weights, (..., classes). `ComplementNB` uses none."""
    if model.kind == "ComplementNB":
        return np.zeros(1)
    if model.priors is not None:
        return np.log(model.priors)
    if not model.fit_prior:
        class_totals = np.ones_like(class_totals)
    return np.log(class_totals / class_totals.sum(axis=-1, keepdims=True))


def linear_scores(
    model: CountingBayes, counts: FloatArray, class_totals: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the slopes, (columns, classes), and intercepts of the model with these `class_sums`.

    The row x has the joint log-likelihoods x · slopes + intercepts. For several models at once,
    `counts` may be (columns, models, classes).
    """
    smoothed = counts + model.alpha
    intercepts = log_priors(model, class_totals)
    if model.kind == "BernoulliNB":
        smoothed_totals = class_totals + 2 * model.alpha
        log_present = np.log(smoothed / smoothed_totals)
        log_absent = np.log((class_totals - counts + model.alpha) / smoothed_totals)
        return log_present - log_absent, intercepts + log_absent.sum(axis=0)
    log_shares = np.log(smoothed / smoothed.sum(axis=0))
    if model.kind != "ComplementNB":
        return log_shares, intercepts
    if model.norm:
        return log_shares / log_shares.sum(axis=0), intercepts
    return -log_shares, intercepts


def discard_close_races(scores: FloatArray, is_inexact: BoolArray) -> None:
    """Set to NaN, in place, the scores of each inexact row in which no class clearly wins.

    `scores` is (rows, classes). The probabilities of such a row hang on its scores' last digits.
    NaN gets its fold refitted.
    """
    runner_up, best = np.sort(scores[is_inexact], axis=1)[:, -2:].T
    is_close = best - runner_up < _DECISIVE_LEAD + _SCORE_ROUNDING * np.abs(best)
    scores[np.flatnonzero(is_inexact)[is_close]] = np.nan
