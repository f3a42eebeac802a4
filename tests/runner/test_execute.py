from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge

import fastcv
from fastcv.models.ridge import solver
from tests import naive
from tests.cases import TABLE

X, NUMBERS, y = TABLE


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_rescued_whatever_the_engine_says(monkeypatch, poison):
    def poisoned(task, solve=solver.solve):
        for batch in solve(task):
            values = batch.values.copy()
            values[:, 50] = poison
            yield replace(batch, values=values)

    monkeypatch.setattr(solver, "solve", poisoned)
    result = fastcv.evaluate(Ridge(), X, NUMBERS, cv=ms.KFold(3))
    assert (result.engine, result.n_rescued) == ("ridge", 1)
    expected = naive.responses(Ridge(), X, NUMBERS, ms.KFold(3).split(X))
    assert_allclose(result.predictions["prediction"], expected)


def test_a_masked_fill_value_leaves_the_accuracy_alone():
    stream = np.random.RandomState(0)
    A = stream.randn(20000, 4)
    labels = (2 * A[:, 0] + stream.logistic(size=20000) > 0) * 1
    A[7, 0], weight = 1e22, np.arange(20000) != 7
    result = fastcv.evaluate(LogisticRegression(), A, labels, cv="loo", sample_weight=weight)
    assert result.engine == "logistic"
    assert result.pooled_scores["accuracy"][0] == pytest.approx(0.7738, abs=5e-5)


def test_a_result_whose_folds_were_all_rescued_says_so():
    levered = np.c_[X[:20], np.eye(20)[:, :3]]
    result = fastcv.evaluate(
        LinearRegression(), levered, NUMBERS[:20], cv=naive.leave_out([0, 1], 20)
    )
    assert result.n_rescued == 2
    assert "could not vouch for any fold" in result.reason
    assert result.reason in str(result)


@pytest.mark.parametrize("function", [fastcv.evaluate, fastcv.cross_val_score])
def test_an_error_that_hits_all_folds_stops_at_the_limit(function, monkeypatch):
    calls, fit = [], LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda *args: calls.append(1) or fit(*args))
    many = np.random.default_rng(0).normal(size=(4000, 2))
    with pytest.raises(ValueError, match=r"All the 100 fits failed.*limit.*continuous"):
        function(LogisticRegression(), many, many[:, 0], cv="loo")
    assert len(calls) == 100


def test_a_long_run_of_early_failures_is_not_taken_for_all():
    labels, many = np.arange(300) > 100, np.random.default_rng(0).normal(size=(300, 2))
    model, cv = LogisticRegression(tol=0.1), ms.TimeSeriesSplit(250, test_size=1)
    with pytest.warns(FitFailedWarning, match="52 fits failed"):
        scores = fastcv.cross_val_score(model, many, labels, cv=cv)
    assert np.isnan(scores).tolist() == [True] * 52 + [False] * 198


@pytest.mark.parametrize(
    "target",
    [pd.DataFrame(X[:, :2] ** 2).convert_dtypes(), pd.Series(NUMBERS, dtype=object)],
    ids=["nullable", "object"],
)
def test_numbers_in_any_type_are_a_numeric_target(target):
    floats = np.asarray(target, dtype=float)
    ours, plain = (fastcv.evaluate(Ridge(), X, y, cv=3) for y in (target, floats))
    assert (ours.engine, ours.press) == ("ridge", plain.press)
    ours, plain = (fastcv.select_components(PLSRegression(), X, y) for y in (target, floats))
    assert_allclose(ours.press, plain.press)


@pytest.mark.parametrize("training", [False, True])
def test_a_fold_with_no_training_rows_fails_as_in_scikit_learn(training):
    rows = np.arange(120)
    options = {
        "cv": [(rows[:30], rows[30:]), (rows[:0], rows[:15])],
        "return_train_score": training,
    }
    with pytest.warns(FitFailedWarning):
        result = fastcv.cross_validate(Ridge(fit_intercept=False), X, NUMBERS, **options)
    assert np.isnan(result["test_score"]).tolist() == [False, True]
