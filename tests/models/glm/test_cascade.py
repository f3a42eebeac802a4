"""The cascade with a loss that is not logistic, and with a strength for each fold."""

import pickle

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.linear_model import PoissonRegressor, Ridge, TweedieRegressor

import fastcv
from fastcv.arrays import unit_weights
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import serial_workers
from fastcv.fold_stats.scales import fold_scales
from fastcv.folds.folds import Folds
from fastcv.models.contract import Status, Task
from fastcv.models.family import Job
from fastcv.models.glm import cascade, path, third_order, wide
from fastcv.models.glm.logistic.kernels import binary
from fastcv.models.glm.objective import GlmObjective
from fastcv.models.glm.tweedie.kernels import poisson
from fastcv.models.glm.tweedie.solver import PoissonLoss
from fastcv.models.recipes import read_recipe
from tests import naive
from tests.cases import LINE, TARGET, assert_within_contract, run_python, scaled

# The refit says so when it is already at its optimum.
pytestmark = pytest.mark.filterwarnings("ignore:Line search of Newton")
(SCALER,) = read_recipe(scaled(Ridge()), {}, Job()).stages


def counts(n_rows, n_columns, mean=1.5):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, n_columns))
    y = rng.poisson(mean * np.exp(X.sum(axis=1) * 0.4 / np.sqrt(n_columns)))
    return X * np.geomspace(0.5, 2, n_columns) + 1, y.astype(float)


class Case:
    """`PoissonRegressor` takes the mean loss, so a fold's strength is alpha times its weight."""

    def __init__(self, X, y, cv=None, weight=None, scaler=None):
        n = len(y)
        self.X, self.y, self.weight = X, y, unit_weights(n) if weight is None else weight
        self.folds = Folds.from_pairs(cv.split(X), n) if cv else Folds.leave_one_out(n)
        self.task = Task((), Rows(X, serial_workers()), y, None, self.folds, weight, scaler)
        self.totals = self.folds.train_tally(np.zeros(n, dtype=int), 1, self.weight)[:, 0]

    def objective(self, loss=PoissonLoss):
        scales = fold_scales(self.task.rows, self.task.scaler, self.folds)
        return GlmObjective(loss, self.y, self.weight, 0.0, scales, self.totals > 0)

    def solve(self, alphas, solver=path.solve_path, loss=PoissonLoss):
        strengths = [alpha * self.totals for alpha in alphas]
        with np.errstate(all="ignore"):  # as under the runner
            outcomes = list(solver(self.task, self.objective(loss), strengths))
        assert all((outcome.status == Status.SOLVED).all() for outcome in outcomes)
        return [outcome.predictors for outcome in outcomes]

    def check(self, predictors, alpha, chosen=None):
        """`alpha` is one for all folds, or one for each."""
        folds, alphas = self.folds, np.broadcast_to(alpha, len(self.folds))
        for fold in range(len(folds)) if chosen is None else chosen:
            model = PoissonRegressor(alpha=alphas[fold], solver="newton-cholesky", tol=1e-12)
            name = "poissonregressor__sample_weight" if self.task.scaler else "sample_weight"
            model = scaled(model) if self.task.scaler else model
            split = [(folds.train(fold), folds.test_sets[fold])]
            means = naive.responses(model, self.X, self.y, split, params={name: self.weight})
            ours = predictors[folds.test_sets.positions(np.array([fold]))]
            assert_within_contract(ours, np.log(means))


def test_a_mean_loss_moves_the_penalty():
    (predictors,) = Case(LINE, TARGET).solve([1.0])
    assert np.exp(predictors[0]) == pytest.approx(1.819293, abs=2e-6)


@pytest.mark.parametrize("scaler", [None, SCALER], ids=["bare", "scaled"])
@pytest.mark.parametrize("weight", [None, np.arange(30) % 4 * 1.7], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("cv", [None, ms.KFold(2), ms.KFold(7), ms.TimeSeriesSplit(3)], ids=str)
def test_a_path_equals_refits(cv, weight, scaler):
    case, alphas = Case(*counts(30, 3), cv, weight, scaler), [1.0, 0.9, 0.01]
    for predictors, alpha in zip(case.solve(alphas), alphas, strict=True):
        case.check(predictors, alpha)


@pytest.mark.parametrize(("mean", "alpha"), [(500, 1.0), (1.5, 0.0)])
def test_large_counts_and_no_penalty_equal_refits(mean, alpha):
    case = Case(*counts(30, 3, mean))
    case.check(*case.solve([alpha]), alpha)


def test_wide_data_equals_refits():
    case = Case(*counts(14, 20), None, 1 + np.arange(14.0) % 3, SCALER)
    case.check(*case.solve([0.5], wide.solve_path), 0.5)


def test_equal_strengths_are_one_strength():
    case = Case(*counts(30, 3))
    penalty = case.objective().problem(case.task.rows, 0.5 * case.totals).penalty
    assert (penalty.strength, penalty.ratios) == (14.5, None)


def settled_by(monkeypatch, tier):
    """The folds that the tier settles, with the most influential first."""
    module = third_order if tier.startswith("_") else cascade
    original, settled = getattr(module, tier), []

    def spy(solution, *arguments):
        original(solution, *arguments)
        done = arguments[-1][solution.status[arguments[-1]] == Status.SOLVED]
        settled.extend(done[np.argsort(-solution.risk()[done])])

    monkeypatch.setattr(module, tier, spy)
    return settled


@pytest.mark.parametrize("scaler", [None, SCALER], ids=["bare", "scaled"])
@pytest.mark.parametrize(
    ("tier", "shape", "cv"),
    [
        ("newton_step", (20_000, 2), None),
        ("_in_closed_form", (12_000, 6), None),
        ("_on_the_model", (6000, 6), None),
        ("_on_the_model", (3000, 3), ms.KFold(1500)),
        ("batched_descent", (300, 6), None),
        ("batched_descent", (3000, 6), ms.KFold(20)),
        ("full_newton", (3000, 6), ms.TimeSeriesSplit(8)),
    ],
    ids=str,
)
def test_each_tier_heeds_each_folds_own_strength(monkeypatch, tier, shape, cv, scaler):
    """The changes range from too small to matter to far too large for the early tiers."""
    case, settled = Case(*counts(*shape), cv, scaler=scaler), settled_by(monkeypatch, tier)
    rng = np.random.default_rng(0)
    changes = rng.choice([-1, 1], len(case.folds)) * 10 ** rng.uniform(-9, -0.1, len(case.folds))
    alpha = 0.001 * (1 + changes)
    (predictors,) = case.solve([alpha])
    assert settled
    by_change = sorted(settled, key=changes.__getitem__)
    case.check(predictors, alpha, {*settled[:3], *by_change[:3], *by_change[-3:]})


@pytest.mark.parametrize("tiers", [["newton_step"], ["newton_step", "third_order_step"]], ids=str)
def test_a_steeper_loss_is_proved_less_often(monkeypatch, tiers):
    class Steeper(PoissonLoss):
        steepness = 100.0

    case, settled = Case(*counts(4000, 3)), [settled_by(monkeypatch, tier) for tier in tiers]
    case.solve([0.01])
    gentle = sum(map(len, settled))
    case.solve([0.01], loss=Steeper)
    assert sum(map(len, settled)) - gentle < 0.8 * gentle


@pytest.mark.parametrize("power", [1.5, 2.0])
def test_steps_on_the_model_keep_the_power_of_the_loss(monkeypatch, power):
    X, y = counts(3000, 3)
    y = y + 0.5
    settled = settled_by(monkeypatch, "_on_the_model")
    model, splits = TweedieRegressor(power=power, alpha=0.001), list(ms.KFold(1500).split(X))
    result = fastcv.evaluate(model, X, y, cv=splits, engine="fast", verify=0)
    assert settled
    ours = result.predictions["prediction"].to_numpy()
    for fold in settled[:3]:
        theirs = naive.responses(naive.converged(model), X, y, [splits[fold]])
        assert_within_contract(np.log(ours[splits[fold][1]]), np.log(theirs))


def test_each_loss_has_its_own_cached_kernels():
    code = """
import numpy as np
from fastcv.models.glm.logistic.kernels import binary
from fastcv.models.glm.tweedie.kernels import poisson
for kernel in binary.row_terms, poisson.row_terms:
    zero, one = np.zeros(1), np.ones(1)
    terms = kernel(zero[None], zero, one, zero, one, one[None], 0.0)
    print(terms[2][0], sum(kernel.compiled().stats.cache_hits.values()))
"""
    for kernel in binary.row_terms, poisson.row_terms:
        kernel.compiled()
        assert pickle.loads(pickle.dumps(kernel)) is kernel
    assert run_python(code).split() == ["0.25", "1", "1.0", "1"]
