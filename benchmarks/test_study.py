"""What a finished study costs beyond the score."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

import fastcv
from benchmarks import peers, report
from benchmarks.test_logistic import SCALED
from tests import naive, naive_ranking
from tests.cases import strengths


def coefficient_gap(result, model, X, y, count):
    """On the most influential rows, in coefficients and in influence."""
    rows, oracle = np.argsort(-result.influence)[:count], naive.converged(model)
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    whole, gaps = getattr(clone(oracle).fit(X, y), method)(X), []
    for fit, (row,) in naive.refits(oracle, X, y, naive.leave_out(rows, len(y))):
        coefs = np.ravel((fit[-1] if hasattr(fit, "steps") else fit).coef_)
        moved = abs(getattr(fit, method)(X[[row]])[0] - whole[row])
        gaps += [*np.abs(result.coefficients.loc[row] - coefs), abs(result.influence[row] - moved)]
    return max(gaps)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("100,000 × 50", "logistic"),
        ("100,000 × 50", "ridge"),
        ("wdbc", "logistic"),
        ("Auto", "ridge"),
    ],
)
def test_coefficients(race, load, request, name, kind):
    if name == "Auto":
        table = pd.read_csv(request.getfixturevalue("data_folder") / "Auto.csv", na_values="?")
        X = table.dropna().select_dtypes("number").to_numpy(float)
        X, y = X[:, 1:], X[:, 0]
    else:
        X, y = load(name)
    model = Ridge() if kind == "ridge" else SCALED if name == "wdbc" else LogisticRegression()

    def call(wanted):
        return fastcv.evaluate(model, X, y, cv="loo", coefficients=wanted, engine="fast")

    race(
        f"LOO with coefficients, {kind}, {name}",
        lambda: call(True),
        lambda: peers.Peer(
            "the same without", peers.best_seconds(lambda: call(False), 15), unit="times"
        ),
        lambda result: coefficient_gap(result, model, X, y, 4 if "×" in name else len(y)),
    )


RANKED = {
    "logistic": (LogisticRegression(), "1,000,000 × 20", "logistic"),
    "a refitted tree": (DecisionTreeClassifier(random_state=0), "wdbc", "refit"),
    "a forest": (RandomForestClassifier(), "wdbc", "forest (exact in distribution)"),
}


@pytest.mark.parametrize("title", RANKED)
def test_auc_under_leave_one_out(record, load, title):
    model, name, engine = RANKED[title]
    X, y = load(name)

    def evaluate(scoring):
        result = fastcv.evaluate(model, X, y, cv="loo", scoring=scoring)
        assert result.engine == engine
        return result

    def error(result):
        if engine.startswith("forest"):
            return None
        rows = np.linspace(0, len(y) - 1, 6).astype(int)
        splits = naive_ranking.rebalanced_splits(y, rows)
        theirs = naive.responses(naive.converged(model), X, y, splits, "predict_proba")
        return np.abs(result._details.ranked.held.responses["predict_proba"][rows] - theirs).max()

    evaluate("roc_auc")
    tracemalloc.start()
    result = evaluate("roc_auc")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # In turns, so that both get as many runs, and meet the machine in the same state.
    seconds = {"roc_auc": [], "log_loss": []}
    for _ in range(15 if engine == "logistic" else 2):
        for scoring, times in seconds.items():
            times.append(peers.best_seconds(partial(evaluate, scoring), 1))
    peer = peers.Peer("with log loss", min(seconds["log_loss"]), unit="times")
    cells = report.race_cells(min(seconds["roc_auc"]), peer, error(result), peak)
    record(f"LOO with AUC, {title}, {name}", *cells)


@pytest.mark.parametrize("name", ["wdbc", "100,000 × 20"])
def test_a_pooled_search(race, load, name):
    (X, y), grid = load(name), strengths(np.logspace(-2, 2, 5), "logisticregression__")

    def search(scoring):
        return fastcv.GridSearchCV(SCALED, grid, cv="loo", scoring=scoring, refit=False).fit(X, y)

    def error(found):
        models = (clone(SCALED).set_params(**one) for one in found.cv_results_["params"])
        results = (fastcv.evaluate(model, X, y, cv="loo", scoring="auc") for model in models)
        areas = [result.pooled_scores["auc"][0] for result in results]
        return np.abs(found.cv_results_["mean_test_score"] - areas).max()

    race(
        f"LOO × 5 values of C by pooled AUC, {name}",
        lambda: search(fastcv.pooled("roc_auc")),
        lambda: peers.Peer(
            "by log loss", peers.best_seconds(lambda: search("neg_log_loss"), 15), unit="times"
        ),
        error,
    )


def test_the_final_model_on_raw_columns(data_folder, record):
    table = pd.read_csv(data_folder / "adult.data", header=None)
    X, y = table.select_dtypes("number").to_numpy(float), table[14].to_numpy()
    search = fastcv.GridSearchCV(LogisticRegression(), strengths([0.1, 1]), cv=3, scoring="roc_auc")
    logits = search.fit(X, y).decision_function(X)
    optimum = naive.converged(LogisticRegression(**search.best_params_)).fit(X, y)
    gap, area = np.abs(logits - optimum.decision_function(X)).max(), roc_auc_score(y, logits)
    cells = f"{search.best_score_:.4f}", f"{area:.4f}", f"{gap:.0e}" if gap else "0"
    record("adult's six raw numeric columns", *cells, table="final")
