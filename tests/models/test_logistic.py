import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fastcv import evaluate
from fastcv.models.contract import Status
from fastcv.models.glm import cascade, third_order
from tests import naive
from tests.cases import assert_within_contract, logits_of, scaled, two_classes

N = 48
ROWS = np.arange(N)
X, y = two_classes(N)
WEIGHT = np.random.default_rng(1).integers(0, 4, N) * 1.7
SPLITS = {
    "loo": naive.leave_out(ROWS, N),
    "k-fold": list(ms.KFold(4).split(X)),
    "repeated": list(
        ms.RepeatedStratifiedKFold(n_splits=5, n_repeats=2, random_state=0).split(X, y)
    ),
    "small groups": list(ms.LeaveOneGroupOut().split(X, y, ROWS // 3)),
    "large groups": list(ms.LeaveOneGroupOut().split(X, y, ROWS // 20)),
    "shuffle": list(ms.ShuffleSplit(3, test_size=8, train_size=35, random_state=0).split(X)),
    "time series": list(ms.TimeSeriesSplit(3, test_size=4, gap=1).split(X)),
    "holdout": list(ms.ShuffleSplit(1, test_size=0.3, random_state=0).split(X)),
    "overlapping": [(ROWS[:40], ROWS[30:]), (np.r_[ROWS[5:], 7, 7, 9], np.array([3, 0, 0, 7]))],
}
MODELS = {
    "bare": LogisticRegression(),
    "scaled": scaled(LogisticRegression(**naive.strength(0.1))),
    "no intercept": LogisticRegression(**naive.strength(10), fit_intercept=False),
    "scaled, no intercept": scaled(LogisticRegression(fit_intercept=False), with_mean=False),
    "centred": scaled(LogisticRegression(), with_std=False),
    "no penalty": scaled(LogisticRegression(**naive.strength(np.inf))),
}
seeds = st.integers(0, 10_000)


def solved(model, X, y, cv, **options):
    result = evaluate(model, X, y, cv=cv, **options)
    assert (result.engine, result.reason, result.n_rescued) == ("logistic", None, 0)
    return logits_of(result)


def refitted(model, X, y, splits, params=None):
    return naive.responses(naive.converged(model), X, y, splits, "decision_function", params)


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("splits", SPLITS.values(), ids=SPLITS)
def test_logits_equal_refits(model, splits):
    assert_within_contract(solved(model, X, y, splits), refitted(model, X, y, splits))


@pytest.mark.parametrize("splits", SPLITS.values(), ids=SPLITS)
def test_weights_reach_the_model_and_not_the_scaler(splits):
    model = MODELS["scaled"]
    expected = refitted(model, X, y, splits, {"logisticregression__sample_weight": WEIGHT})
    assert_within_contract(solved(model, X, y, splits, sample_weight=WEIGHT), expected)


@pytest.mark.parametrize("name", ["loo", "repeated", "overlapping"])
def test_weighted_scaler_equals_refits(name):
    params = {f"{step}__sample_weight": WEIGHT for step in MODELS["scaled"].named_steps}
    expected = refitted(MODELS["scaled"], X, y, SPLITS[name], params)
    with config_context(enable_metadata_routing=True):
        steps = StandardScaler(), LogisticRegression(**naive.strength(0.1))
        model = make_pipeline(*(step.set_fit_request(sample_weight=True) for step in steps))
        assert_within_contract(solved(model, X, y, SPLITS[name], sample_weight=WEIGHT), expected)


@pytest.mark.parametrize(
    "model", [LogisticRegression(), scaled(LogisticRegression())], ids=["raw", "scaled"]
)
def test_breast_cancer_equals_refits(model):
    X, y = load_breast_cancer(return_X_y=True)
    ours = solved(model, X, y, "loo")
    moved = np.abs(ours - naive.converged(model).fit(X, y).decision_function(X))
    rows = np.r_[np.argsort(-moved)[:20], 0:569:30]
    assert_within_contract(ours[rows], refitted(model, X, y, naive.leave_out(rows, len(y))))
    splits = list(ms.StratifiedKFold(10).split(X, y))
    assert_within_contract(solved(model, X, y, splits), refitted(model, X, y, splits))


AWKWARD = {
    "heavy tails": np.random.default_rng(0).standard_cauchy((N, 2)),
    "singleton categories": np.eye(N)[:, :3],
    "constant": np.full((N, 2), [0.1, 0.0]),
    "duplicate": X[:, :2],
    "outlier": np.r_[X[1:, 0], 1e4],
}


@pytest.mark.parametrize("columns", AWKWARD.values(), ids=AWKWARD)
@pytest.mark.parametrize("model", ["bare", "scaled"])
@pytest.mark.parametrize("name", ["loo", "k-fold"])
def test_awkward_columns_equal_refits(columns, model, name):
    arguments = MODELS[model], np.c_[X, columns], y, SPLITS[name]
    assert_within_contract(solved(*arguments), refitted(*arguments))


@pytest.mark.parametrize(
    ("tier", "shape", "options"),
    [
        ("newton_step", (30_000, 3), {"cv": "loo"}),
        ("third_order_step", (6000, 12), {"cv": "loo"}),
        ("_in_closed_form", (6000, 12), {"cv": "loo"}),
        ("_on_the_model", (6000, 12), {"cv": "loo"}),
        ("third_order_step", (12_000, 6), {"cv": "loo", "groups": np.arange(12_000) // 2}),
        ("batched_descent", (3000, 10), {"cv": "2x10"}),
        ("full_newton", (3000, 10), {"cv": ms.TimeSeriesSplit(4)}),
    ],
)
def test_each_tier_settles_folds_and_is_right(monkeypatch, tier, shape, options):
    module = third_order if tier.startswith("_") else cascade
    original, settled = getattr(module, tier), []

    def spy(solution, *arguments):
        original(solution, *arguments)
        pending = arguments[-1]
        done = pending[solution.status[pending] == Status.SOLVED]
        settled.extend(done[np.argsort(-solution.risk()[done])])

    monkeypatch.setattr(module, tier, spy)
    (X, y), model = two_classes(*shape), scaled(LogisticRegression())
    result = evaluate(model, X, y, **options)
    assert (result.engine, result.n_rescued) == ("logistic", 0)
    assert settled
    folds = result._details.folds
    chosen = np.unique(settled[:4] + settled[:: len(settled) // 3 + 1])
    expected = refitted(model, X, y, [(folds.train(f), folds.test_sets[f]) for f in chosen])
    assert_within_contract(logits_of(result)[folds.test_sets.positions(chosen)], expected)


@given(seeds, st.integers(1, 8), st.sampled_from([1e-3, 1.0, 100.0]))
def test_random_problems_equal_refits(seed, n_columns, C):
    arguments = (
        scaled(LogisticRegression(**naive.strength(C))),
        *two_classes(N, n_columns, seed),
        SPLITS["k-fold"],
    )
    assert_within_contract(solved(*arguments), refitted(*arguments))


@given(seeds)
def test_weight_of_two_equals_a_repeated_row(seed):
    X, y = two_classes(N, seed=seed)
    weighted = solved(MODELS["bare"], X, y, "loo", sample_weight=1 + (ROWS < 10))
    rows = np.r_[ROWS, :10]
    repeated = solved(MODELS["bare"], X[rows], y[rows], "loo", groups=rows)
    assert_within_contract(np.repeat(weighted, 1 + (ROWS < 10)), repeated)


@given(seeds)
def test_row_order_does_not_matter(seed):
    X, y = two_classes(200, seed=seed)
    order, model = np.random.default_rng(seed).permutation(200), MODELS["scaled"]
    assert_within_contract(
        solved(model, X[order], y[order], "loo"), solved(model, X, y, "loo")[order]
    )


@given(seeds, st.sampled_from(["loo", "2x5"]))
def test_thread_count_does_not_matter(seed, cv):
    arguments = MODELS["scaled"], *two_classes(5000, 6, seed), cv
    assert_within_contract(solved(*arguments, n_jobs=3), solved(*arguments, n_jobs=1))
