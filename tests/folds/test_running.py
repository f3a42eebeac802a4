"""Windows of rows, and the running sums that tallies, scalers and Gram matrices take over them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

from fastcv.arrays import Segments
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import serial_workers
from fastcv.fold_stats.extremes import FoldExtremes
from fastcv.fold_stats.grams import FoldGrams
from fastcv.fold_stats.moments import FoldClassMoments, FoldMoments
from fastcv.fold_stats.scaling import Scaling
from fastcv.folds.folds import Folds
from fastcv.folds.running import by_runs
from fastcv.folds.splitters import make_folds
from fastcv.folds.windows import Windows

N_ROWS = 1200
EXPANDING = TimeSeriesSplit(380, test_size=3)
ROLLING = TimeSeriesSplit(500, test_size=2, max_train_size=150, gap=3)


def folds_of(splitter, n_rows=N_ROWS):
    return make_folds(splitter, np.zeros((n_rows, 1)), None, n_rows, None, {})


@pytest.fixture(params=[EXPANDING, ROLLING], ids=["expanding", "rolling"])
def folds(request):
    folds = folds_of(request.param)
    assert folds.overlapping_windows(np.arange(len(folds))) is not None
    return folds


@pytest.fixture
def series():
    """A trend on an offset, an outlier, and a column that is constant at first. And weights."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N_ROWS, 3))
    X[:, 0] += 1e9 + 1e3 * np.arange(N_ROWS)
    X[300, 1] = 1e10
    X[:500, 2] = 0.1
    weight = rng.uniform(size=N_ROWS) * (rng.uniform(size=N_ROWS) > 0.2)
    return X, weight


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 40)), min_size=1, max_size=30))
def test_running_totals_are_those_of_each_window_in_any_order(ends):
    starts, sizes = np.array(ends).T
    windows = Windows(starts, starts + sizes)
    values = np.random.default_rng(0).integers(-99, 99, size=(80, 2))

    def sums_and_maxima(run):
        listed = values[run.pieces.rows]
        sums = run.totals(run.pieces.reduce(listed).copy())
        return sums, run.totals(run.pieces.reduce(listed, np.maximum).copy(), np.maximum)

    sums, maxima = by_runs(windows, sums_and_maxima)
    for fold, rows in enumerate(windows.lists()):
        np.testing.assert_array_equal(rows, windows(fold))
        np.testing.assert_array_equal(sums[fold], values[rows].sum(axis=0))
        np.testing.assert_array_equal(maxima[fold], values[rows].max(axis=0))


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    n_rows=st.integers(2, 40),
    n_splits=st.integers(2, 8),
    gap=st.integers(-1, 4),
    test_size=st.none() | st.integers(0, 5),
    max_train_size=st.none() | st.integers(0, 20),
)
def test_time_series_folds_and_errors_are_scikit_learns(n_rows, **parameters):
    splitter = TimeSeriesSplit(**parameters)
    try:
        pairs = list(splitter.split(np.zeros(n_rows)))
    except ValueError:
        with pytest.raises(ValueError, match=r"splits|folds|range"):
            folds_of(splitter, n_rows)
        return
    folds = folds_of(splitter, n_rows)
    listed = Folds.from_pairs(pairs, n_rows)
    assert len(folds) == len(pairs)
    assert folds.in_time_order == listed.in_time_order
    assert folds.complementary == listed.complementary
    np.testing.assert_array_equal(folds.repeat_starts, listed.repeat_starts)
    for fold, (train, test) in enumerate(pairs):
        np.testing.assert_array_equal(folds.train(fold), train)
        np.testing.assert_array_equal(listed.train(fold), train)
        np.testing.assert_array_equal(folds.test_sets[fold], test)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(
    ends=st.lists(st.tuples(st.integers(0, 11), st.integers(1, 12)), min_size=1, max_size=3),
    lists=st.lists(st.sets(st.integers(0, 11), min_size=1), min_size=1, max_size=3),
)
def test_the_lists_that_some_window_misses_are_found(ends, lists):
    starts, sizes = np.array(ends).T
    windows = Windows(starts, np.minimum(starts + sizes, 12))
    expected = [any(rows.isdisjoint(window) for window in windows.lists()) for rows in lists]
    listed = Segments.of([np.array(sorted(rows)) for rows in lists])
    assert windows.may_miss(listed, n_rows=12).tolist() == expected


def test_a_window_beyond_the_last_row_is_refused():
    with pytest.raises(ValueError, match="names row 11"):
        Folds.from_pairs([(np.arange(5, 12), [0])], n_rows=10)


def test_tallies_keep_their_digits_after_a_huge_weight(folds, series):
    _, weight = series
    weight[100] = 1e15
    codes = np.arange(N_ROWS) % 2
    codes[400:410] = 2
    trains = [folds.train(fold) for fold in range(len(folds))]
    counts = np.array([np.bincount(codes[rows], minlength=3) for rows in trains])
    weights = [np.bincount(codes[rows], weight[rows], minlength=3) for rows in trains]
    np.testing.assert_array_equal(folds.train_tally(codes, 3), counts)
    np.testing.assert_allclose(folds.train_tally(codes, 3, weight), weights, rtol=1e-13)
    np.testing.assert_array_equal(folds.trains_on_all(codes, 3), counts.all(axis=1))


def naive_variance(X, weight):
    shifted = X - X[weight.argmax()]
    deviations = shifted - np.average(shifted, axis=0, weights=weight)
    return np.average(deviations**2, axis=0, weights=weight)


def test_moments_and_ranges_are_those_of_each_window(folds, series):
    X, weight = series
    rows = Rows(X, serial_workers())
    every_fold = np.arange(len(folds))
    classes = np.arange(N_ROWS) % 2
    moments = FoldMoments(rows, weight).of_folds(folds, every_fold)
    by_class = FoldClassMoments(rows, weight, classes, 2).of_folds(folds, every_fold)
    squared_ranges = FoldExtremes(rows, weight, folds, Scaling("range")).of(every_fold)
    for fold in every_fold:
        train = folds.train(fold)
        mean = np.average(X[train], axis=0, weights=weight[train])
        np.testing.assert_allclose(moments.mean[fold], mean, rtol=1e-13, atol=1e-14)
        variance = naive_variance(X[train], weight[train])
        np.testing.assert_allclose(moments.variance[fold], variance, rtol=1e-12)
        odd = train[classes[train] == 1]
        variance = naive_variance(X[odd], weight[odd])
        np.testing.assert_allclose(by_class.variance[2 * fold + 1], variance, rtol=1e-11)
        ranges = np.ptp(X[train[weight[train] > 0]], axis=0)
        np.testing.assert_array_equal(squared_ranges[fold], np.where(ranges, ranges, 1) ** 2)


def test_gram_matrices_forget_an_outlier_that_has_left(folds, series):
    X, weight = series
    X = np.abs(X)
    y = np.random.default_rng(1).uniform(size=(1, N_ROWS))
    fold_grams = FoldGrams(Rows(X, serial_workers()), weight, y, centre=np.zeros(3))
    grams, Xty = fold_grams.of_folds(folds, np.arange(len(folds)))
    for fold in range(len(folds)):
        train = folds.train(fold)
        Z = np.column_stack([X[train], np.ones(len(train))])
        np.testing.assert_allclose(grams[fold], (Z.T * weight[train]) @ Z, rtol=1e-13)
        np.testing.assert_allclose(Xty[fold], (y[:, train] * weight[train]) @ Z, rtol=1e-13)
