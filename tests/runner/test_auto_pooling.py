"""A search pools a metric that its folds can't score, and only such a metric."""

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge, RidgeClassifier
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeRegressor

import fastcv
from tests import naive
from tests.cases import TABLE, scaled, strengths, two_classes

X, LABELS = two_classes(30)
NUMBERS = X @ [1.0, 0.3, 0.1] + np.random.default_rng(0).standard_normal(30)
ALPHAS = {"alpha": [1e6, 1]}
LOO = ms.LeaveOneOut()
MSE = "neg_mean_squared_error"


def pools(names):
    return pytest.warns(UserWarning, match=f"give no {names} to rank candidates by")


def pooled_by_refits(model, grid, y, metric, method="predict"):
    scores = []
    for params in ms.ParameterGrid(grid):
        candidate = naive.converged(clone(model).set_params(**params))
        scores.append(metric(y, naive.responses(candidate, X, y, LOO.split(X), method)))
    return scores


@pytest.mark.parametrize(
    ("model", "grid", "engine"),
    [
        (Ridge(), ALPHAS, "ridge"),
        (Pipeline([("m", Ridge())]), {"m": [Ridge(1e6), Ridge()]}, "ridge"),
        (DecisionTreeRegressor(random_state=0), {"min_samples_leaf": [29, 5]}, "refit"),
    ],
)
def test_r2_under_leave_one_out_is_pooled(model, grid, engine):
    with pools("r2"):
        search = fastcv.GridSearchCV(model, grid, cv="loo").fit(X, NUMBERS)
    expected = pooled_by_refits(model, grid, NUMBERS, metrics.r2_score)
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected)
    assert (search.best_index_, search.engine_) == (1, engine)
    assert search.score(X, NUMBERS) == search.best_estimator_.score(X, NUMBERS)


def test_a_log_linear_model_pools_its_own_score():
    counts = np.exp(NUMBERS / 2).round()
    with pools(".*d2_tweedie_score.*"):
        search = fastcv.GridSearchCV(PoissonRegressor(), ALPHAS, cv="loo").fit(X, counts)
    expected = pooled_by_refits(
        PoissonRegressor(), ALPHAS, counts, lambda *pair: metrics.d2_tweedie_score(*pair, power=1)
    )
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected, abs=1e-6)


def test_a_score_of_the_users_own_is_not_taken_for_r2():
    class ByError(Ridge):
        def score(self, X, y):
            return -np.abs(self.predict(X) - y).mean()

    with pytest.warns(UndefinedMetricWarning):
        ours = fastcv.GridSearchCV(ByError(), ALPHAS, cv=LOO).fit(X, NUMBERS)
    assert (
        ours.best_score_ == ms.GridSearchCV(ByError(), ALPHAS, cv=LOO).fit(X, NUMBERS).best_score_
    )


@pytest.mark.parametrize("error_score", [np.nan, "raise", 0])
@pytest.mark.parametrize(
    ("scoring", "metric", "method"),
    [
        ("neg_log_loss", lambda *pair: -metrics.log_loss(*pair), "predict_proba"),
        ("matthews_corrcoef", metrics.matthews_corrcoef, "predict"),
        (metrics.make_scorer(metrics.cohen_kappa_score), metrics.cohen_kappa_score, "predict"),
    ],
)
def test_a_metric_that_fails_or_is_constant_on_one_row_is_pooled(
    scoring, metric, method, error_score
):
    grid = strengths([1e-4, 1])
    options = {"cv": "loo", "scoring": scoring, "error_score": error_score}
    with pools(".*"):
        search = fastcv.GridSearchCV(LogisticRegression(), grid, **options).fit(X, LABELS)
    expected = pooled_by_refits(LogisticRegression(), grid, LABELS, metric, method)
    assert search.cv_results_["mean_test_score"] == pytest.approx(expected, abs=1e-6)


RARE = (np.argsort(np.argsort(NUMBERS)) >= 27) * 1


@pytest.mark.parametrize(
    ("y", "cv", "groups"),
    [
        (LABELS, LOO, None),
        (LABELS, ms.LeaveOneGroupOut(), 2 * (np.arange(30) % 3) + LABELS),
        (RARE, ms.KFold(5), None),  # one fold without a positive makes every mean NaN
    ],
)
def test_auc_is_pooled_where_folds_have_one_class(y, cv, groups):
    def search(scoring):
        made = fastcv.GridSearchCV(RidgeClassifier(), ALPHAS, cv=cv, scoring=scoring)
        return made.fit(X, y, groups=groups)

    with pools("roc_auc"):
        means = search("roc_auc").cv_results_["mean_test_score"]
    assert np.isfinite(means).all()
    assert means == pytest.approx(search(fastcv.pooled("roc_auc")).cv_results_["mean_test_score"])


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
@pytest.mark.parametrize(
    ("model", "y", "scoring", "cv"),
    [
        (Ridge(), NUMBERS, "neg_median_absolute_error", LOO),
        (Ridge(), NUMBERS, metrics.make_scorer(metrics.mean_pinball_loss, alpha=1), LOO),
        (Ridge(), NUMBERS, "r2", ms.KFold(15)),
        (RidgeClassifier(), LABELS, metrics.make_scorer(metrics.accuracy_score), LOO),
        (RidgeClassifier(), RARE, "balanced_accuracy", ms.KFold(5)),
    ],
)
def test_a_metric_that_ranks_on_the_folds_is_left_alone(model, y, scoring, cv):
    ours, theirs = (
        module.GridSearchCV(model, ALPHAS, cv=cv, scoring=scoring).fit(X, y)
        for module in (fastcv, ms)
    )
    for key in ("split0_test_score", "mean_test_score"):
        assert ours.cv_results_[key] == pytest.approx(theirs.cv_results_[key])


def test_of_several_metrics_only_the_unrankable_ones_are_pooled():
    options = {"cv": LOO, "scoring": [MSE, "r2", "explained_variance"], "refit": "r2"}
    search = fastcv.RandomizedSearchCV(
        Ridge(), {"alpha": loguniform(0.1, 1e3)}, n_iter=3, random_state=0, **options
    )
    with pools("r2, explained_variance"):
        results = search.fit(X, NUMBERS).cv_results_
    assert results["mean_test_r2"] == pytest.approx(1 + results[f"mean_test_{MSE}"] / NUMBERS.var())
    assert (results[f"std_test_{MSE}"] > 0).all()
    assert search.score(X, NUMBERS) == metrics.r2_score(NUMBERS, search.predict(X))


@pytest.mark.parametrize("module", [ms, fastcv])
@pytest.mark.parametrize("weight", [None, np.ones(30)])  # with weights, folds are not joined
def test_a_nested_search_pools_too_and_says_so_once(module, weight):
    grid = {"ridge__alpha": [1e6, 30, 3, 0.1]}
    search = module.GridSearchCV(scaled(Ridge()), grid, cv=LOO)
    with pools("r2") as caught:
        result = fastcv.evaluate(search, X, NUMBERS, cv=ms.KFold(3), sample_weight=weight)
    assert len(caught) == 1
    by_error = ms.GridSearchCV(scaled(Ridge()), grid, cv=LOO, scoring=MSE)
    fits = naive.refits(by_error, X, NUMBERS, ms.KFold(3).split(X))
    assert result.best_params == [fit.best_params_ for fit, _ in fits]


def test_a_classifier_among_regressors_is_pooled_only_on_request_and_by_its_labels():
    y = 10.0 * LABELS + 3
    model = Pipeline([("m", Ridge())])
    grid = {"m": [RidgeClassifier(), Ridge()]}
    search = fastcv.GridSearchCV(model, grid, cv=LOO, scoring=fastcv.pooled("r2"), refit=False)
    expected = pooled_by_refits(model, grid, y, metrics.r2_score)
    assert search.fit(X, y).cv_results_["mean_test_score"] == pytest.approx(expected)
    with pytest.warns(UndefinedMetricWarning), pytest.warns(UserWarning, match="non-finite"):
        assert np.isnan(search.set_params(scoring="r2").fit(X, y).best_score_)


def test_a_pooled_metric_keeps_its_place_among_several():
    rows, numbers, _ = TABLE
    scoring = ["r2", "neg_mean_absolute_error"]
    search = fastcv.GridSearchCV(Ridge(), {"alpha": [1]}, cv="loo", scoring=scoring, refit=False)
    with pytest.warns(UserWarning, match="give no r2"):
        search.fit(rows, numbers)
    means = [key for key in search.cv_results_ if key.startswith("mean_test_")]
    assert means == [f"mean_test_{name}" for name in scoring]


@pytest.mark.parametrize("name", ["balanced_accuracy", "f1"])
def test_a_metric_that_one_row_turns_into_another_is_pooled(name):
    rows, numbers, _ = TABLE
    labels = (numbers[:60] > 1) * 1
    weights = [None, "balanced"]
    model = RidgeClassifier(alpha=300)
    search = fastcv.GridSearchCV(model, {"class_weight": weights}, cv="loo", scoring=name)
    with pytest.warns(UserWarning, match=f"give no {name}"):
        search.fit(rows[:60], labels)
    for weight, score in zip(weights, search.cv_results_["mean_test_score"], strict=True):
        candidate = clone(model).set_params(class_weight=weight)
        said = naive.responses(candidate, rows, labels, naive.leave_out(range(60), 60))
        assert score == pytest.approx(getattr(metrics, f"{name}_score")(labels, said))
