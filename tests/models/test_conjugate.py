"""The way that needs no Hessian, against refits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    GammaRegressor,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import fastcv
from fastcv.models import conjugate
from fastcv.models.conjugate_cost import StepAllowance
from fastcv.routes import Budget, Cost, RouteName, planning
from tests import naive
from tests.cases import FOLDS, check_engine, check_path, scaled, strengths, two_classes

X, LABELS = two_classes(50, 6)
THREE = LABELS + (X[:, 0] > 1.2)
NUMBERS = np.exp(X[:, 1] / 4) + LABELS
WEIGHT = np.random.default_rng(0).choice([0, 0.01, 1, 30], len(X))


@pytest.fixture(params=[0, np.inf], ids=["diagonal", "blocks"])
def proofs(monkeypatch, request):
    """Forces this route, and gains whether each fold that took it was proved."""
    found, solve = [], conjugate.ConjugateGradients.solve

    def watched(*arguments, **keywords):
        result = solve(*arguments, **keywords)
        found.extend(result.proved)
        return result

    monkeypatch.setattr(conjugate.ConjugateGradients, "solve", watched)
    monkeypatch.setattr(conjugate, "_BLOCK_STEPS", request.param)
    with planning(forced=[RouteName.CONJUGATE_GRADIENTS]):
        yield found


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize(
    ("engine", "model", "y", "weight"),
    [
        ("logistic", LogisticRegression(), LABELS, WEIGHT),
        ("logistic", LogisticRegression(fit_intercept=False), LABELS, None),
        ("logistic", scaled(LogisticRegression(class_weight="balanced")), THREE, None),
        ("logistic", OneVsRestClassifier(LogisticRegression()), THREE, None),
        ("glm", scaled(PoissonRegressor(alpha=0.1)), NUMBERS, WEIGHT),
        ("glm", GammaRegressor(), NUMBERS, None),
        ("ridge", scaled(Ridge(3)), np.column_stack([NUMBERS, LABELS]), WEIGHT),
        ("ridge", RidgeClassifier(fit_intercept=False), THREE, None),
    ],
)
def test_it_equals_refits(proofs, engine, model, y, weight, folds):
    check_engine(engine, model, X, y, folds, weight, rtol=1e-9 if engine == "ridge" else 1e-6)
    assert proofs
    assert all(proofs)


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize(
    ("engine", "model"), [("logistic", LogisticRegression()), ("ridge", Ridge())]
)
def test_sparse_rows_equal_dense_refits(proofs, engine, model, folds):
    wide = sparse.random(len(X), 80, density=0.05, format="csr", random_state=0)
    check_engine(engine, model, wide, LABELS, folds, oracle=(model, wide.toarray()))
    assert proofs
    assert all(proofs)


def test_paths_and_training_scores(proofs):
    check_path("logistic", LogisticRegression(), strengths([0.1, 10]), X, THREE, "neg_log_loss")
    check_path("ridge", Ridge(), {"alpha": [0.1, 10]}, X, NUMBERS, "r2", atol=1e-9)
    assert proofs == [True] * 12


@given(seed=st.integers(0, 10**6), offset=st.sampled_from([0, 1e3]), power=st.integers(-3, 3))
def test_the_bound_holds_at_every_step_on_hostile_data(seed, offset, power):
    """With a loose tolerance and few steps, whatever is called proved is within it."""
    from fastcv.blocks.rows import Rows
    from fastcv.blocks.workers import serial_workers
    from fastcv.fold_stats.products import Products
    from fastcv.models.glm.logistic.kernels import binary

    def derivatives(logits):
        return tuple(v[:, None] for v in binary.slopes(logits[:, 0], 1.0 * y, 0.0))

    X, y = two_classes(30, 4, seed)
    X[0] *= 100
    y[:2] = 0, 1
    optimum = naive.converged(LogisticRegression(**naive.strength(10.0**power))).fit(X, y)
    products, ones = Products(Rows(X + offset, serial_workers())), np.ones((1, len(y)))
    descent = conjugate.ConjugateGradients(
        products,
        derivatives,
        steepness=1.0,
        weight=ones[0],
        squared_scales=np.ones(4),
        has_intercept=True,
    )
    allowance = StepAllowance(500, Budget(), Cost())
    penalties, start = np.array([[10.0**-power] * 4 + [0]]), np.zeros((1, 1, 5))
    for tolerance in (1.0, 1e-2, 1e-4):
        with np.errstate(all="ignore"):
            _, logits, proved = descent.solve(
                ones, penalties, start, lambda *_, most=tolerance: np.full(1, most), allowance
            )
        assert proved[0] or offset or power > 1
        gap = np.abs(logits[0, 0] - optimum.decision_function(X)).max()
        assert gap <= tolerance or not proved[0]


def test_what_it_cannot_prove_goes_to_the_cascade(proofs):
    model = LogisticRegression()
    check_engine("logistic", model, X + 1e7, LABELS, "k-fold", oracle=(model, X))
    assert not all(proofs)


def test_thousands_of_coefficients_need_no_hessian():
    stream = np.random.default_rng(0)
    X = sparse.random(3500, 3500, density=0.002, format="csr", random_state=stream)
    y = (X @ stream.normal(size=3500) + stream.normal(size=3500) > 0) * 1
    for engine, model in (("logistic", LogisticRegression()), ("ridge", Ridge())):
        result = fastcv.evaluate(model, X, y, cv=3, engine="fast", verify=2)
        assert (result.engine, result.n_verified, result.n_rescued) == (engine, 2, 0)
        assert result.verify_gap < (1e-9 if engine == "ridge" else 1e-6)


@pytest.mark.parametrize("steps", [[], [SimpleImputer(strategy="most_frequent")]])
@pytest.mark.parametrize(
    ("engine", "model"), [("logistic", LogisticRegression()), ("ridge", Ridge())]
)
def test_many_categories_and_few_folds(engine, model, steps):
    stream = np.random.default_rng(0)
    codes, y = 1.0 * stream.integers(150, size=(400, 2)), stream.integers(2, size=400)
    codes[:: 20 if steps else 400, 0] = np.nan if steps else 0
    pipeline = make_pipeline(*steps, OneHotEncoder(handle_unknown="ignore"), model)
    dense = naive.converged(pipeline).set_params(onehotencoder__sparse_output=False)
    scoring = "neg_log_loss" if engine == "logistic" else "r2"
    search = fastcv.GridSearchCV(pipeline, {}, cv=ms.KFold(3), scoring=scoring, refit=False)
    assert search.fit(codes, y).engine_ == engine
    theirs = ms.cross_val_score(dense, codes, y, cv=ms.KFold(3), scoring=scoring)
    assert search.best_score_ == pytest.approx(theirs.mean(), abs=1e-7)


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(
    ("engine", "kind", "y"),
    [
        ("logistic", LogisticRegression, LABELS),
        ("glm", PoissonRegressor, NUMBERS),
        ("ridge", Ridge, NUMBERS),
    ],
)
def test_a_few_raw_columns_are_bounded_by_the_data(proofs, engine, kind, y, intercept, folds):
    stream = np.random.default_rng(0)
    raw = np.c_[np.eye(5)[np.arange(50) % 5], stream.lognormal(9, 1, 50), 2000 + 9 * X[:, 1]]
    check_engine(engine, kind(fit_intercept=intercept), raw, y, folds)
    assert proofs
    assert all(proofs)


@pytest.mark.parametrize("offset", [0, 1e3, 1e6])
def test_raw_columns_that_are_collinear_or_far_from_zero(proofs, offset):
    raw = np.c_[X[:, :3], 100 * X[:, 3], 200 * X[:, 3], 3 * X[:, 4]]
    shifted = raw + np.eye(6)[-1] * offset
    ours = fastcv.cross_val_predict(Ridge(), shifted, NUMBERS, cv=5)
    theirs = ms.cross_val_predict(Ridge(solver="svd"), raw, NUMBERS, cv=5)
    np.testing.assert_allclose(ours, theirs, 0, 1e-9 * NUMBERS.std())
    assert proofs
