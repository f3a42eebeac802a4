"""Each fitted step, and each order of them, against naive refits."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, SelectPercentile, VarianceThreshold, f_regression
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

import fastcv
from fastcv.compat.versions import sklearn_is_at_least
from fastcv.preprocessing.transformers import pca
from tests.cases import check_engine
from tests.preprocessing.tables import (
    MEAN,
    MEDIAN,
    MODE,
    NUMBERS,
    SPLITTERS,
    TEXTS,
    check,
    patients,
    usual,
)

FRAME, QUANTITY, LABELS = patients(48)
GAPS = FRAME[NUMBERS].to_numpy()
CONSTANT = SimpleImputer(strategy="constant", fill_value=2.0)
ON_NUMBERS = {
    "mean": [MEAN],
    "median, robust": [MEDIAN, RobustScaler()],
    "mean, robust": [MEAN, RobustScaler(quantile_range=(10, 80), unit_variance=True)],
    "mode, min-max": [MODE, MinMaxScaler((-1, 2))],
    "constant, max-abs": [CONSTANT, MaxAbsScaler()],
    "indicators": [SimpleImputer(add_indicator=True), StandardScaler()],
    "standard, then constant": [StandardScaler(), CONSTANT],
    "robust, then mean": [RobustScaler(), MEAN, MinMaxScaler()],
    "min-max, then mode": [MinMaxScaler(), MODE],
    "logarithm": [MEDIAN, FunctionTransformer(np.log1p), StandardScaler()],
    "products": [CONSTANT, PolynomialFeatures(include_bias=False), StandardScaler()],
    "components": [MEAN, StandardScaler(), PCA(3)],
    "whitened share": [MEDIAN, StandardScaler(), PCA(0.8, whiten=True)],
    "components, scaled": [MEAN, PCA(3), StandardScaler()],
    "components, min-max": [MEAN, StandardScaler(), PCA(2), MinMaxScaler()],
    "components, best": [MEAN, StandardScaler(), PCA(), SelectKBest(f_regression, k=2)],
    "best, components": [MEAN, SelectKBest(f_regression, k=3), StandardScaler(), PCA(2)],
    "percentile": [MEDIAN, StandardScaler(), SelectPercentile(f_regression, percentile=50)],
    "variance": [VarianceThreshold(0.15), MEAN, StandardScaler()],
}
ON_FRAMES = {
    "usual": [usual()],
    "ordinal": [usual(text=(MODE, OrdinalEncoder())), StandardScaler()],
    "gaps as a category": [usual(text=(SimpleImputer(strategy="constant"), OneHotEncoder()))],
    "coded, then filled": [usual(text=(OrdinalEncoder(), MODE, OneHotEncoder(drop="first")))],
    "components of numbers": [usual(MEAN, StandardScaler(), PCA(2))],
    "components of all": [usual(), PCA(4)],
    "best of numbers": [usual(MEDIAN, SelectKBest(f_regression, k=2), RobustScaler())],
    "by type": [
        make_column_transformer(
            (make_pipeline(MODE, OneHotEncoder()), make_column_selector(dtype_include=object)),
            remainder=make_pipeline(MEDIAN, StandardScaler()),
        )
    ],
    "a column twice": [make_column_transformer((MEAN, ["a", "b"]), (CONSTANT, ["a"]))],
    "by name, twice over": [
        make_column_transformer((MEAN, NUMBERS), (MODE, TEXTS)).set_output(transform="pandas"),
        make_column_transformer(
            (StandardScaler(), ["simpleimputer-1__a", "simpleimputer-1__e"]),
            (OneHotEncoder(), ["simpleimputer-2__town"]),
        ),
    ],
}
MODELS = {
    "logistic": LogisticRegression(),
    "ridge": Ridge(),
    "pls": PLSRegression(),
    "discriminant": LinearDiscriminantAnalysis(),
    "naive_bayes": GaussianNB(),
    "neighbours": KNeighborsClassifier(),
    "kernel_ridge": KernelRidge(kernel="rbf"),
}


def target_for(engine):
    return QUANTITY if "ridge" in engine or engine == "pls" else LABELS


@pytest.mark.parametrize("folds", SPLITTERS)
@pytest.mark.parametrize("engine", ["logistic", "ridge"])
@pytest.mark.parametrize("name", ON_NUMBERS)
@pytest.mark.long
def test_steps_on_an_array(name, engine, folds):
    model = make_pipeline(*ON_NUMBERS[name], MODELS[engine])
    check(model, GAPS, target_for(engine), SPLITTERS[folds], engine)


@pytest.mark.parametrize("folds", ["loo", "k-fold"])
@pytest.mark.parametrize("name", ON_FRAMES)
def test_steps_on_a_frame(name, folds):
    model = make_pipeline(*ON_FRAMES[name], LogisticRegression())
    check(model, FRAME, LABELS, SPLITTERS[folds], "logistic")


@pytest.mark.parametrize("folds", SPLITTERS)
@pytest.mark.parametrize("engine", MODELS)
def test_every_family_takes_the_same_steps(engine, folds):
    model = make_pipeline(MEDIAN, RobustScaler(), SelectKBest(f_regression, k=3), MODELS[engine])
    check(model, GAPS, target_for(engine), SPLITTERS[folds], engine)


@pytest.mark.parametrize("engine", ["logistic", "ridge"])
def test_a_polars_frame(engine):
    polars = pytest.importorskip("polars")
    if not sklearn_is_at_least(1, 7):
        pytest.skip("its ColumnTransformer can't read today's polars frames by name")
    frame = polars.from_pandas(FRAME)
    text = SimpleImputer(missing_values=None, strategy="most_frequent"), OneHotEncoder()
    model = make_pipeline(usual(text=text), MODELS[engine])
    check(model, frame, target_for(engine), SPLITTERS["k-fold"], engine)


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(fit_intercept=False)])
def test_least_squares_on_a_full_one_hot_code(model):
    check(make_pipeline(usual(), model), FRAME, QUANTITY, SPLITTERS["loo"], "ridge")


@pytest.mark.parametrize(
    "steps", [[SelectKBest(k=4)], [PCA(3)], [VarianceThreshold(), RobustScaler()]]
)
@pytest.mark.parametrize("engine", ["logistic", "ridge"])
def test_more_columns_than_rows(steps, engine):
    X = np.random.default_rng(0).normal(size=(24, 250))
    X[3, 5], X[:, 7] = np.nan, 2.0
    model = make_pipeline(MEAN, StandardScaler(), *steps, MODELS[engine])
    check(model, X, np.arange(24) % 2, SPLITTERS["loo"], engine)


def test_a_category_that_a_fold_lacks_is_no_column_there():
    frame = FRAME.assign(town=["rare", *FRAME.town[1:]])
    model = make_pipeline(usual(), SelectPercentile(f_regression, percentile=100), GaussianNB())
    check(model, frame, LABELS, SPLITTERS["loo"], "naive_bayes")


@given(st.integers(0, 999), st.sampled_from(list(ON_NUMBERS)))
def test_whole_numbers_with_ties(seed, name):
    stream = np.random.default_rng(seed)
    X = stream.poisson(3, size=(30, 5)).astype(float)
    y = X.sum(axis=1) + stream.normal(size=30)
    X[stream.random(X.shape) < 0.2] = np.nan
    model = make_pipeline(*ON_NUMBERS[name], Ridge())
    check(model, X, y, SPLITTERS["loo"], "ridge", most_rescued=1)


def test_a_declared_row_wise_step_on_some_columns():
    ratio = fastcv.rowwise(lambda part: part[["d"]].to_numpy() / part[["e"]].to_numpy())
    columns = make_column_transformer(
        (MEAN, ["a"]), (make_pipeline(ratio, RobustScaler()), ["d", "e"])
    )
    check(make_pipeline(columns, Ridge()), FRAME, QUANTITY, SPLITTERS["loo"], "ridge")


@pytest.mark.parametrize("shape", [(400, 160), (240, 300)], ids=["tall", "wide"])
def test_a_few_components_of_many_columns_need_no_other_eigenvectors(shape):
    stream = np.random.default_rng(0)
    X = stream.normal(size=shape) / np.sqrt(np.arange(1, shape[1] + 1))
    y = (X[:, 0] + stream.normal(size=len(X)) > 0).astype(int)
    model = make_pipeline(PCA(4, svd_solver="full"), LogisticRegression())
    with mock.patch.object(pca, "eigh", wraps=pca.eigh) as partial_eigh:
        check_engine("logistic", model, X, y, "k-fold")
    assert partial_eigh.called
