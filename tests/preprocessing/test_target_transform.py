"""`TransformedTargetRegressor` around an engine."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LinearRegression, PoissonRegressor, Ridge, RidgeCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    PowerTransformer,
    RobustScaler,
    StandardScaler,
)

import fastcv
from tests import naive
from tests.cases import check_engine, check_path, scaled, two_classes

X, _ = two_classes(n_rows=40, n_columns=4)
Y = np.exp(1 + 0.3 * X[:, 1] + np.random.default_rng(0).normal(scale=0.4, size=40))
FOLDS = list(ms.KFold(4).split(X))


def logged(model):
    return TransformedTargetRegressor(model, func=np.log, inverse_func=np.exp)


@pytest.mark.parametrize(
    ("engine", "model"),
    [
        ("ridge", logged(None)),
        ("ridge", logged(scaled(Ridge()))),
        ("ridge", scaled(logged(Ridge()))),
        ("ridge", logged(RidgeCV())),
        ("ridge", logged(make_pipeline(SimpleImputer(), RobustScaler(), Ridge()))),
        ("ridge", make_pipeline(SelectKBest(f_regression, k=2), logged(Ridge()))),
        ("lasso", logged(scaled(Lasso(0.02)))),
        ("pcr", logged(make_pipeline(PCA(2), LinearRegression()))),
        ("pls", logged(PLSRegression(2))),
        ("neighbours", logged(KNeighborsRegressor())),
    ],
)
def test_a_function_of_the_target_keeps_the_engine(engine, model):
    check_engine(engine, model, X, Y)


def test_a_users_own_functions_and_several_targets():
    transformer = FunctionTransformer(
        lambda y, base: np.log(y) / np.log(base),
        lambda y, base: base**y,
        kw_args={"base": 10},
        inv_kw_args={"base": 10},
    )
    model = TransformedTargetRegressor(Ridge(), transformer=transformer)
    check_engine("ridge", model, X, np.column_stack([Y, 1 / Y]), weight=1.0 + np.arange(40) % 3)


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), RobustScaler()])
def test_a_scaler_of_the_target_keeps_the_engine_of_ridge(scaler):
    model = TransformedTargetRegressor(scaled(Ridge(3)), transformer=scaler)
    check_engine("ridge", model, X, Y)
    result = fastcv.evaluate(model, X, Y, cv=FOLDS, coefficients=True, models=True)
    for fold, (fit, _) in enumerate(naive.refits(model, X, Y, FOLDS)):
        np.testing.assert_allclose(result.coefficients.iloc[fold], fit.regressor_[-1].coef_)
        np.testing.assert_allclose(result.models[fold].predict(X), fit.predict(X))


def test_a_path_has_its_training_scores_in_the_targets_own_units():
    for inner, engine in ((Ridge(), "ridge"), (Lasso(), "lasso")):
        check_path(engine, logged(inner), {"regressor__alpha": [0.01, 0.1]}, X, Y, scoring="r2")


def test_influence_is_in_the_targets_own_units():
    result = fastcv.evaluate(logged(Ridge()), X, Y, cv="loo", verify=3)
    held_out = naive.responses(logged(Ridge()), X, Y, ms.LeaveOneOut().split(X))
    fitted = logged(Ridge()).fit(X, Y).predict(X)
    np.testing.assert_allclose(result.influence, np.abs(held_out - fitted), atol=1e-9)
    assert result.verify_gap < 1e-9


@pytest.mark.parametrize("y", [Y, Y[:, None], Y.astype(np.float32), np.ceil(Y).astype(int)])
@pytest.mark.filterwarnings("ignore:The provided functions")  # they are not inverse in float32
def test_predictions_have_the_wrappers_shape(y):
    ours = fastcv.cross_val_predict(logged(Ridge()), X, y, cv=FOLDS, engine="fast")
    theirs = ms.cross_val_predict(logged(Ridge()), X, y, cv=FOLDS)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=1e-6)


def capped(y):
    return np.minimum(y, np.quantile(y, 0.95))


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (
            TransformedTargetRegressor(
                Ridge(), func=capped, inverse_func=np.positive, check_inverse=False
            ),
            "another value among other rows",
        ),
        (
            TransformedTargetRegressor(
                Ridge(), func=np.positive, inverse_func=capped, check_inverse=False
            ),
            "another value among other rows",
        ),
        (
            TransformedTargetRegressor(Ridge(), transformer=PowerTransformer()),
            "PowerTransformer on the target",
        ),
        (
            TransformedTargetRegressor(Lasso(0.1), transformer=StandardScaler()),
            "a scaler of the target is fast only around",
        ),
        (
            TransformedTargetRegressor(Ridge(fit_intercept=False), transformer=StandardScaler()),
            "a scaler of the target is fast only around",
        ),
        (
            logged(make_pipeline(SelectKBest(f_regression, k=2), Ridge())),
            "may read the transformed target",
        ),
        (
            TransformedTargetRegressor(PoissonRegressor(), func=np.sqrt, inverse_func=np.square),
            "takes no transformed target",
        ),
    ],
)
def test_what_depends_on_a_folds_own_targets_is_refitted(model, reason):
    result = fastcv.evaluate(model, X, Y, cv=FOLDS)
    assert result.engine == "refit"
    assert reason in result.reason
    expected = naive.responses(model, X, Y, FOLDS)
    np.testing.assert_allclose(result.predictions["prediction"], expected)


@pytest.mark.filterwarnings("ignore")
def test_a_target_outside_the_functions_domain_fails_the_folds_that_train_on_it():
    y = np.append(0.0, Y[1:])
    ours = fastcv.cross_val_score(logged(Ridge()), X, y, cv=FOLDS)
    np.testing.assert_allclose(ours, ms.cross_val_score(logged(Ridge()), X, y, cv=FOLDS))
    assert np.isnan(ours).tolist() == [False, True, True, True]


def test_subsets_and_permutations_see_the_transform():
    model = logged(Ridge())
    ours = fastcv.score_subsets(model, X, Y, [[0, 1], [2]], cv=FOLDS)
    theirs = [ms.cross_val_score(model, X[:, part], Y, cv=FOLDS) for part in ([0, 1], [2])]
    np.testing.assert_allclose(ours, theirs)
    options = {"cv": 3, "n_permutations": 4}
    _, ours, _ = fastcv.permutation_test_score(model, X, Y, **options)
    _, theirs, _ = ms.permutation_test_score(model, X, Y, **options)
    np.testing.assert_allclose(ours, theirs)


@given(seed=st.integers(0, 2**16), power=st.floats(0.2, 2))
def test_any_power_of_a_random_target(seed, power):
    y = np.random.default_rng(seed).uniform(5, 10, size=len(X))
    model = TransformedTargetRegressor(
        scaled(Ridge()), func=lambda y: y**power, inverse_func=lambda y: y ** (1 / power)
    )
    ours = fastcv.cross_val_predict(model, X, y, cv=FOLDS, engine="fast")
    np.testing.assert_allclose(ours, naive.responses(model, X, y, FOLDS), rtol=1e-8)
