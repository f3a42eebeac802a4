"""Small cases with known answers, where a plausible shortcut gives another."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold

from fastcv import cross_val_predict, cross_val_score, evaluate
from fastcv.compat.versions import sklearn_is_at_least
from tests import naive
from tests.cases import (
    ALTERNATING,
    BLANK,
    LABELS,
    LINE,
    TARGET,
    WEIGHTS,
    assert_within_contract,
    logits_of,
    scaled,
)

LR = LogisticRegression
EXACT = {"solver": "newton-cholesky", "tol": 1e-12}
LOO = naive.leave_out(range(6), 6)


def probabilities(model, X, y, **options):
    return cross_val_predict(model, X, y, cv="loo", method="predict_proba", **options)


@pytest.mark.parametrize("offset", [0, 1e9])
def test_penalty_is_not_rescaled_and_offsets_are_harmless(offset):
    assert probabilities(LR(), LINE + offset, LABELS)[0, 1] == pytest.approx(0.195313, abs=1e-6)


def test_weights_are_not_normalised():
    doubled = evaluate(LR(), LINE, LABELS, cv=[(range(6), [0, 1])], sample_weight=[2] * 6)
    assert np.diff(logits_of(doubled))[0] == pytest.approx(0.913974, abs=1e-6)


@pytest.mark.parametrize(
    ("options", "intercept", "slope"),
    [
        ({}, -1.917634, 0.767054),
        (naive.strength(np.inf), -2.5 * 1.2140276, 1.214028),
        ({"solver": "liblinear", "tol": 1e-12}, -0.586975, 0.412375),
        ({"solver": "liblinear", "tol": 1e-12, "intercept_scaling": 100}, -1.917096, 0.766910),
    ],
)
@pytest.mark.filterwarnings("ignore:.*(liblinear|intercept_scaling). was deprecated:FutureWarning")
def test_objective_is_that_of_the_solver_and_penalty(options, intercept, slope):
    result = evaluate(LR(**options), LINE, LABELS, cv=[(range(6), [0, 1])])
    table = result.predictions
    logits = np.log(table["probability_1"] / table["probability_0"]).to_numpy()
    assert_within_contract(logits, np.array([intercept, intercept + slope]))


@pytest.mark.filterwarnings("ignore:.*penalty")
@pytest.mark.skipif("penalty" not in LR().get_params(), reason="this scikit-learn has no penalty")
def test_explicit_penalty_wins_over_C():
    ours, theirs = (
        evaluate(model, LINE, LABELS, cv=LOO[:1], engine="fast")
        for model in (LR(penalty=None, C=0.01), LR(**naive.strength(np.inf)))
    )
    assert_within_contract(logits_of(ours), logits_of(theirs))


def test_default_solver_gives_the_optimum_on_raw_data():
    scores = cross_val_score(LR(), *load_breast_cancer(return_X_y=True), cv=5)
    assert round(scores.mean(), 4) == 0.9508


def test_balanced_weights_are_made_in_each_fold():
    assert_allclose(probabilities(LR(class_weight="balanced"), BLANK, ALTERNATING), 0.5)


def test_fold_that_loses_a_third_class_is_binary():
    y = [0, 0, 1, 0, 1, 2]
    with pytest.warns(RuntimeWarning, match="Number of classes"):
        assert_allclose(probabilities(LR(**EXACT), LINE, y)[5], [0.195313, 0.804687, 0], atol=1e-6)
    with pytest.warns(RuntimeWarning), pytest.raises(ValueError, match="Only 2 class"):
        cross_val_predict(LR(), LINE, y, cv="loo", method="decision_function")


def test_fold_with_one_class_fails_alone():
    y = [0, 0, 0, 0, 0, 1]
    with pytest.warns(FitFailedWarning):
        assert_array_equal(cross_val_score(LR(), LINE, y, cv="loo", error_score=-1), [1] * 5 + [-1])
    with pytest.warns(FitFailedWarning, match="1 of 6"):
        result = evaluate(LR(), LINE, y, cv="loo")
    assert (result.engine, result.n_rescued) == ("logistic", 1)
    assert_array_equal(result.fold_scores["accuracy"], [1] * 5 + [np.nan])
    with pytest.raises(ValueError, match="class"):
        cross_val_predict(LR(), LINE, y, cv="loo")


def test_logit_of_zero_predicts_the_first_class():
    X, y = np.r_[LINE, [[0.0]]], np.array(["a", "b"])[[*LABELS, 1]]
    assert cross_val_predict(LR(fit_intercept=False), X, y, cv="loo")[6] == "a"


@pytest.mark.parametrize(
    ("weighted", "expected"),
    [([], 1.1), (["ridge"], 0.216216), (["ridge", "standardscaler"], 0.260119)],
)
def test_scaler_is_fitted_in_the_fold_with_its_own_weights(weighted, expected):
    params = {f"{step}__sample_weight": WEIGHTS for step in weighted}
    ours = cross_val_predict(scaled(Ridge()), LINE, TARGET, cv="loo", params=params)
    assert ours[0] == pytest.approx(expected, abs=1e-6)


def test_pipeline_refuses_bare_sample_weight():
    with pytest.raises(ValueError, match="sample_weight"):
        probabilities(scaled(LR()), LINE, LABELS, params={"sample_weight": WEIGHTS})


@pytest.mark.parametrize(
    "column", [[0.1] * 5 + [7], [0, 1, 2, 3, 4, 1e10]], ids=["constant", "outlier"]
)
def test_row_that_holds_all_the_variance_equals_a_refit(column):
    X, model = np.c_[LINE[::-1] ** 2, column], scaled(LR())
    ours = cross_val_predict(model, X, LABELS, cv="loo", method="decision_function")
    theirs = naive.responses(naive.converged(model), X, LABELS, LOO, "decision_function")
    assert_within_contract(ours, theirs)


def test_sampler_in_a_pipeline_is_not_skipped():
    pipeline = pytest.importorskip("imblearn.pipeline")
    sampler = pytest.importorskip("imblearn.over_sampling").RandomOverSampler(random_state=0)
    assert_allclose(
        probabilities(pipeline.make_pipeline(sampler, LR()), BLANK, np.arange(20) < 5), 0.5
    )


def test_integer_cv_is_stratified_and_unshuffled():
    X, y = load_iris(return_X_y=True)
    assert_allclose(cross_val_score(LR(**EXACT), X, y, cv=3), [0.98, 0.96, 0.98])
    assert_array_equal(cross_val_score(LR(**EXACT), X, y, cv=KFold(3)), 0)
    with pytest.raises(ValueError, match="n_splits=150"):
        cross_val_score(LR(), X, y, cv=150)


@pytest.mark.parametrize("y", [[0, 0, 0, 1, 1, 1], LABELS], ids=["every fold", "two folds"])
def test_separable_folds_warn_and_use_the_model_as_given(y):
    model = LR(**naive.strength(np.inf))
    with pytest.warns(UserWarning, match="no unique finite optimum"):
        ours = cross_val_predict(model, LINE, y, cv="loo", method="decision_function")
    assert_allclose(
        ours[2:4], naive.responses(model, LINE, np.array(y), LOO[2:4], "decision_function")
    )


def test_finite_fold_beside_separable_ones_is_exact():
    with pytest.warns(UserWarning, match="separable"):
        result = evaluate(LR(**naive.strength(np.inf)), LINE, LABELS, cv="loo")
    assert (result.engine, result.n_rescued) == ("logistic", 2)
    assert logits_of(result)[0] == pytest.approx(-2.648587, rel=1e-6)


def test_class_of_zero_weight_still_counts():
    result = evaluate(
        LR(**EXACT), LINE, [0, 0, 1, 0, 1, 2], cv=[(range(6), [5])], sample_weight=[1] * 5 + [0]
    )
    assert result.predictions["probability_1"][0] == pytest.approx(0.861079, abs=1e-6)


@pytest.mark.skipif(not sklearn_is_at_least(1, 9), reason="older releases divide by zero")
def test_training_fold_of_zero_weight_is_a_failed_fit():
    splits, weight = [([0, 2], [1]), ([1, 3, 4, 5], [0])], np.array([0, 1, 0, 1, 1, 1.0])
    with pytest.warns(FitFailedWarning):
        scores = cross_val_score(LR(), LINE, LABELS, cv=splits, params={"sample_weight": weight})
    assert_array_equal(scores, [np.nan, 1])


def test_pooled_auc_with_no_signal_is_at_chance():
    result = evaluate(LR(), BLANK, ALTERNATING, cv="loo", scoring=["roc_auc", "accuracy"])
    assert_allclose(result.predictions["probability_1"], (10 - ALTERNATING) / 19, atol=1e-6)
    assert result.pooled_scores == {"roc_auc": 0.5, "accuracy": 0}
