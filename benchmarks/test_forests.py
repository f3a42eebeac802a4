"""Random forests under leave-one-out."""

import numpy as np
import pytest
from joblib import Parallel, delayed
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_predict

import fastcv
from benchmarks import peers, report

SEEDS = 30


@pytest.mark.parametrize("name", ["wdbc", "spambase"])
def test_against_one_fit(benchmark, record, load, name):
    model, (X, y) = RandomForestClassifier(), load(name)
    result = benchmark.pedantic(lambda: fastcv.evaluate(model, X, y, cv="loo"), rounds=3)
    assert result.engine.startswith("forest")
    fit = min(
        peers.best_seconds(lambda n=n: clone(model).set_params(n_jobs=n).fit(X, y)) for n in (1, -1)
    )
    cells = report.race_cells(benchmark.stats["min"], peers.Peer("one fit", fit, unit="fits"), 0, 0)
    record(f"100 trees, LOO, {name}", *cells[:4])


def pooled(X, y, seed, n_trees):
    model = RandomForestClassifier(n_trees, random_state=seed)
    return fastcv.evaluate(model, X, y, cv="loo", engine="fast")


def test_each_row_has_the_mean_of_refits(record, load):
    """With 10 trees, as each tree has the same distribution whatever their number."""
    X, y = load("wine")
    ours = np.array(
        [pooled(X, y, seed, 10).predictions.filter(like="prob") for seed in range(SEEDS)]
    )

    def refitted(seed):
        np.random.seed(seed)
        return cross_val_predict(
            RandomForestClassifier(10), X, y, cv=peers.LOO, method="predict_proba"
        )

    theirs = np.array(Parallel(-1)(map(delayed(refitted), range(SEEDS))))
    ours, theirs = (side[:, np.arange(len(y)), y] for side in (ours, theirs))
    error = np.sqrt((ours.var(axis=0, ddof=1) + theirs.var(axis=0, ddof=1)) / SEEDS)
    z = (ours.mean(axis=0) - theirs.mean(axis=0))[error > 0] / error[error > 0]
    assert np.abs(z).max() < 4.5
    found = f"root mean square {np.sqrt(np.mean(z**2)):.2f}, largest {np.abs(z).max():.1f}"
    work = f"Each row of wine, {SEEDS} seeds: mean probability less refits', in standard errors"
    record(work, found, table="forest_checks")


def test_noise_scores_at_chance(record):
    X, y = np.random.default_rng(0).normal(size=(SEEDS, 200, 10)), np.arange(200) % 2
    scores = [pooled(X[seed], y, seed, 100).pooled_scores["accuracy"][0] for seed in range(SEEDS)]
    mean, error = np.mean(scores), np.std(scores, ddof=1) / np.sqrt(SEEDS)
    assert abs(mean - 0.5) < 0.03
    work = f"Accuracy on {SEEDS} sets of noise, 200 × 10"
    record(work, f"{mean:.3f} ± {error:.3f}", table="forest_checks")
