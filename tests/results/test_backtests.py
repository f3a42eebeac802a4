"""What folds in time order report: horizons, intervals, tests and the plot over time."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.signal import lfilter
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit

import fastcv
from fastcv.results.diebold_mariano import diebold_mariano

N_ROWS = 240
_rng = np.random.default_rng(0)
X = _rng.normal(size=(N_ROWS, 3))
y = X @ [1.0, 0.5, 0.0] + _rng.normal(size=N_ROWS)
OVERLAPPING = [(np.arange(stop), np.arange(stop, stop + 4)) for stop in range(100, N_ROWS - 3)]
REGRESSORS = {"mean": DummyRegressor(), "ridge": Ridge()}


def autoregressive(rng, n_rows, rho):
    shocks = rng.normal(size=n_rows)
    shocks[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], shocks)


@pytest.mark.parametrize("max_train_size", [None, 30])
def test_the_horizon_counts_the_gap_and_survives_pickling(max_train_size):
    cv = TimeSeriesSplit(4, test_size=3, gap=2, max_train_size=max_train_size)
    result = pickle.loads(pickle.dumps(fastcv.evaluate(Ridge(), X, y, cv=cv)))
    assert result.predictions["horizon"].tolist() == [3, 4, 5] * 4


def test_the_horizon_starts_at_the_latest_of_scattered_training_rows():
    cv = [([9, 0, 4, 2], [12, 10]), ([0, 11, 5, 3], [14])]
    lines = fastcv.evaluate(Ridge(), X, y, cv=cv).predictions
    assert lines[["row", "horizon"]].to_numpy().tolist() == [[10, 1], [12, 3], [14, 3]]


def test_a_rows_forecasts_go_from_the_earliest_origin_however_the_folds_are_listed():
    lines = fastcv.evaluate(Ridge(), X, y, cv=OVERLAPPING[::-1]).predictions
    assert lines["row"].is_monotonic_increasing
    assert lines.loc[lines["row"] == 150, "horizon"].tolist() == [4, 3, 2, 1]


def test_other_folds_have_no_horizon():
    assert "horizon" not in fastcv.evaluate(Ridge(), X, y, cv=3).predictions


def test_intervals_cover_under_strong_autocorrelation():
    rng = np.random.default_rng(1)
    model = DummyRegressor(strategy="constant", constant=0.0)
    cv = TimeSeriesSplit(2, test_size=50)
    n_covered = 0
    for _ in range(500):
        errors = autoregressive(rng, N_ROWS, rho=0.9)
        low, high = fastcv.evaluate(model, X, errors, cv=cv, scoring="mse").interval("mse")
        n_covered += 0 < low <= 1 <= high
    assert 0.88 <= n_covered / 500 < 0.99


@pytest.mark.parametrize("rho", [0, 0.5, 0.9])
def test_the_test_keeps_its_size_and_finds_a_large_difference(rho):
    rng = np.random.default_rng(2)
    steps = np.arange(200)
    series = [autoregressive(rng, 200, rho) for _ in range(400)]
    if_equal = [diebold_mariano(values, steps, 0).p_value for values in series]
    if_unequal = [diebold_mariano(values + 1.5, steps, 0).p_value for values in series]
    assert 0.02 <= np.mean(np.less(if_equal, 0.05)) <= 0.1
    assert np.mean(np.less(if_unequal, 0.05)) > 0.8


def test_a_short_series_gets_the_t_test_on_three_cosines():
    differences = np.random.default_rng(3).normal(0.3, size=20)
    cosines = np.sqrt(2 / 20) * np.cos(np.pi * np.outer([1, 2, 3], np.arange(20) + 0.5) / 20)
    standard_error = np.sqrt(np.mean((cosines @ differences) ** 2) / 20)
    low, high, p_value = diebold_mariano(differences, np.arange(20), 0)
    assert p_value == pytest.approx(2 * stats.t.sf(abs(differences.mean()) / standard_error, 3))
    assert (low, high) == pytest.approx(
        stats.t.interval(0.95, 3, differences.mean(), standard_error)
    )


@pytest.mark.parametrize("cv", [TimeSeriesSplit(), TimeSeriesSplit(140, test_size=1), OVERLAPPING])
@pytest.mark.parametrize("metric", ["rmse", "r2", "mse", "neg_mean_absolute_error"])
def test_regressors_are_compared_by_their_pooled_scores(cv, metric):
    comparison = fastcv.compare(REGRESSORS, X, y, cv=cv, scoring=metric)
    first, second = (result.pooled_scores[metric][0] for result in comparison.results.values())
    pair = comparison.differences.iloc[0]
    assert comparison.test == "Diebold-Mariano test"
    assert pair.difference == pytest.approx(first - second)
    assert pair.low < pair.difference < pair.high
    assert pair.low * pair.high > 0
    assert pair.p_value < 0.05


@pytest.mark.parametrize("metric", ["accuracy", "log_loss", "brier_score", "roc_auc", "f1"])
def test_classifiers_are_tested_only_by_means_over_rows(metric):
    models = {"prior": DummyClassifier(), "logistic": LogisticRegression()}
    comparison = fastcv.compare(models, X, y > 0, cv=TimeSeriesSplit(), scoring=metric)
    first, second = (result.pooled_scores[metric][0] for result in comparison.results.values())
    assert comparison.differences["difference"][0] == pytest.approx(first - second)
    if metric in ("roc_auc", "f1"):
        assert comparison.test is None
        assert "compare by brier_score" in comparison.reason
    else:
        assert comparison.differences["p_value"][0] < 0.05


def test_the_rows_of_a_failed_fold_are_left_out_of_the_test():
    class NeedsManyRows(Ridge):
        def fit(self, X, y):
            if len(X) < 50:
                raise ValueError("too few rows")
            return super().fit(X, y)

    models = {"mean": DummyRegressor(), "ridge": NeedsManyRows()}
    with pytest.warns(Warning, match="too few rows"):
        comparison = fastcv.compare(models, X, y, cv=TimeSeriesSplit(), scoring="mse")
    first, second = (result.fold_scores["mse"] for result in comparison.results.values())
    assert comparison.differences["difference"][0] == pytest.approx((first - second)[1:].mean())
    assert "40 of 200 forecasts" in str(comparison)


def test_copies_of_a_dates_row_make_nothing_more_certain():
    def compared(n_copies):
        dates = np.repeat(np.arange(N_ROWS), n_copies)
        cv = [
            (np.flatnonzero(dates < stop), np.flatnonzero((dates >= stop) & (dates < stop + 40)))
            for stop in (120, 160, 200)
        ]
        models = {"mean": DummyRegressor(), "ridge": Ridge(1e-9)}
        comparison = fastcv.compare(models, X[dates], y[dates], cv=cv, groups=dates)
        return [comparison.differences["low"][0], *comparison.results["ridge"].interval("rmse")]

    assert compared(5) == pytest.approx(compared(1))


def test_a_backtest_without_an_error_still_has_an_interval():
    labels = X[:, 0] > 0
    result = fastcv.evaluate(LogisticRegression(), labels[:, None] * 9.0, labels, cv=OVERLAPPING)
    low, high = result.interval("accuracy")
    assert 0.9 < low < high == 1


def test_few_folds_are_drawn_at_their_origins():
    result = fastcv.evaluate(Ridge(), X, y, cv=TimeSeriesSplit())
    ax = result.plot("folds", Figure().subplots())
    assert ax.lines[0].get_xdata().tolist() == [39, 79, 119, 159, 199]
    for panel, scores in zip(ax.figure.axes, result.fold_scores.values(), strict=True):
        np.testing.assert_allclose(panel.lines[0].get_ydata(), scores)


def test_folds_of_one_row_are_pooled_in_runs_over_the_dates():
    frame = pd.DataFrame(X, index=pd.date_range("2020-01-01", periods=N_ROWS))
    result = fastcv.evaluate(Ridge(), frame, y, cv=TimeSeriesSplit(200, test_size=1))
    line = result.plot("folds", Figure().subplots()).lines[0]
    expected = np.sqrt(np.mean(result.residuals.reshape(10, 20) ** 2, axis=1))
    np.testing.assert_allclose(line.get_ydata(), expected)
    assert line.get_xdata()[0] == frame.index[49]


def test_the_printed_result_says_that_it_is_a_backtest():
    printed = str(fastcv.evaluate(Ridge(), X, y, cv=TimeSeriesSplit(10, test_size=3)))
    assert printed.startswith("Backtest of 30 forecasts from 10 origins, 240 rows")
    assert "PRESS" not in printed


def test_dates_that_run_backwards_get_a_warning():
    newest_first = pd.DataFrame(X, index=pd.date_range("2020-01-01", periods=N_ROWS)[::-1])
    with pytest.warns(UserWarning, match="trains on dates after those that it forecasts"):
        fastcv.evaluate(Ridge(), newest_first, y, cv=TimeSeriesSplit(3))
