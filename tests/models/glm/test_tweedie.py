"""Poisson, gamma and Tweedie regression against naive refits."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.decomposition import PCA
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.pipeline import make_pipeline

import fastcv
from tests import naive
from tests.cases import FOLDS, LINE, TABLE, TARGET, check_engine, check_path, scaled

X, NUMBERS, _ = (part[:50] for part in TABLE)
SIZES, WEIGHT = np.exp(NUMBERS / 3), np.arange(50) % 4 * 0.7
MODELS = [
    PoissonRegressor(alpha=0.1),
    GammaRegressor(alpha=0),
    TweedieRegressor(power=1.4, alpha=0.1),
    TweedieRegressor(),
]
check = partial(check_engine, "glm", rtol=3e-6)  # 1e-6 of a logarithm that is up to 3


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize("front", [None, scaled, partial(make_pipeline, PCA(2))])
def test_every_kind_of_folds(model, front, folds):
    check(front(model) if front else model, X, SIZES, folds, WEIGHT if front else None)


def test_the_penalty_is_against_the_folds_own_mean_loss():
    assert check(PoissonRegressor(), LINE, TARGET)[0] == pytest.approx(1.819293, abs=2e-6)


@pytest.mark.parametrize("model", [PoissonRegressor(), scaled(GammaRegressor())], ids=str)
def test_more_columns_than_rows(model):
    check(model, np.random.default_rng(0).normal(size=(20, 40)), SIZES[:20])


@given(st.integers(0, 99), st.sampled_from([1, 1.01, 1.5, 2]), st.sampled_from([0.3, 5, 300]))
def test_tall_data_is_within_the_tolerance_on_its_most_influential_rows(seed, power, mean):
    stream = np.random.default_rng(seed)
    X = stream.normal(size=(4000, 3))
    y = stream.poisson(mean * np.exp(X.sum(axis=1) / 4)) + 0.1 * (power == 2)
    result = fastcv.evaluate(TweedieRegressor(power=power), X, y, cv="loo", verify=4)
    assert (result.engine, result.n_rescued, result.n_verified) == ("glm", 0, 4)
    assert result.verify_gap <= 1e-6


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_a_path_is_scored_by_explained_deviance(model):
    check_path("glm", model, {"alpha": [0.01, 3, 0.3]}, X, SIZES, None, 1e-5)


def test_counts_in_the_millions_only_move_the_intercept():
    model = PoissonRegressor(alpha=0)
    result = fastcv.evaluate(model, X, 1e7 * SIZES, cv="loo", engine="fast")
    np.testing.assert_allclose(result.predictions["prediction"], 1e7 * check(model, X, SIZES), 2e-5)


def test_deviances_are_metrics_with_a_value_for_one_row():
    names = {"poisson_deviance": 1, "gamma_deviance": 2, "tweedie_deviance": 1.4}
    result = fastcv.evaluate(MODELS[2], X, SIZES, cv="loo", scoring=list(names))
    predicted = result.predictions["prediction"].to_numpy()
    for name, power in names.items():
        score = partial(metrics.mean_tweedie_deviance, power=power)
        assert result.pooled_scores[name][0] == pytest.approx(score(SIZES, predicted))
        assert result.fold_scores[name][7] == pytest.approx(score(SIZES[7:8], predicted[7:8]))
    options = {"cv": ms.LeaveOneOut(), "scoring": "neg_mean_poisson_deviance"}
    ours = fastcv.cross_val_score(MODELS[0], X, SIZES, **options)
    theirs = ms.cross_val_score(naive.converged(MODELS[0]), X, SIZES, **options)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_a_dask_array_and_a_memory_map(tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = check(scaled(MODELS[2]), X, SIZES)
    chunked = pytest.importorskip("dask.array").from_array(X, chunks=(20, 4))
    for given_X in (np.load(tmp_path / "X.npy", mmap_mode="r"), chunked):
        result = fastcv.evaluate(scaled(MODELS[2]), given_X, SIZES, cv="loo", engine="fast")
        np.testing.assert_allclose(result.predictions["prediction"], expected, rtol=3e-6)


@pytest.mark.parametrize(("model", "value"), [(PoissonRegressor(), -1), (GammaRegressor(), 0)])
def test_a_target_outside_the_domain_is_named(model, value):
    with pytest.raises(ValueError, match=f"row 3 has {value}"):
        fastcv.cross_val_score(model, X, np.where(np.arange(50) == 3, value, SIZES))


def test_a_row_that_is_only_held_out_may_be_outside_the_losss_range():
    y = np.where(np.arange(50) == 49, 0, SIZES)
    options = {"cv": [(np.arange(40), np.arange(40, 50))], "scoring": "neg_mean_absolute_error"}
    model = naive.converged(GammaRegressor())
    theirs = ms.cross_val_score(model, X, y, **options)
    np.testing.assert_allclose(fastcv.cross_val_score(model, X, y, **options), theirs)
