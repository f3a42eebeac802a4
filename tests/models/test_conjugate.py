"""The way that needs no Hessian, against refits."""

from dataclasses import replace
from unittest import mock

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
from fastcv.arrays import Segments
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import serial_workers
from fastcv.fold_stats.products import Products
from fastcv.models import conjugate, conjugate_rows
from fastcv.models.conjugate_cost import StepAllowance
from fastcv.models.glm import no_hessian
from fastcv.models.glm.logistic.losses import BinaryLoss, SoftmaxLoss
from fastcv.models.glm.objective import GlmObjective
from fastcv.routes import Budget, Cost, RouteName, planning
from tests import naive
from tests.cases import FOLDS, check_engine, check_path, scaled, strengths, two_classes

X, LABELS = two_classes(50, 6)
THREE = LABELS + (X[:, 0] > 1.2)
NUMBERS = np.exp(X[:, 1] / 4) + LABELS
WEIGHT = np.random.default_rng(0).choice([0, 0.01, 1, 30], len(X))


@pytest.fixture(params=[0, 1e9], ids=["shared", "blocks"])
def proofs(monkeypatch, request):
    """Forces this route, and gains whether each fold that took it was proved."""
    found, solve = [], conjugate.ConjugateGradients.solve

    def watched(*arguments, **keywords):
        result = solve(*arguments, **keywords)
        found.extend(result.proved)
        return result

    monkeypatch.setattr(conjugate.ConjugateGradients, "solve", watched)
    monkeypatch.setattr(conjugate, "_BLOCK_SHARE", request.param)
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


def solve_by_hand(X, y, C, tolerance):
    """Return the fit on all rows, whose logits are asked to be within the tolerance."""
    n_classes = y.max() + 1
    objective = GlmObjective(
        loss=SoftmaxLoss if n_classes > 2 else BinaryLoss,
        target=y if n_classes > 2 else 1.0 * y,
        weight=np.ones(len(y)),
        intercept_penalty=0.0,
        scales=None,
        fittable=np.ones(1, dtype=bool),
        n_predictors=n_classes if n_classes > 2 else 1,
    )
    rows = Rows(X, serial_workers())
    problem = objective.problem(rows, 1 / C)
    ones = np.ones(X.shape[1])
    solver = conjugate.ConjugateGradients(
        Products(rows, weight=problem.weight, squared_scales=ones, intercept_penalty=0.0),
        lambda rows: replace(problem, target=problem.target[rows]).derivatives,
        steepness=1.0,
        weight=problem.weight,
        n_fits=1,
        strength=1 / C,
        n_predictors=objective.n_predictors,
    )
    return solver.solve(
        solver.batch(problem.weight[None], Segments.of([np.arange(len(y))])),
        penalties=np.append(ones / C, 0.0)[None],
        start=np.zeros((1, objective.n_predictors, X.shape[1] + 1)),
        tolerances=lambda *_: np.full(1, tolerance),
        allowance=StepAllowance(500, Budget(), Cost()),
    )


@given(
    seed=st.integers(0, 10**6),
    offset=st.sampled_from([0, 1e3]),
    power=st.integers(-3, 3),
    n_classes=st.sampled_from([2, 3, 6]),
)
def test_the_bound_holds_at_every_step_on_hostile_data(seed, offset, power, n_classes):
    """With a loose tolerance and a proof at each step, whatever is called proved is within it."""
    X, y = two_classes(30, 4, seed)
    X[0] *= 100
    y[:n_classes] = range(n_classes)  # any class but the first two has one row
    optimum = naive.converged(LogisticRegression(**naive.strength(10.0**power))).fit(X, y)
    logits = optimum.decision_function(X).reshape(len(X), -1)
    if n_classes > 2:
        logits -= logits.mean(axis=1, keepdims=True)
    at_each_step = mock.patch.object(conjugate.ConjugateGradients, "_seems_finished")
    never_stalled = mock.patch.object(conjugate, "_MAX_STALLS", np.inf)
    for tolerance in (1.0, 1e-2, 1e-4):
        with np.errstate(all="ignore"), at_each_step, never_stalled:
            fit = solve_by_hand(X + offset, y, 10.0**power, tolerance)
        assert fit.proved[0] or power > 1
        assert np.abs(fit.held_out - logits).max() <= tolerance or not fit.proved[0]


def test_what_it_cannot_prove_goes_to_the_cascade(proofs, monkeypatch):
    monkeypatch.setattr("fastcv.models.conjugate_cost.MAX_STEPS", 2)
    check_engine("logistic", LogisticRegression(), X, LABELS, "k-fold")
    assert not all(proofs)


def test_an_offset_costs_no_digits(proofs):
    model = LogisticRegression()
    check_engine("logistic", model, X + 1e7, THREE, "k-fold", oracle=(model, X))
    assert proofs
    assert all(proofs)


@pytest.mark.parametrize("unit", [1e-45, 1e-20, 1e20, 1e45])
def test_units_beyond_float32_change_nothing(proofs, unit):
    """Behind a scaler the design is as it was. Without one, another route may have to take over."""
    model = scaled(LogisticRegression())
    check_engine("logistic", model, X * unit, THREE, "k-fold", oracle=(model, X))
    assert all(proofs)
    ours = fastcv.cross_val_predict(Ridge(unit**2), X * unit, NUMBERS * unit, cv=5) / unit
    np.testing.assert_allclose(ours, ms.cross_val_predict(Ridge(), X, NUMBERS, cv=5), atol=1e-9)


def embeddings(n_rows, n_columns, n_classes):
    """Float32 rows whose variances fall as 1/k along rotated axes, with classes that overlap."""
    stream = np.random.default_rng(0)
    deviations = np.arange(1, n_columns + 1) ** -0.5
    y = np.arange(n_rows) % n_classes
    means = stream.normal(size=(n_classes, n_columns)) * deviations
    rotation = np.linalg.qr(stream.normal(size=(n_columns, n_columns)))[0]
    X = (means[y] + stream.normal(size=(n_rows, n_columns))) * deviations @ rotation
    return X.astype(np.float32), y


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    ("shape", "density"),
    [
        ((401, 50, 4), 1),
        ((121, 70, 9), 1),
        ((61, 130, 3), 1),
        ((303, 90, 2), 1),
        ((200, 80, 5), 0.05),
    ],
    ids=["all directions", "leading directions", "wide", "binary", "sparse"],
)
def test_many_columns_in_many_blocks_equal_refits(monkeypatch, shape, density, n_jobs):
    for name in ("_BLOCK_PREDICTORS", "_MIN_BLOCK_ROWS", "_MIN_THREAD_WORK"):
        monkeypatch.setattr(conjugate_rows, name, 70)
    if n_jobs > 1:  # each fold is then alone, and its steps skip its held-out rows
        monkeypatch.setattr(conjugate, "folds_per_batch", lambda *_: 1)
    X, y = embeddings(*shape)
    X *= np.random.default_rng(0).random(X.shape) < density
    model = LogisticRegression()
    options = {"cv": ms.StratifiedKFold(3), "method": "decision_function"}
    theirs = ms.cross_val_predict(naive.converged(model), X.astype(float), y, **options)
    spy = mock.patch.object(no_hessian, "_empty_outcome", wraps=no_hessian._empty_outcome)
    with planning(forced=[RouteName.SHARED_ROWS, RouteName.CONJUGATE_GRADIENTS]), spy as outcomes:
        monkeypatch.setattr("fastcv.models.glm.ways.path", None)  # no other route may finish it
        ours = fastcv.cross_val_predict(model, X, y, n_jobs=n_jobs, engine="fast", **options)
        labels = fastcv.cross_val_predict(model, X, y, cv=options["cv"], n_jobs=n_jobs)
    assert outcomes.call_count == 2
    np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)
    np.testing.assert_array_equal(labels, theirs.argmax(axis=1) if y.max() > 1 else theirs > 0)


@pytest.mark.parametrize(("has_outliers", "most_steps"), [(False, 55), (True, 220)])
def test_the_shared_covariance_keeps_the_steps_few(monkeypatch, has_outliers, most_steps):
    """With outliers, each fold's scaler is far from the others' in some columns."""
    monkeypatch.setattr(conjugate, "_BLOCK_SHARE", 0)
    X, y = embeddings(1500, 60, 10)
    if has_outliers:
        X = np.c_[
            X, 1000 * np.eye(1500)[:, ::300] + np.random.default_rng(0).normal(size=(1500, 5))
        ]
    spy = mock.patch.object(StepAllowance, "spend", autospec=True, side_effect=StepAllowance.spend)
    with planning(forced=[RouteName.SHARED_ROWS, RouteName.CONJUGATE_GRADIENTS]), spy as steps:
        fastcv.cross_val_score(scaled(LogisticRegression()), X, y, scoring="neg_log_loss")
    assert 0 < sum(call.args[1] for call in steps.call_args_list) < 5 * most_steps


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
    options = {"cv": ms.KFold(3), "scoring": scoring, "refit": False, "engine": "fast"}
    search = fastcv.GridSearchCV(pipeline, {}, **options)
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


@pytest.mark.parametrize("folds", ["k-fold", "bootstrap"])
@pytest.mark.parametrize(
    ("engine", "model", "y"),
    [
        ("logistic", LogisticRegression(), THREE),
        ("logistic", OneVsRestClassifier(LogisticRegression(fit_intercept=False)), THREE),
        ("glm", PoissonRegressor(), NUMBERS),
    ],
)
def test_wide_rows_are_solved_in_their_own_span(proofs, engine, model, y, folds):
    wide = np.c_[X, 2 + np.random.default_rng(0).normal(size=(len(X), 200))]
    with mock.patch.object(no_hessian, "solve_path", wraps=no_hessian.solve_path) as solve:
        fastcv.cross_val_score(model, wide, y, cv=3, engine="fast")
    assert {call.args[0].rows.n_columns for call in solve.call_args_list} == {len(X)}
    check_engine(engine, model, wide, y, folds, None if hasattr(model, "estimator") else WEIGHT)
    assert all(proofs)
