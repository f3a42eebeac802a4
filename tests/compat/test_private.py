"""A later scikit-learn may slow fastcv down, but not break it or change a number."""

import ast
import re
import warnings
from contextlib import suppress
from pathlib import Path

import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.preprocessing import StandardScaler

import fastcv
from fastcv.compat import private, versions
from fastcv.metrics import catalogue
from fastcv.runner.score import trust
from tests import naive
from tests.cases import TABLE, WIDE_WEIGHTS, scaled
from tests.differential.case import make_case

X, NUMBERS, y = TABLE
PACKAGE = Path(fastcv.__file__).parent
NAMES = sorted(set(re.findall(r'"(_[a-z_]+)"', Path(private.__file__).read_text("utf-8"))))
SPLITS = list(ms.KFold(3).split(X))


def test_no_private_name_is_imported_from_scikit_learn():
    imported = [
        f"{node.module}.{alias.name}"
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("sklearn")
        for alias in node.names
    ]
    # The first is public despite its name, and only the reading of ARFF needs the second.
    allowed = {"sklearn.utils._safe_indexing", "sklearn.externals._arff"}
    assert {name for name in imported if "._" in name} == allowed


def hide(name, monkeypatch):
    """The name is gone for fastcv alone, as it would be after scikit-learn renamed it."""
    monkeypatch.setattr(private, "hasattr", lambda o, n: n != name and hasattr(o, n), False)
    monkeypatch.setattr(private, "getattr", lambda o, n, *d: getattr(o, n * (n != name), *d), False)


def test_without_its_private_list_of_trees_each_booster_is_fitted_alone(monkeypatch):
    hide("_predictors", monkeypatch)
    given = (HistGradientBoostingRegressor(), {"max_iter": [1, 3]})
    ours, theirs = (m.GridSearchCV(*given, cv=2).fit(X, NUMBERS) for m in (fastcv, ms))
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("name", [name for name in NAMES if name != "_predictors"])
def test_without_a_private_name_the_work_is_refitted_with_a_reason(name, monkeypatch):
    hide(name, monkeypatch)
    model = scaled(RidgeClassifier())
    scorer = get_scorer("jaccard")
    result = fastcv.evaluate(model, X, y, cv=SPLITS, scoring="jaccard")
    assert_allclose(result.fold_scores["jaccard"], naive.scores(model, X, y, SPLITS, scorer))
    given = (KernelRidge(), {"alpha": [1, 9]})  # a `Ridge` would be built for the scorer
    searches = [m.GridSearchCV(*given, scoring="r2") for m in (fastcv, ms)]
    ours, theirs = (search.fit(X, NUMBERS, sample_weight=WIDE_WEIGHTS) for search in searches)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_allclose(*(m.cross_val_score(searches[0], X, NUMBERS) for m in (fastcv, ms)))
    unused = name == "_accept_sample_weight" and not versions.SEARCHES_WEIGH_SCORES
    assert result.reason or ours.reason_ or unused


@pytest.mark.skipif(not versions.SEARCHES_WEIGH_SCORES, reason="older releases weigh only the fit")
def test_a_search_weighs_its_scores_without_scikit_learns_own_check(monkeypatch):
    given = (Ridge(), {"alpha": [1]})
    weight = {"sample_weight": WIDE_WEIGHTS}
    expected = ms.GridSearchCV(*given).fit(X, NUMBERS, **weight).best_score_
    monkeypatch.delattr(ms.GridSearchCV.__base__, "_check_scorers_accept_sample_weight", False)
    ours = fastcv.GridSearchCV(*given).fit(X, NUMBERS, **weight)
    assert ours.best_score_ == pytest.approx(expected)


def test_a_parameter_that_cannot_be_read_is_a_reason_to_refit(monkeypatch):
    def fit(self, X, y, fit=Ridge.fit):
        return fit(self.set_params(alpha=2.0), X, y)

    monkeypatch.setattr(Ridge, "fit", fit)
    monkeypatch.setitem(Ridge._parameter_constraints, "alpha", [str, float])
    result = fastcv.evaluate(Ridge("auto"), X, NUMBERS, cv=SPLITS)
    assert "can't read" in result.reason
    expected = naive.responses(Ridge(2.0), X, NUMBERS, SPLITS)
    assert_allclose(result.predictions["prediction"], expected)


@pytest.fixture
def later_release(monkeypatch):
    monkeypatch.setattr(versions, "NEWEST_TESTED", (1, 0))
    monkeypatch.setattr(trust, "_verdicts", {})


@pytest.mark.usefixtures("later_release")
def test_an_untested_release_that_agrees_is_tried_once_and_stays_fast(monkeypatch):
    calls = []
    fit = LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda *a, **k: calls.append(1) or fit(*a, **k))
    model = scaled(LogisticRegression())
    assert fastcv.evaluate(model, X, y, cv=3).engine == "logistic"
    assert calls
    calls.clear()
    assert fastcv.evaluate(model, X, y, cv="loo").engine == "logistic"
    assert not calls


@pytest.mark.usefixtures("later_release")
@pytest.mark.parametrize("changed", ["model", "scaler"])
def test_an_untested_release_that_computes_something_else_is_refitted(monkeypatch, changed):
    fit = Ridge.fit
    transform = StandardScaler.transform
    if changed == "model":
        monkeypatch.setattr(Ridge, "fit", lambda self, X, y, **k: fit(self, X, 1.01 * y, **k))
    else:
        monkeypatch.setattr(StandardScaler, "transform", lambda *a: 0.9 * transform(*a))
    result = fastcv.evaluate(scaled(Ridge()), X, NUMBERS, cv=SPLITS)
    assert result.engine == "refit"
    assert f"scikit-learn {sklearn.__version__} is newer" in result.reason
    expected = naive.responses(scaled(Ridge()), X, NUMBERS, SPLITS)
    assert_allclose(result.predictions["prediction"], expected)


@pytest.mark.usefixtures("later_release")
def test_on_an_untested_release_a_metric_that_differs_is_left_to_its_scorer(monkeypatch):
    monkeypatch.setitem(catalogue.METRICS, "r2", catalogue.METRICS["mse"])
    assert_allclose(*(m.cross_val_score(Ridge(), X, NUMBERS) for m in (fastcv, ms)))


@pytest.mark.usefixtures("later_release")
@pytest.mark.long
def test_every_family_can_earn_trust():
    cases = (make_case(seed) for seed in range(120))
    for case in (
        case for case in cases if "saga" not in str(case)
    ):  # it stops short of the optimum
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, TypeError):
            reason = fastcv.evaluate(case.estimator, case.X, case.data.y, cv=2).reason
            assert "is newer" not in (reason or ""), case
    assert len({key[-1][0] for key in trust._verdicts}) >= 12
