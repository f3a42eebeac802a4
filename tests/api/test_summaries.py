"""What is reported by default is an honest estimate."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import NearestCentroid
from sklearn.svm import LinearSVC

import fastcv
from tests import naive
from tests.cases import TABLE, scaled

X, NUMBERS, LABELS = TABLE
RARE = (NUMBERS > 3.5) * 1
WINDOWS = [(np.arange(origin), np.arange(origin, origin + 3)) for origin in range(60, 117)]


def printed_line(result, metric):
    return next(line.split()[1:] for line in str(result).splitlines() if line.startswith(metric))


@pytest.mark.parametrize("scoring", ["r2", "rmse", metrics.make_scorer(metrics.max_error)])
def test_a_metric_that_small_folds_distort_is_printed_only_as_pooled(scoring):
    result = fastcv.evaluate(Ridge(), X[:25], NUMBERS[:25], scoring={"it": scoring})
    assert printed_line(result, "it") == [f"{result.pooled_scores['it'].mean():.4f}"]


def test_random_splits_of_a_few_rows_are_pooled_all_together():
    cv = ms.ShuffleSplit(40, test_size=2, random_state=0)
    splits = list(cv.split(X[:25]))
    rows = np.concatenate([test for _, test in splits])
    expected = metrics.r2_score(NUMBERS[rows], naive.responses(Ridge(), X, NUMBERS, splits))
    result = fastcv.evaluate(Ridge(), X[:25], NUMBERS[:25], cv=cv)
    np.testing.assert_allclose(result.pooled_scores["r2"], expected)
    assert "repeats" not in str(result)
    assert "PRESS" not in str(result)
    low, high = result.interval("r2")
    assert 0 < low < expected < high
    options = {"cv": cv, "scoring": fastcv.pooled("r2")}
    scores = fastcv.cross_val_score(Ridge(), X[:25], NUMBERS[:25], **options)
    np.testing.assert_allclose(scores, expected)

    _, (permuted,), _ = fastcv.permutation_test_score(
        Ridge(), X[:25], NUMBERS[:25], n_permutations=1, **options
    )
    shuffled = NUMBERS[np.random.RandomState(0).permutation(25)]
    predicted = naive.responses(Ridge(), X, shuffled, splits)
    assert permuted == pytest.approx(metrics.r2_score(shuffled[rows], predicted))


def test_r2_and_rmse_get_one_verdict():
    models = {"light": Ridge(), "heavy": Ridge(100)}
    by_r2 = fastcv.compare(models, X[:25], NUMBERS[:25], scoring="r2")
    by_rmse = fastcv.compare(models, X[:25], NUMBERS[:25], scoring="rmse")
    p_value = by_r2.differences["p_value"][0]
    assert p_value < 0.05
    assert p_value == pytest.approx(by_rmse.differences["p_value"][0])
    for comparison in (by_r2, by_rmse):
        light, heavy = (one.pooled_scores[comparison.metric] for one in comparison.results.values())
        pair = comparison.differences.iloc[0]
        assert pair.difference == pytest.approx(light.mean() - heavy.mean())
        assert pair.low < pair.difference < pair.high


@pytest.mark.parametrize("n_repeats", [1, 5])
def test_repeats_do_not_shrink_the_standard_error_of_a_count_of_components(n_repeats):
    stream = np.random.default_rng(1)
    spectra = stream.normal(size=(50, 12)).cumsum(axis=1)
    target = spectra @ stream.normal(size=12) + stream.normal(size=50)
    splits = list(ms.KFold(5).split(spectra))
    scorer = metrics.make_scorer(metrics.mean_squared_error)
    errors = [naive.scores(PLSRegression(k), spectra, target, splits, scorer) for k in range(1, 9)]
    means = np.mean(errors, axis=1)
    limit = means.min() + stats.sem(errors[means.argmin()])
    selection = fastcv.select_components(
        PLSRegression(), spectra, target, max_components=8, cv=splits * n_repeats, rule="one-se"
    )
    assert selection.n_components == 1 + np.argmax(means <= limit) < 1 + means.argmin()
    once = fastcv.select_components(PLSRegression(), spectra, target, max_components=8, cv=splits)
    np.testing.assert_allclose(selection._curves[0][2], once._curves[0][2])


def drawn_intervals(result):
    bars = result.plot("coefficients", Figure().subplots()).collections[-1].get_segments()
    return np.array(bars)[:, :, 0]


def test_the_coefficient_plot_draws_jackknife_intervals():
    result = fastcv.evaluate(LinearRegression(), X, NUMBERS, cv="loo", coefficients=True)
    fits = naive.refits(LinearRegression(), X, NUMBERS, ms.LeaveOneOut().split(X))
    slopes = np.array([fit.coef_ for fit, _ in fits])
    law = stats.t(119, slopes.mean(axis=0), np.sqrt(119 * slopes.var(axis=0)))
    largest_first = np.argsort(-np.abs(law.mean()))
    expected = np.transpose(law.interval(0.95))[largest_first]
    np.testing.assert_allclose(drawn_intervals(result), expected, atol=1e-8)


@pytest.mark.parametrize("cv", ["loo", "3x5", ms.ShuffleSplit(30, test_size=0.2, random_state=0)])
def test_few_coefficients_of_noise_look_significant(cv):
    excluded = []
    for seed in range(8):
        noise = np.random.default_rng(seed).normal(size=(120, 20))
        result = fastcv.evaluate(scaled(Ridge()), noise, NUMBERS, cv=cv, coefficients=True)
        excluded += [low * high > 0 for low, high in drawn_intervals(result)]
    assert np.mean(excluded) <= 0.1


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (LogisticRegression(), LABELS, ["accuracy"]),
        (LogisticRegression(), RARE, ["roc_auc", "accuracy"]),
        (LogisticRegression(), np.where(RARE, 2, LABELS), ["roc_auc_ovr", "accuracy"]),
        (LinearSVC(), np.where(RARE, 2, LABELS), ["balanced_accuracy", "accuracy"]),
    ],
)
def test_accuracy_leads_unless_a_class_is_rare(model, y, expected):
    assert [*fastcv.evaluate(model, X, y, cv=3).fold_scores] == expected


def test_models_are_compared_by_the_leading_metric():
    models = {"logistic": LogisticRegression(), "centroid": NearestCentroid()}
    assert fastcv.compare(models, X, RARE, cv=3).metric == "roc_auc"


@pytest.mark.parametrize(
    ("common", "rare", "positive"),
    [
        (1, 0, 1),
        (1, -1, 1),
        (True, False, True),
        ("Y", "N", "Y"),
        ("t", "f", "t"),
        ("Yes", "no", "Yes"),
        (1, 2, 2),
        (2, 1, 1),
        ("well", "ill", "ill"),
        ("T", "N", "N"),
    ],
)
def test_the_positive_class_says_yes_or_else_is_the_rarer(common, rare, positive):
    y = np.where(NUMBERS > 1, rare, common)
    cv = ms.KFold(3)
    scorer = metrics.make_scorer(metrics.recall_score, pos_label=positive)
    expected = naive.scores(naive.converged(LogisticRegression()), X, y, cv.split(X), scorer)
    result = fastcv.evaluate(LogisticRegression(), X, y, cv=cv, scoring="sensitivity")
    np.testing.assert_allclose(result.fold_scores["sensitivity"], expected)
    assert f"Positive class: {positive}." in str(result)
    scores = fastcv.cross_val_score(LogisticRegression(), X, y, cv=cv, scoring="sensitivity")
    np.testing.assert_allclose(scores, expected)


@pytest.mark.parametrize("name", ["jaccard", "precision", "f1"])
def test_pos_label_reaches_every_named_metric(name):
    cv = ms.KFold(3)
    scorer = metrics.make_scorer(getattr(metrics, f"{name}_score"), pos_label=0)
    expected = naive.scores(naive.converged(LogisticRegression()), X, LABELS, cv.split(X), scorer)
    result = fastcv.evaluate(LogisticRegression(), X, LABELS, cv=cv, scoring=name, pos_label=0)
    np.testing.assert_allclose(result.fold_scores[name], expected)


def test_the_drop_ins_keep_scikit_learns_positive_class_for_its_own_names():
    y = np.where(NUMBERS > 1, 2, 1)
    model = naive.converged(LogisticRegression())
    expected = ms.cross_val_score(model, X, y, scoring="recall")
    np.testing.assert_allclose(fastcv.cross_val_score(model, X, y, scoring="recall"), expected)
    pooled = fastcv.cross_val_score(model, X, y, scoring=fastcv.pooled("recall"))
    np.testing.assert_allclose(pooled, metrics.recall_score(y, ms.cross_val_predict(model, X, y)))


def test_overlapping_windows_are_pooled_as_one_repeat():
    result = fastcv.evaluate(Ridge(), X, NUMBERS, cv=WINDOWS)
    rows = np.concatenate([test for _, test in WINDOWS])
    expected = metrics.r2_score(NUMBERS[rows], naive.responses(Ridge(), X, NUMBERS, WINDOWS))
    assert result.engine == "ridge"
    assert result.pooled_scores["r2"] == pytest.approx([expected])
    assert len(result.predictions) == len(rows)
    scores = fastcv.cross_val_score(Ridge(), X, NUMBERS, cv=WINDOWS, scoring=fastcv.pooled("r2"))
    np.testing.assert_allclose(scores, expected)


def test_the_interval_of_forecasts_widens_with_errors_that_come_in_spells():
    spells = NUMBERS * np.repeat([0.1, 0.1, 0.1, 0.1, 5, 0.1], 20)
    in_order = [(np.arange(origin), np.array([origin])) for origin in range(60, 120)]
    # The same folds, on rows that are numbered backwards.
    no_order = [(119 - train, 119 - test) for train, test in in_order]
    by_blocks = fastcv.evaluate(Ridge(), X, spells, cv=in_order).interval("rmse")
    by_rows = fastcv.evaluate(Ridge(), X[::-1], spells[::-1], cv=no_order).interval("rmse")
    assert np.ptp(by_blocks) > 1.2 * np.ptp(by_rows)
