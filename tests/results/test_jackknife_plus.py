"""`predict_interval`, against the definition on naive refits."""

import math
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import fastcv
from fastcv.blocks import batch_sizes
from tests import naive
from tests.cases import scaled


def draw(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, 3)) * [1, 10, 0.1] + [0, 100, 1]
    return X, np.exp(0.3 * X[:, 0] + 0.3 * rng.standard_normal(n_rows))


X, Y = draw(30)
NEW, _ = draw(7, seed=1)
CV = {"loo": ms.LeaveOneOut(), "k-fold": ms.KFold(4, shuffle=True, random_state=0)}


def by_definition(model, X, y, splits, new, level):
    """Jackknife+ or CV+, one held-out row at a time."""
    lows = []
    highs = []
    for fit, test in naive.refits(naive.converged(model), X, y, splits):
        predictions = fit.predict(new)
        for miss in np.abs(y[test] - fit.predict(naive.take(X, test))):
            lows.append(predictions - miss)
            highs.append(predictions + miss)
    rank = math.ceil(level * (len(highs) + 1) - 1e-9)
    return np.sort(lows, axis=0)[-rank], np.sort(highs, axis=0)[rank - 1]


def check(model, X=X, y=Y, new=NEW, cv="loo", level=0.8):
    splits = list(CV[cv].split(X))
    result = fastcv.evaluate(model, X, y, cv=splits, models=True)
    expected = by_definition(model, X, y, splits, new, level)
    np.testing.assert_allclose(result.predict_interval(new, level), expected, atol=1e-6)
    return result


def count_made(result):
    return len(result.models._made)


@pytest.mark.parametrize("cv", CV)
@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (scaled(Ridge()), "ridge"),
        (LinearRegression(), "ridge"),
        (make_pipeline(MinMaxScaler(), Lasso(0.01)), "lasso"),
        (scaled(PoissonRegressor(alpha=0.1)), "glm"),
        (TransformedTargetRegressor(scaled(Ridge()), func=np.log, inverse_func=np.exp), "ridge"),
    ],
)
def test_linear_models_give_intervals_from_their_coefficients(model, engine, cv):
    result = check(model, cv=cv)
    assert (result.engine, count_made(result)) == (engine, 1)


@pytest.mark.parametrize("cv", CV)
@pytest.mark.parametrize("model", [DecisionTreeRegressor(random_state=0), KNeighborsRegressor()])
def test_other_regressors_give_them_from_refits(model, cv):
    check(model, cv=cv)


def test_each_target_has_its_own_interval():
    check(scaled(Ridge()), y=np.column_stack([Y, X[:, 1]]))


def test_a_rescued_fold_counts_beside_the_others():
    alone = np.column_stack([X, np.arange(30) == 4])
    result = check(LinearRegression(), X=alone, new=np.column_stack([NEW, np.ones(7)]), level=0.95)
    assert (result.n_rescued, count_made(result)) == (1, 2)


def test_a_gap_in_a_new_row_gets_each_folds_own_fill():
    new = NEW.copy()
    new[:, 0] = np.nan
    check(make_pipeline(SimpleImputer(), StandardScaler(), Ridge()), new=new)


@pytest.mark.parametrize("options", [{}, {"min_frequency": 2}, {"drop": "first"}])
@pytest.mark.filterwarnings("ignore:Found unknown categories")
def test_rare_and_new_levels_of_an_encoder(options):
    table = pd.DataFrame(X).add_prefix("x").assign(kind=[*"abcc", *"uv" * 13])
    new = pd.DataFrame(NEW).add_prefix("x").assign(kind=[*"abcuvzz"])
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False, **options)
    steps = make_column_transformer((encoder, ["kind"]), remainder=StandardScaler())
    result = check(make_pipeline(steps, Ridge()), X=table, new=new, level=0.95)
    assert (result.engine, count_made(result)) == ("ridge", 30 if options else 1)


@given(seed=st.integers(0, 2**16), level=st.floats(0.5, 0.9), cv=st.sampled_from(list(CV)))
def test_intervals_follow_the_definition_on_random_data(seed, level, cv):
    rows, y = draw(12, seed)
    check(Ridge(), rows, y, cv=cv, level=level)


def test_blocks_give_the_same_intervals_in_little_memory(monkeypatch):
    rows, y = draw(2000)
    new, _ = draw(500, seed=1)
    result = fastcv.evaluate(scaled(Ridge()), rows, y, cv="loo", models=True)
    whole = result.predict_interval(new)
    monkeypatch.setattr(batch_sizes, "MAX_ENTRIES", 20_000)
    tracemalloc.start()
    in_blocks = result.predict_interval(new)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(in_blocks, whole, rtol=1e-12)
    assert peak < 8 * len(rows) * len(new) / 4


@pytest.mark.parametrize("cv", ["loo", 5, "10x10", "holdout:0.4"])
def test_intervals_cover_their_level_less_two_points(cv):
    covered = []
    for seed in range(60):
        rows, y = draw(360, seed)
        result = fastcv.evaluate(scaled(Ridge()), rows[:60], y[:60], cv=cv, models=True)
        low, high = result.predict_interval(rows[60:], level=0.9)
        covered.append(np.mean((low <= y[60:]) & (y[60:] <= high)))
    assert 0.88 <= np.mean(covered) <= 0.95


def test_intervals_cover_the_rows_of_new_groups():
    """Most of the noise is the group's, so twelve groups are hardly more than twelve rows."""
    covered = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        groups = np.repeat(np.arange(60), 10)
        rows = rng.standard_normal((600, 2))
        y = rows[:, 0] + rng.standard_normal(60)[groups] + 0.1 * rng.standard_normal(600)
        options = {"cv": "loo", "groups": groups[:120], "models": True}
        result = fastcv.evaluate(Ridge(), rows[:120], y[:120], **options)
        low, high = result.predict_interval(rows[120:], level=0.9)
        covered.append(np.mean((low <= y[120:]) & (y[120:] <= high)))
    assert np.mean(covered) >= 0.88


@pytest.mark.parametrize("model", [scaled(Ridge()), DecisionTreeRegressor(random_state=0)])
def test_a_pickled_result_keeps_its_models_and_intervals(model):
    result = fastcv.evaluate(model, X, Y, cv=5, models=True)
    restored = pickle.loads(pickle.dumps(result))
    np.testing.assert_array_equal(restored.predict_interval(NEW), result.predict_interval(NEW))
    np.testing.assert_array_equal(restored.models[3].predict(NEW), result.models[3].predict(NEW))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_stored_result_with_models_still_gives_its_intervals():
    """The sample is from fastcv 0.6.0 and scikit-learn 1.6.0. Never rewrite it."""
    path = Path(__file__).parent.parent / "pickle_format_1" / "with_models.pickle"
    stored = pickle.loads(path.read_bytes())
    expected = by_definition(scaled(Ridge()), X, Y, CV["k-fold"].split(X), NEW, level=0.8)
    np.testing.assert_allclose(stored.predict_interval(NEW, level=0.8), expected, atol=1e-9)
    assert len(stored.models) == 4


@pytest.mark.parametrize(
    ("model", "y", "options", "message"),
    [
        (LogisticRegression(), Y > 1, {"models": True}, "needs a regressor; .* predict_proba"),
        (Ridge(), Y, {}, r"call evaluate\(..., models=True\)"),
        (Ridge(), Y, {"models": True, "cv": ms.TimeSeriesSplit()}, "time order"),
        (Ridge(), Y, {"models": True, "groups": np.arange(30) % 5}, "9 held-out groups, .* are 5"),
        (Ridge(), Y, {"models": True, "cv": "holdout:8"}, "at least 9 held-out rows, .* are 8"),
    ],
)
def test_errors_say_what_to_do(model, y, options, message):
    result = fastcv.evaluate(model, X, y, **{"cv": 3, **options})
    with pytest.raises(ValueError, match=message):
        result.predict_interval(NEW)


@pytest.mark.parametrize(
    ("new", "level", "message"),
    [
        (NEW[:, :2], 0.9, "X has 2 features"),
        (NEW * np.nan, 0.9, "NaN"),
        (NEW[0], 0.9, "Expected 2D array"),
        (NEW[:0], 0.9, "no rows"),
        (NEW, 90, "level must be between 0 and 1"),
    ],
)
def test_bad_new_rows_and_levels_are_refused(new, level, message):
    result = fastcv.evaluate(Ridge(), X, Y, cv=3, models=True)
    with pytest.raises(ValueError, match=message):
        result.predict_interval(new, level)
