"""AUC and average precision compare only scores that are on one scale."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import fastcv
from tests import naive, naive_ranking
from tests.cases import TABLE, scaled, two_classes

X, NUMBERS, _ = TABLE
y = (NUMBERS > 1) * 1
# Its scores vary far less than holding a row out moves them. Its AUC on new rows is 0.94.
TIMID = scaled(LogisticRegression(**naive.strength(1e-3)))
ONE_CLASS_GROUPS = np.argsort(np.argsort(y, kind="stable")) // 4
SCHEMES = {
    "leave-one-out": {"cv": "loo"},
    "10x10": {"cv": "10x10"},
    "unstratified": {"cv": ms.KFold(10, shuffle=True, random_state=0)},
    "two rows in a fold": {"cv": ms.KFold(60, shuffle=True, random_state=0)},
    "random splits": {"cv": ms.ShuffleSplit(100, test_size=6, random_state=0)},
    "groups of one class": {"cv": "loo", "groups": ONE_CLASS_GROUPS},
}
SMALL = two_classes(40)


@pytest.fixture(params=["bundled", "rebalanced"])
def _either_way(request):
    """Leave-one-out as it is ranked on few rows, and on many."""
    if request.param == "rebalanced":
        request.getfixturevalue("_as_many_rows")


def auc_of(result, name="roc_auc"):
    return result.pooled_scores[name].mean()


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_strong_penalty_does_not_lower_the_ranking_metrics(scheme):
    scoring = ["roc_auc", "average_precision"]
    result = fastcv.evaluate(TIMID, X, y, scoring=scoring, **SCHEMES[scheme])
    new = np.random.default_rng(0).normal(size=(50_000, 5))
    truth = new @ [1, 2, 0, -1, 1] > 1
    scores = naive.converged(TIMID).fit(X, y).decision_function(new[:, :4])
    assert result.engine == "logistic"
    assert auc_of(result) == pytest.approx(metrics.roc_auc_score(truth, scores), abs=0.025)
    precision = metrics.average_precision_score(y, X @ [1, 2, 0, -1])
    assert auc_of(result, "average_precision") == pytest.approx(precision, abs=0.06)
    low, high = result.interval("roc_auc")
    assert 0.5 < low < 0.94 < high < 1


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_every_way_to_ask_gives_one_figure(scheme):
    options = SCHEMES[scheme]
    result = fastcv.evaluate(TIMID, X, y, scoring="roc_auc", **options)
    area = auc_of(result)
    assert str(result).splitlines()[2].split()[:2] == ["roc_auc", f"{area:.4f}"]

    unasked = fastcv.evaluate(TIMID, X, y, scoring="accuracy", **options)
    assert unasked.interval("roc_auc") == pytest.approx(result.interval("roc_auc"))
    ax = unasked.plot("roc", Figure().subplots())
    assert ax.get_legend().get_texts()[0].get_text().endswith(f"AUC {area:.3f}")
    drawn = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in ax.lines[1:]]
    assert np.mean(drawn) == pytest.approx(area, abs=0.03)

    scores = fastcv.cross_val_score(TIMID, X, y, scoring=fastcv.pooled("auc"), **options)
    assert scores.mean() == pytest.approx(area)

    models = {"timid": TIMID, "bayes": GaussianNB()}
    comparison = fastcv.compare(models, X, y, scoring="roc_auc", **options)
    difference = area - auc_of(comparison.results["bayes"])
    assert comparison.differences["difference"][0] == pytest.approx(difference)


@pytest.mark.usefixtures("_as_many_rows")
@pytest.mark.parametrize("cv", [ms.LeaveOneOut(), ms.RepeatedKFold(n_repeats=2, random_state=0)])
@pytest.mark.parametrize(
    ("model", "method", "engine"),
    [
        (TIMID, "decision_function", "logistic"),
        (RidgeClassifier(1e3), "decision_function", "ridge"),
        (LinearDiscriminantAnalysis(), "decision_function", "discriminant"),
        (DecisionTreeClassifier(max_depth=2, random_state=0), "predict_proba", "refit"),
    ],
)
def test_the_auc_is_that_of_a_loop_over_the_pairs(model, method, engine, cv):
    result = fastcv.evaluate(model, *SMALL, cv=cv, scoring="roc_auc")
    assert result.engine == engine
    assert auc_of(result) == pytest.approx(naive_ranking.mean_auc(model, *SMALL, cv, method))


@pytest.mark.usefixtures("_as_many_rows")
@given(st.integers(0, 10_000), st.integers(2, 4), st.sampled_from([1e-4, 1.0]))
def test_each_class_is_ranked_against_the_rest_on_equal_class_counts(seed, n_classes, C):
    stream = np.random.default_rng(seed)
    labels = stream.permutation(np.arange(23) % n_classes)
    rows = stream.normal(size=(23, 3)) + labels[:, None] / 2
    model = scaled(LogisticRegression(**naive.strength(C)))
    result = fastcv.evaluate(model, rows, labels, cv="loo", scoring="roc_auc_ovr")
    splits = naive_ranking.rebalanced_splits(labels)
    chances = naive.responses(naive.converged(model), rows, labels, splits, "predict_proba")
    areas = [metrics.roc_auc_score(labels == k, chances[:, k]) for k in range(n_classes)]
    assert result.engine == "logistic"
    assert auc_of(result, "roc_auc_ovr") == pytest.approx(np.mean(areas))


@pytest.mark.usefixtures("_as_many_rows")
@pytest.mark.parametrize("table", [pd.DataFrame, sparse.csr_array, np.ndarray.tolist])
def test_the_second_run_cuts_any_table_and_its_weights(table):
    rows, labels = SMALL
    weight = np.linspace(0.5, 2, len(labels))
    model = LogisticRegression()
    result = fastcv.evaluate(
        model, table(rows), labels, cv="loo", scoring="auc", sample_weight=weight
    )
    splits = naive_ranking.rebalanced_splits(labels)
    scores = naive.responses(
        naive.converged(model), rows, labels, splits, "decision_function", {"sample_weight": weight}
    )
    assert auc_of(result, "auc") == pytest.approx(metrics.roc_auc_score(labels, scores))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_tall_memory_map_gives_the_scores_of_refits(n_classes, tmp_path):
    stream = np.random.default_rng(0)
    labels = stream.integers(n_classes, size=700)
    rows = stream.normal(size=(700, 2)) + labels[:, None]
    np.save(tmp_path / "X.npy", rows)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    result = fastcv.evaluate(TIMID, mapped, labels, cv="loo", scoring="roc_auc_ovr")
    splits = naive_ranking.rebalanced_splits(labels)[::50]
    expected = naive.responses(naive.converged(TIMID), rows, labels, splits, "predict_proba")
    found = result._details.ranked.held.responses["predict_proba"]
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    np.testing.assert_allclose(found[::50], expected, atol=1e-7)


@pytest.mark.usefixtures("_either_way")
def test_a_precomputed_kernel_is_ranked_as_its_features_are():
    rows, labels = SMALL
    options = {"cv": "loo", "scoring": "roc_auc"}
    by_kernel = fastcv.evaluate(SVC(kernel="precomputed"), rows @ rows.T, labels, **options)
    by_features = fastcv.evaluate(SVC(kernel="linear"), rows, labels, **options)
    assert auc_of(by_kernel) == pytest.approx(auc_of(by_features), abs=0.01)


@pytest.mark.parametrize("groups", [None, ONE_CLASS_GROUPS], ids=["rows", "groups"])
def test_few_rows_or_groups_of_one_class_are_ranked_within_bundles(groups):
    result = fastcv.evaluate(TIMID, X, y, cv="loo", groups=groups, scoring="roc_auc")
    bundles = list(result._details.ranked.held.folds)
    splits = [(np.delete(np.arange(120), test), test) for test in bundles]
    assert result.engine == "logistic"
    assert auc_of(result) == pytest.approx(naive_ranking.auc(TIMID, X, y, splits))
    assert len(set(np.bincount(np.concatenate(bundles), minlength=120))) == 1
    assert len(bundles) <= 1.5 * len(result.fold_scores["roc_auc"])
    for train, test in splits:
        assert set(y[test]) == {0, 1}
        assert groups is None or not set(groups[train]) & set(groups[test])


def test_the_predictions_and_other_metrics_keep_the_plain_folds():
    result = fastcv.evaluate(TIMID, *SMALL, cv="loo", scoring=["roc_auc", "log_loss"])
    splits = list(ms.LeaveOneOut().split(SMALL[0]))
    chances = naive_ranking.positive_scores(TIMID, *SMALL, splits, "predict_proba")
    np.testing.assert_allclose(result.predictions["probability_1"], chances, atol=1e-6)
    assert result.pooled_scores["log_loss"][0] == pytest.approx(metrics.log_loss(SMALL[1], chances))


@pytest.mark.usefixtures("_either_way")
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_model_that_knows_only_the_class_counts_is_at_chance(scheme):
    result = fastcv.evaluate(DummyClassifier(), X, y, scoring="roc_auc", **SCHEMES[scheme])
    assert auc_of(result) == 0.5


@pytest.mark.usefixtures("_as_many_rows")
def test_equal_rows_tie_although_different_models_scored_them():
    flag = (X[:, [1]] > 0) * 1.0
    result = fastcv.evaluate(LogisticRegression(), flag, y, cv="loo", scoring="roc_auc")
    assert auc_of(result) == pytest.approx(metrics.roc_auc_score(y, flag[:, 0]))


def test_equal_rows_are_found_among_many():
    flag = np.random.default_rng(0).integers(2, size=(140_000, 1)) * 1.0
    labels = (flag[:, 0] + np.random.default_rng(1).normal(size=len(flag)) > 0.5) * 1
    result = fastcv.evaluate(LogisticRegression(), flag, labels, cv="loo", scoring="roc_auc")
    assert auc_of(result) == pytest.approx(metrics.roc_auc_score(labels, flag[:, 0]))


def test_a_forest_keeps_its_pool(monkeypatch):
    monkeypatch.setattr(RandomForestClassifier, "predict_proba", lambda *_: pytest.fail("refit"))
    result = fastcv.evaluate(RandomForestClassifier(20), X, y, cv="loo", scoring="roc_auc")
    assert (result.engine, result.n_rescued) == ("forest (exact in distribution)", 0)
    assert auc_of(result) > 0.8


def test_a_class_in_one_group_has_no_auc_and_the_result_says_why():
    labels = (np.arange(40) < 5) * 1
    with pytest.warns(Warning, match="fail"):
        result = fastcv.evaluate(
            TIMID, SMALL[0], labels, cv="loo", groups=np.arange(40) // 5, scoring="roc_auc"
        )
    assert np.isnan(auc_of(result))
    assert "two folds or more" in str(result)


@pytest.mark.usefixtures("_either_way")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("model", [LogisticRegression(), DecisionTreeClassifier()], ids=str)
@pytest.mark.parametrize("others", [np.zeros(11), np.arange(11) % 2], ids=["two", "three"])
def test_a_class_of_one_row_has_no_auc(model, others):
    labels = np.append(others, 5)
    result = fastcv.evaluate(model, X[:12], labels, cv="loo", scoring="roc_auc_ovr")
    assert np.isnan(auc_of(result, "roc_auc_ovr"))
    assert np.isnan(result.interval("roc_auc_ovr")).all()
    result.plot("roc", Figure().subplots())
    default = fastcv.evaluate(model, X[:12], labels, cv="loo")
    assert [*default.fold_scores] == ["balanced_accuracy", "accuracy"]


class _NeedsThreeOfEach(DecisionTreeClassifier):
    def fit(self, X, y):
        if np.bincount(y).min() < 3:
            raise ValueError("too few rows")
        return super().fit(X, y)


@pytest.mark.usefixtures("_as_many_rows")
def test_a_second_run_that_fails_keeps_the_other_scores():
    labels = (np.arange(12) < 3) * 1
    with pytest.warns(FitFailedWarning) as caught:
        result = fastcv.evaluate(
            _NeedsThreeOfEach(), X[:12], labels, cv="loo", scoring=["auc", "accuracy"]
        )
    assert "second run for AUC and the curves: too few rows" in str(caught[-1].message)
    assert np.isnan(auc_of(result, "auc"))
    assert np.isfinite(result.pooled_scores["accuracy"][0])
    assert np.isnan(result.interval("average_precision")).all()
    for kind in ("roc", "precision-recall"):
        result.plot(kind, Figure().subplots())


def test_a_forecast_of_one_row_is_ranked_against_the_next_ones_by_its_own_model():
    splits = [(np.arange(origin), np.array([origin])) for origin in range(60, 120)]
    result = fastcv.evaluate(TIMID, X, y, cv=splits, scoring="roc_auc")
    ahead = [(train, np.arange(row, min(row + 10, 120))) for train, (row,) in splits]
    assert result.engine == "logistic"
    assert auc_of(result) == pytest.approx(naive_ranking.auc(TIMID, X, y, ahead))
    assert auc_of(result) > 0.85
    scores = fastcv.cross_val_score(TIMID, X, y, cv=splits, scoring=fastcv.pooled("auc"))
    np.testing.assert_allclose(scores, auc_of(result))


@pytest.mark.usefixtures("_as_many_rows")
def test_two_positives_that_lie_close_together_do_not_make_a_narrow_interval():
    noise = np.random.default_rng(0).normal(size=(60, 6))
    result = fastcv.evaluate(scaled(LogisticRegression()), noise, np.arange(60) < 2, cv="loo")
    low, high = result.interval("roc_auc")
    assert low < auc_of(result) < 0.2
    assert high > 0.5


def test_the_curve_of_large_folds_is_their_mean_and_has_the_auc_as_its_area():
    result = fastcv.evaluate(TIMID, X, y, cv="2x3", scoring="roc_auc")
    lines = result.plot("roc", Figure().subplots()).lines[1:]
    drawn = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in lines]
    np.testing.assert_allclose(drawn, result.pooled_scores["roc_auc"])


@pytest.mark.parametrize("cv", ["loo", "10x10"])
def test_the_curve_of_small_folds_promises_no_sensitivity_on_noise(cv):
    noise = np.random.default_rng(0).normal(size=(60, 6))
    result = fastcv.evaluate(TIMID, noise, np.arange(60) % 2, cv=cv)
    false_alarms, sensitivity = result.plot("roc", Figure().subplots()).lines[1].get_data()
    assert sensitivity[false_alarms == 0].max() < 0.15


@pytest.mark.usefixtures("_as_many_rows")
def test_the_second_run_waits_until_a_curve_needs_it(solves):
    result = fastcv.evaluate(TIMID, X, y, cv="loo", scoring="accuracy")
    assert solves == [120]
    result.interval("roc_auc")
    result.interval("average_precision")
    assert solves == [120, *np.bincount(y)]


def test_a_second_run_on_changed_data_is_refused():
    rows = X.copy()
    result = fastcv.evaluate(TIMID, rows, y, cv="loo", scoring="accuracy")
    rows[:, 0] *= 2
    with pytest.raises(ValueError, match="X or y has changed"):
        result.interval("roc_auc")


def test_a_pickle_keeps_the_figure():
    result = fastcv.evaluate(TIMID, X, y, cv="loo", scoring="accuracy")
    assert pickle.loads(pickle.dumps(result)).interval("roc_auc") == result.interval("roc_auc")


def test_a_refitted_result_is_pickled_without_refitting_and_says_what_it_lacks():
    result = fastcv.evaluate(DummyClassifier(), *SMALL, cv="loo", scoring="accuracy")
    with pytest.raises(ValueError, match="name 'roc_auc' in scoring"):
        pickle.loads(pickle.dumps(result)).interval("roc_auc")
