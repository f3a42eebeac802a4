"""Passes in single precision, and the measured step: their bounds hold, and they equal refits."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn import model_selection as ms
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import fastcv
from fastcv.arrays import indices
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import serial_workers
from fastcv.folds.folds import Folds
from fastcv.models.glm import passes, solution
from fastcv.models.glm.base import carry_over, fit_base
from fastcv.models.glm.logistic.losses import BinaryLoss, SoftmaxLoss
from fastcv.models.glm.logistic.single import LogisticSingleRows
from fastcv.models.glm.objective import GlmObjective
from fastcv.routes import Budget, RouteName, planning
from tests import naive
from tests.cases import assert_within_contract, logits_of, scaled, strengths
from tests.models.glm.test_cascade import settled_by

SEEDS = st.integers(0, 10**6)
REPEATED = ms.RepeatedKFold(n_splits=6, n_repeats=3, random_state=0)


@pytest.fixture(autouse=True)
def _cascade():
    with planning(forced=[RouteName.ENGINE]), np.errstate(all="ignore"):
        yield


@pytest.fixture
def _as_a_large_job(monkeypatch):
    monkeypatch.setattr(solution, "_MIN_SINGLE_WORK", 0)


@pytest.fixture
def calls(monkeypatch):
    """Gains the name of each method that is called on rows in single precision."""
    names = set()

    def spy_on(name):
        method = getattr(LogisticSingleRows, name)

        def spy(*arguments, **keywords):
            names.add(name)
            return method(*arguments, **keywords)

        monkeypatch.setattr(LogisticSingleRows, name, spy)

    for name in ("__init__", "remainders", "cubes", "sure_labels", "held_out_terms"):
        spy_on(name)
    return names


def dense(n_rows, n_classes, seed=0, n_columns=5):
    """Correlated columns with long tails."""
    rng = np.random.default_rng(seed)
    X = rng.standard_t(5, (n_rows, n_columns)) + rng.standard_normal((n_rows, 1))
    signal = 0.5 * X @ rng.standard_normal((n_columns, n_classes))
    return X, np.argmax(signal + rng.gumbel(size=signal.shape), axis=1)


def rare_levels(n_rows, seed=0):
    """Two one-hot columns, most of whose levels have a few rows."""
    rng, shares = np.random.default_rng(seed), np.arange(1, 21) ** -2.0
    X = np.eye(20)[rng.choice(20, (n_rows, 2), p=shares / shares.sum())].reshape(n_rows, -1)
    return X, (X @ rng.normal(0, 0.5, 40) + rng.logistic(size=n_rows) > 0).astype(int)


class Case:
    """A fit on all rows in any units, with its terms worked out plainly in double precision."""

    def __init__(self, seed, n_classes=2, is_sparse=False):
        self.rng = rng = np.random.default_rng(seed)
        X, y = rare_levels(500, seed) if is_sparse else dense(500, n_classes, seed)
        unit = 10.0 ** rng.choice([-30, 0, 30])
        X = X * unit * 10 ** rng.uniform(-1, 1, X.shape[1])
        weight = rng.lognormal(size=len(y)) * (rng.uniform(size=len(y)) > 0.1)
        X[weight == 0] *= 1e12
        self.strength = float(unit**2 * 10 ** rng.uniform(-1, 1))
        self.rows = Rows(X, serial_workers())
        fittable = np.ones(1, dtype=bool)
        if n_classes == 2:
            self.objective = GlmObjective(BinaryLoss, 1.0 * y, weight, 0.0, None, fittable)
        else:
            self.objective = GlmObjective(SoftmaxLoss, y, weight, 0.0, None, fittable, n_classes)
        self.problem = problem = self.objective.problem(self.rows, self.strength)
        self.base = fit_base(problem, previous=None, near=None, is_rough=False, budget=Budget())
        self.single = LogisticSingleRows(self.base, skips_zeros=is_sparse)
        self.Z = problem.design(indices(len(y))) * (weight > 0)[:, None]
        self.folds = Folds.from_pairs(REPEATED.split(X), len(y))

    def weaker(self):
        """The same base, carried as far along a path as it goes at once."""
        for factor in 1 - np.geomspace(0.9, 1e-4, 30):
            problem = self.objective.problem(self.rows, float(factor * self.strength))
            if (base := carry_over(problem, self.base)) is not None:
                return base
        raise AssertionError("the base was not carried")

    def logits(self, coef):
        """(rows, classes). Of two classes, the first has the logit 0."""
        logits = self.Z @ self.problem.by_predictor(coef[None])[0].T
        return np.column_stack([0 * logits, logits]) if logits.shape[1] == 1 else logits

    def remainder(self, step, train):
        before, moves = self.logits(self.base.coef), self.logits(step)
        proba = softmax(before, axis=1)
        moves = moves - (proba * moves).sum(axis=1, keepdims=True)
        excess = np.expm1(moves) - moves
        mean = (proba * excess).sum(axis=1, keepdims=True)
        by_row = proba * (excess - mean - moves * mean) / (1 + mean) * self.problem.weight[:, None]
        by_class = by_row[train, -self.problem.penalty.n_predictors :].T @ self.Z[train]
        return self.problem.by_vector(by_class.reshape(1, -1))[0], np.ptp(
            moves[train], axis=1
        ).max()


@pytest.mark.parametrize(
    ("n_classes", "is_sparse"), [(2, False), (2, True), (3, False), (9, False)]
)
@given(seed=SEEDS, is_carried=st.booleans())
def test_remainders_are_within_their_bounds(n_classes, is_sparse, seed, is_carried):
    case = Case(seed, n_classes, is_sparse)
    base = case.weaker() if is_carried else case.base
    chosen = indices(len(case.folds))
    steps = case.rng.standard_normal((len(chosen), len(base.coef))) @ base.whitener.T
    spreads = np.array([np.ptp(case.logits(step), axis=1).max() for step in steps])
    steps *= (np.geomspace(1e-5, 3, len(chosen)) / spreads)[:, None]
    found = case.single.remainders(base, case.folds.fold_of_row_table(chosen), chosen, steps)
    for fold in chosen:
        exact, spread = case.remainder(steps[fold], case.folds.train(fold))
        error = np.linalg.norm((found.gradients[fold] - exact) @ base.whitener)
        assert error < 1e-3 * np.linalg.norm(exact @ base.whitener)
        if spread < 0.49:
            assert error <= found.errors[fold] < 0.1 * np.linalg.norm(exact @ base.whitener)
            assert spread <= found.log_changes[fold] < 1.01 * spread
        elif spread > 0.5:
            assert found.log_changes[fold] == np.inf


@pytest.mark.parametrize("min_cell_rows", [1, 1000], ids=["paired", "alone"])
@given(seed=SEEDS, n_folds=st.integers(1, REPEATED.get_n_splits()))
def test_held_out_terms_are_within_their_bounds(min_cell_rows, seed, n_folds):
    case = Case(seed)
    folds = case.folds
    chosen = np.sort(case.rng.choice(len(folds), n_folds, replace=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastcv.models.glm.logistic.held_out._MIN_CELL_ROWS", min_cell_rows)
        case.base.held_out_terms[b""] = case.single.held_out_terms(case.base, folds, chosen)
    exact = case.problem.newton_terms_at(folds.test_sets.select(chosen), case.base.coef)
    carried = case.weaker()
    for base in (case.base, carried):
        terms, rounding = base.held_out_terms[b""]
        W = base.whitener
        step = W @ case.rng.standard_normal(len(W))
        error = terms.hessian - exact.hessian
        gradient_errors = np.linalg.norm((terms.gradient - exact.gradient) @ W, axis=1)
        assert (gradient_errors <= rounding.gradients).all()
        assert (np.linalg.norm(W.T @ error @ W, ord=2, axis=(1, 2)) <= rounding.hessians).all()
        assert (np.linalg.norm(error @ step @ W, axis=1) <= rounding.per_step @ np.abs(step)).all()
    growth = rounding.hessians / case.base.held_out_terms[b""].rounding.hessians
    assert growth == pytest.approx((carried.max_training_norm / case.base.max_training_norm) ** 2)


@given(seed=SEEDS)
def test_cubes_are_within_their_bounds(seed):
    case = Case(seed, is_sparse=True)
    base, rows = case.base, np.flatnonzero(case.problem.weight)[:70]
    directions = case.Z[rows] @ base.whitener @ base.whitener.T
    found = case.single.cubes(base, directions, base.norms[rows])
    moves, proba = directions @ case.Z.T, expit(case.Z @ base.coef)
    third = case.problem.weight * proba * (1 - proba) * (1 - 2 * proba)
    assert (np.abs(found.sums - moves**3 @ third) <= found.errors).all()
    assert (np.abs(moves).max(axis=1) <= found.max_moves).all()
    np.testing.assert_allclose(found.max_moves, np.abs(moves).max(axis=1), rtol=1e-2)


@pytest.mark.usefixtures("_as_a_large_job")
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("cv", [ms.KFold(200), REPEATED], ids=["small", "large"])
def test_a_pass_bounds_the_true_gradient_and_hessian(monkeypatch, cv, n_classes):
    evaluate, n_checked = passes.SinglePasses.evaluate, []

    def checked(self, active, points, steps):
        found, batch = evaluate(self, active, points, steps), self._batch
        frames, problem = batch.frames, batch.solution.base.problem
        coefs = frames.coefs_at(steps)
        trains = batch.solution.folds.train_lists(batch.folds[active])
        exact = problem.newton_terms(trains, coefs, problem.unit_factors(len(active)))
        gradients = exact.gradient + frames.penalties[active] * coefs
        errors = np.linalg.norm(
            frames.gradients_in_frame(active, gradients) - found.gradients, axis=1
        )
        for i in np.flatnonzero(found.min_curvatures > 0):
            axes = [
                frames.to_whitened(active[[i]], axis[None])[0] for axis in np.eye(len(coefs[i]))
            ]
            M = np.array(axes) @ frames.base.whitener.T
            hessian = exact.hessian[i] + np.diag(frames.penalties[active[i]])
            eigenvalues = np.linalg.eigvalsh(M @ hessian @ M.T)
            assert errors[i] <= found.errors[i] + 1e-12
            assert eigenvalues[0] >= found.min_curvatures[i]
            assert np.abs(eigenvalues - 1).max() <= found.hessian_changes[i]
            n_checked.append(1)
        return found

    monkeypatch.setattr(passes.SinglePasses, "evaluate", checked)
    monkeypatch.setattr("fastcv.models.glm.cascade.third_order_step", lambda *_: None)
    X, y = dense(12_000 if cv is REPEATED else 600, n_classes, n_columns=2)
    model, grid = scaled(LogisticRegression()), strengths([0.5, 0.6], "logisticregression__")
    if cv is REPEATED:  # the second candidate keeps the first one's base
        fastcv.GridSearchCV(model, grid, cv=cv, scoring="neg_log_loss", refit=False).fit(X, y)
    else:
        fastcv.cross_val_predict(model, X, y, cv=cv, method="decision_function")
    assert len(n_checked) > 10


@pytest.mark.usefixtures("_as_a_large_job")
@pytest.mark.parametrize(
    ("data", "model", "cv", "is_weighted"),
    [
        (dense(60, 2), scaled(LogisticRegression()), ms.LeaveOneOut(), True),
        (dense(60, 3), LogisticRegression(fit_intercept=False), ms.LeaveOneOut(), False),
        (dense(3000, 2), LogisticRegression(**naive.strength(np.inf)), REPEATED, False),
        (dense(1500, 4), scaled(LogisticRegression()), REPEATED, True),
        (rare_levels(1500), LogisticRegression(**naive.strength(0.1)), REPEATED, False),
    ],
)
def test_descent_equals_refits(monkeypatch, calls, data, model, cv, is_weighted):
    (X, y), settled = data, settled_by(monkeypatch, "batched_descent")
    weight = np.arange(len(y)) % 5 * 0.7 if is_weighted else None
    result = fastcv.evaluate(model, X, y, cv=cv, sample_weight=weight, engine="fast")
    assert "remainders" in calls
    assert len(settled) > cv.get_n_splits(X) / 2
    params = {"logisticregression__sample_weight": weight} if is_weighted else None
    refit = naive.converged(model)
    theirs = naive.responses(refit, X, y, cv.split(X), "decision_function", params)
    assert_within_contract(logits_of(result).reshape(theirs.shape), theirs)


@pytest.mark.usefixtures("_as_a_large_job")
@pytest.mark.parametrize("model", [LogisticRegression(), scaled(LogisticRegression())])
def test_the_measured_step_equals_refits(monkeypatch, calls, model):
    (X, y), settled = rare_levels(6000), settled_by(monkeypatch, "measured_step")
    ours = logits_of(fastcv.evaluate(model, X, y, cv="loo", engine="fast")).ravel()
    assert "cubes" in calls
    assert len(settled) > len(y) / 4
    rows = [*settled[:4], *settled[:: len(settled) // 4]]
    splits = naive.leave_out(rows, len(y))
    theirs = naive.responses(naive.converged(model), X, y, splits, "decision_function")
    assert_within_contract(ours[rows], theirs)

    monkeypatch.setattr(solution, "_MIN_SINGLE_WORK", np.inf)
    in_double = logits_of(fastcv.evaluate(model, X, y, cv="loo", engine="fast")).ravel()
    assert_within_contract(ours, in_double)


@pytest.mark.parametrize("n_classes", [2, 3])
@settings(max_examples=3)
@given(seed=SEEDS)
def test_labels_on_a_path_are_those_of_the_full_solve(n_classes, seed):
    """The classes are noise, so that many rows are near a boundary."""
    X, y = dense(4000, n_classes, seed)
    y = np.random.default_rng(seed).permutation(y)
    grid = strengths([1e-4, 1e-2, 1.0, 2.0])
    search = fastcv.GridSearchCV(LogisticRegression(), grid, cv=REPEATED, refit=False)
    in_double = search.fit(X, y).cv_results_
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solution, "_MIN_SINGLE_WORK", 0)
        in_single = search.fit(X, y).cv_results_
    for key in (f"split{fold}_test_score" for fold in range(REPEATED.get_n_splits())):
        np.testing.assert_array_equal(in_single[key], in_double[key])


@pytest.mark.usefixtures("_as_a_large_job")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_labels_of_large_folds_are_those_of_refits(calls, n_classes):
    (X, y), model, cv = dense(9000, n_classes), LogisticRegression(), ms.KFold(16)
    ours = fastcv.cross_val_predict(model, X, y, cv=cv, n_jobs=2)
    assert "sure_labels" in calls
    np.testing.assert_array_equal(ours, naive.responses(naive.converged(model), X, y, cv.split(X)))


@pytest.mark.usefixtures("_as_a_large_job")
def test_a_row_beyond_single_precision_is_left_to_double(calls):
    X, y = dense(60, 2)
    X[7] *= 1e6
    model, cv = LogisticRegression(), ms.LeaveOneOut()
    result = fastcv.evaluate(model, X, y, cv=cv, engine="fast")
    assert "remainders" in calls
    theirs = naive.responses(naive.converged(model), X, y, cv.split(X), "decision_function")
    assert_within_contract(logits_of(result).ravel(), theirs)


def test_a_small_job_compiles_nothing_for_single_precision(calls):
    X, y = load_breast_cancer(return_X_y=True)
    for cv in ("loo", "10x10"):
        fastcv.evaluate(scaled(LogisticRegression()), X, y, cv=cv, engine="fast")
    assert not calls
