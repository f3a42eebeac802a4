"""Each fold's estimator, built from an engine's coefficients, against naive refits."""

import functools
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    ElasticNet,
    GammaRegressor,
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    TweedieRegressor,
)
from sklearn.metrics import get_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)
from sklearn.svm import LinearSVC

import fastcv
from fastcv.models.filling import Solution, blank_attributes, filled_in
from tests import naive
from tests.cases import run_python, scaled, two_classes

X, LABELS = two_classes(n_rows=48, n_columns=4)
THREE = np.array(["a", "b", "c"])[(LABELS + (X[:, 0] > 1.1)) % 3]
AMOUNTS = np.exp(0.2 * X[:, 1] + np.random.default_rng(1).normal(scale=0.3, size=48))
TWO_TARGETS = np.column_stack([AMOUNTS, X[:, 0] - AMOUNTS])
WEIGHTS = 1.0 + np.arange(48) % 3
FOLDS = list(ms.KFold(3, shuffle=True, random_state=0).split(X))
# How scikit-learn's own solver went, which has not run.
OF_THE_SOLVER = ("n_iter_", "dual_gap_", "solver_")

MODELS = {
    "logistic": (LogisticRegression(), LABELS),
    "softmax": (LogisticRegression(class_weight="balanced"), THREE),
    "L1 logistic": (LogisticRegression(solver="saga", **naive.l1(0.5)), LABELS),
    "ridge": (Ridge(), AMOUNTS),
    "ridge of a column": (Ridge(), AMOUNTS[:, None]),
    "ridge of two targets": (Ridge(), TWO_TARGETS),
    "least squares": (LinearRegression(), AMOUNTS),
    "ridge classifier": (RidgeClassifier(), LABELS),
    "ridge classifier of three": (RidgeClassifier(), THREE),
    "lasso": (Lasso(0.02), AMOUNTS),
    "elastic net of two targets": (ElasticNet(0.02), TWO_TARGETS),
    "Poisson": (PoissonRegressor(alpha=0.1), AMOUNTS),
    "gamma": (GammaRegressor(alpha=0.1), AMOUNTS),
    "Tweedie of power 0": (TweedieRegressor(alpha=0.1), AMOUNTS),
    "LinearSVC": (LinearSVC(), LABELS),
    "LinearSVC of three": (LinearSVC(), THREE),
}
STEPS = {
    "scaler": [StandardScaler()],
    "scaler that only centres": [StandardScaler(with_std=False)],
    "scaler that only scales": [StandardScaler(with_mean=False)],
    "polynomial and scaler": [PolynomialFeatures(include_bias=False), StandardScaler()],
    "min-max": [MinMaxScaler()],
    "robust": [RobustScaler()],
    "PCA": [StandardScaler(), PCA(2)],
    "whitened PCA": [PCA(3, whiten=True)],
    "selection": [SelectKBest(f_regression, k=2), StandardScaler()],
}


@pytest.fixture
def solver_runs(monkeypatch):
    """Call it with a model's class, for a list that gains each fit of it on a fold's rows."""

    def watch(model_class):
        runs = []
        own_fit = model_class.fit

        @functools.wraps(own_fit)
        def fit(self, X, *args, **kwargs):
            if X.shape[0] > 10:
                runs.append(X.shape)
            return own_fit(self, X, *args, **kwargs)

        monkeypatch.setattr(model_class, "fit", fit)
        return runs

    return watch


def assert_same_fit(ours, theirs):
    """Both have the same class and the same fitted attributes, in every step."""
    assert type(ours) is type(theirs)
    assert vars(ours).keys() == vars(theirs).keys()
    for (_, our_step), (_, their_step) in zip(
        getattr(ours, "steps", []), getattr(theirs, "steps", []), strict=True
    ):
        assert_same_fit(our_step, their_step)
    for name, expected in vars(theirs).items():
        value = getattr(ours, name)
        if not name.endswith("_") or name.startswith("_"):
            continue
        assert type(value) is type(expected), name
        if name == "regressor_":
            assert_same_fit(value, expected)
        elif isinstance(expected, np.ndarray | np.number | float | int):
            assert np.shape(value) == np.shape(expected), name
            if np.asarray(expected).dtype.kind in "OU":
                np.testing.assert_array_equal(value, expected)
            elif name not in OF_THE_SOLVER:
                np.testing.assert_allclose(value, expected, rtol=1e-6, atol=1e-6, err_msg=name)


def check_built(solver_runs, model, X, y, splits=FOLDS, params=None, n_refits=0):
    """`return_estimator` gives what converged refits do, and only so many folds are refitted."""
    with warnings.catch_warnings(action="ignore"):
        expected = [fit for fit, _ in naive.refits(naive.converged(model), X, y, splits, params)]
    pipeline = getattr(model, "regressor", model)
    runs = solver_runs(type(pipeline[-1] if hasattr(pipeline, "steps") else pipeline))
    options = {"cv": splits, "params": params, "engine": "fast", "return_estimator": True}
    scoring = "accuracy" if y.dtype.kind in "iU" else "neg_mean_squared_error"
    ours = fastcv.cross_validate(model, X, y, scoring=scoring, **options)["estimator"]
    assert len(runs) == n_refits
    for estimator, reference in zip(ours, expected, strict=True):
        assert_same_fit(estimator, reference)
        assert repr(estimator) == repr(model)
        method = "decision_function" if hasattr(model, "decision_function") else "predict"
        np.testing.assert_allclose(
            getattr(estimator, method)(X), getattr(reference, method)(X), rtol=1e-6, atol=1e-6
        )
    return ours


@pytest.mark.parametrize("has_scaler", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_every_linear_model_is_built_with_its_fitted_attributes(solver_runs, name, has_scaler):
    model, y = MODELS[name]
    check_built(solver_runs, scaled(model) if has_scaler else model, X, y)


@pytest.mark.parametrize("model", ["logistic", "ridge", "lasso", "LinearSVC"])
@pytest.mark.parametrize("steps", STEPS)
def test_models_are_built_behind_steps(solver_runs, steps, model):
    model, y = MODELS[model]
    check_built(solver_runs, make_pipeline(*STEPS[steps], model), X, y)


@pytest.mark.parametrize("name", ["logistic", "ridge", "least squares", "lasso"])
def test_weights_reach_the_model_and_the_scaler(solver_runs, name):
    model, y = MODELS[name]
    pipeline = scaled(model)
    params = {f"{step}__sample_weight": WEIGHTS for step, _ in pipeline.steps}
    check_built(solver_runs, pipeline, X, y, params=params)


@pytest.mark.parametrize("model", [LogisticRegression, RidgeClassifier, LinearSVC])
def test_a_model_without_an_intercept_gets_none(solver_runs, model):
    check_built(solver_runs, scaled(model(fit_intercept=False), with_mean=False), X, LABELS)


@pytest.mark.parametrize("name", ["logistic", "ridge", "Poisson"])
def test_leave_one_out_on_a_table_with_gaps_and_a_level_of_one_row(solver_runs, name):
    model, y = MODELS[name]
    table = pd.DataFrame(X, columns=list("abcd")).assign(kind=["rare", *"uvw" * 15, "u", "v"])
    table.loc[::7, "b"] = np.nan
    steps = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["kind"]),
        (make_pipeline(SimpleImputer(), StandardScaler()), list("abcd")),
    )
    splits = naive.leave_out(range(8), len(y))
    built = check_built(solver_runs, make_pipeline(steps, model), table, y, splits)
    assert [fit[-1].n_features_in_ for fit in built[:2]] == [7, 8]


def test_an_encoder_alone_loses_its_column_in_one_fold(solver_runs):
    codes = np.array([9, *np.arange(47) % 4])[:, None]
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore", sparse_output=False), Ridge())
    check_built(solver_runs, model, codes, AMOUNTS, naive.leave_out(range(3), 48))


def test_least_squares_on_collinear_columns_has_their_rank(solver_runs):
    built = check_built(solver_runs, LinearRegression(), np.column_stack([X, X[:, 0]]), AMOUNTS)
    assert [fit.rank_ for fit in built] == [4, 4, 4]


def test_a_frame_leaves_its_names_on_the_first_step(solver_runs):
    frame = pd.DataFrame(X, columns=list("abcd"))
    for model in (LogisticRegression(), scaled(LogisticRegression())):
        first, *_ = check_built(solver_runs, model, frame, LABELS)
        assert first.feature_names_in_.tolist() == list("abcd")


def test_sparse_rows_and_a_transformed_target(solver_runs):
    check_built(solver_runs, LogisticRegression(), sparse.csr_matrix(X * (X > 1)), LABELS)
    for inner in (scaled(Ridge()), make_pipeline(MinMaxScaler(), Lasso(0.01))):
        model = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp)
        check_built(solver_runs, model, X, AMOUNTS)


def test_a_sampler_is_fitted_and_the_model_is_not(solver_runs):
    imblearn = pytest.importorskip("imblearn")
    sampler = imblearn.over_sampling.RandomOverSampler(random_state=0)
    model = imblearn.pipeline.make_pipeline(sampler, StandardScaler(), LogisticRegression())
    check_built(solver_runs, model, X, (X[:, 0] > 1.2).astype(int))


def test_a_rescued_fold_keeps_its_place(solver_runs):
    y = LABELS.copy()
    y[1] = 2  # the second fold lacks this class
    splits = naive.leave_out(range(3), len(y))
    built = check_built(solver_runs, scaled(LogisticRegression()), X, y, splits, n_refits=1)
    assert [len(fit.classes_) for fit in built] == [3, 2, 3]


@given(seed=st.integers(0, 2**16), offset=st.sampled_from([0.0, 1e4]), n_splits=st.integers(2, 5))
def test_built_pipelines_predict_as_refits_do_on_random_data(seed, offset, n_splits):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((30, 3)) * rng.uniform(0.1, 10, 3) + offset
    rows[:, rng.integers(3)] = offset  # a constant column
    y = rng.standard_normal(30)
    splits = list(ms.KFold(n_splits).split(rows))
    result = fastcv.evaluate(scaled(Ridge()), rows, y, cv=splits, models=True)
    assert result.engine == "ridge"
    refits = naive.refits(scaled(Ridge()), rows, y, splits)
    for ours, (theirs, _) in zip(result.models, refits, strict=True):
        np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), atol=1e-8)


def test_slopes_of_other_columns_are_not_filled_in():
    model = Ridge()
    reference = Ridge().fit(X, AMOUNTS)
    solution = Solution(
        slopes=reference.coef_[None] * [1, -1, 1, 1],
        is_used=np.ones(4, dtype=bool),
        values=reference.predict(X)[:, None],
        blank_attributes=blank_attributes(model, AMOUNTS[:1]),
    )
    with filled_in(model, solution):
        model.fit(X, AMOUNTS)
    assert_same_fit(model, reference)


def test_estimators_share_no_arrays_and_open_without_fastcv(tmp_path):
    result = fastcv.evaluate(scaled(LogisticRegression()), X, LABELS, cv=3, models=True)
    first, second, _ = result.models
    assert not np.shares_memory(first[-1].coef_, second[-1].coef_)
    assert not np.shares_memory(first[-1].classes_, second[-1].classes_)
    path = tmp_path / "models.pickle"
    path.write_bytes(pickle.dumps(result.models))
    assert b"fastcv" not in path.read_bytes()
    run_python(
        f"import pickle, sys; models = pickle.load(open({str(path)!r}, 'rb'))\n"
        "assert len(models[2].predict([[0, 0, 0, 0]])) == 1 and 'fastcv' not in sys.modules"
    )


def log_loss(model, X, y):
    return get_scorer("neg_log_loss")(model, X, y)


@pytest.mark.parametrize("steps", ["scaler", "robust"])
def test_a_callable_scores_every_candidate_on_both_sides(solver_runs, steps):
    model = make_pipeline(*STEPS[steps], RidgeClassifier())
    scoring = {"named": "roc_auc", "own": lambda fit, X, y: fit.decision_function(X) @ y}
    options = {"cv": FOLDS, "scoring": scoring, "refit": False, "return_train_score": True}
    grid = {"ridgeclassifier__alpha": [10, 0.1, 1]}
    theirs = ms.GridSearchCV(model, grid, **options).fit(X, LABELS)
    runs = solver_runs(RidgeClassifier)
    ours = fastcv.GridSearchCV(model, grid, engine="fast", **options).fit(X, LABELS)
    assert (ours.engine_, ours.reason_, runs) == ("ridge", None, [])
    for key in ("split1_test_own", "mean_train_own", "mean_test_named", "mean_train_named"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-9)


def test_a_callable_is_called_once_for_each_fold_in_order():
    y = LABELS.copy()
    y[2] = 2  # the third fold is rescued
    seen = []

    def noting(model, X_test, y_test):
        seen.append(X_test[0, 0])
        return {"one": 1, "classes": len(model.classes_)}

    splits = naive.leave_out(range(5), len(y))
    model = scaled(LogisticRegression())
    scores = fastcv.cross_validate(model, X, y, cv=splits, scoring=noting, engine="fast")
    assert seen == X[:5, 0].tolist()
    assert scores["test_classes"].tolist() == [3, 3, 2, 3, 3]


def test_a_callable_that_fails_gets_the_error_score():
    def failing(model, X, y):
        raise KeyError("no score")

    options = {"cv": FOLDS, "scoring": failing, "engine": "fast"}
    with pytest.warns(UserWarning, match="Scoring failed"):
        scores = fastcv.cross_val_score(Ridge(), X, AMOUNTS, error_score=-1, **options)
    assert scores.tolist() == [-1, -1, -1]
    with pytest.raises(KeyError, match="no score"):
        fastcv.cross_val_score(Ridge(), X, AMOUNTS, error_score="raise", **options)


def test_a_model_that_cannot_be_built_is_refitted_only_for_the_scorer_that_needs_it():
    model = KNeighborsClassifier()
    scoring = {"accuracy": "accuracy", "own": log_loss}
    result = fastcv.evaluate(model, X, LABELS, cv=FOLDS, scoring=scoring)
    assert result.engine == "neighbours"
    assert result.reason == "the scorer 'own' needs each fold's fitted estimator"
    for name, scorer in (("accuracy", get_scorer("accuracy")), ("own", log_loss)):
        expected = naive.scores(model, X, LABELS, FOLDS, scorer)
        np.testing.assert_allclose(result.fold_scores[name], expected)


def test_models_are_made_only_when_they_are_read(solver_runs):
    runs = solver_runs(KNeighborsClassifier)
    result = fastcv.evaluate(KNeighborsClassifier(), X, LABELS, cv="loo", models=True)
    assert (result.engine, result.reason, len(result.models), runs) == ("neighbours", None, 48, [])
    assert result.models[-1] is result.models[47]
    assert [model.n_samples_fit_ for model in result.models[:2]] == [47, 47]
    assert len(runs) == 3
    with pytest.raises(IndexError, match="no fold 48"):
        result.models[48]


def test_models_are_those_of_the_data_as_it_was():
    rows = X.copy()
    model = make_pipeline(MinMaxScaler(), Ridge())
    result = fastcv.evaluate(model, rows, AMOUNTS, cv=FOLDS, models=True, coefficients=True)
    expected = [fit for fit, _ in naive.refits(model, X, AMOUNTS, FOLDS)]
    rows[:] = 0
    model.set_params(ridge__alpha=100)
    for fold, reference in enumerate(expected):
        assert_same_fit(result.models[fold], reference)
        np.testing.assert_allclose(result.coefficients.iloc[fold], reference[-1].coef_)


def test_a_forest_and_a_search_keep_the_fits_that_were_scored():
    search = ms.GridSearchCV(Ridge(), {"alpha": [0.1, 100]}, cv=2)
    for model in (RandomForestRegressor(3), search):
        splits = naive.leave_out(range(3), 48)
        result = fastcv.evaluate(model, X, AMOUNTS, cv=splits, models=True, scoring="rmse")
        predictions = [fit.predict(X[[row]])[0] for row, fit in enumerate(result.models)]
        assert result.predictions["prediction"].tolist() == predictions
        assert type(result.models[0]) is type(model)


def test_a_fold_that_failed_has_no_model():
    y = np.array([1, *[0] * 47])
    with pytest.warns(FitFailedWarning, match="1 of 3 folds failed"):
        result = fastcv.evaluate(
            LogisticRegression(),
            X,
            y,
            cv=naive.leave_out(range(3), 48),
            scoring="accuracy",
            models=True,
        )
    assert [model is None for model in result.models] == [True, False, False]
