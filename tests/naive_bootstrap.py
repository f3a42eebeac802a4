"""Bootstrap validation by a plain loop of refits. It imports nothing from fastcv."""

import numpy as np
from sklearn.base import clone


def resamples(n_rows, n_resamples, seed=0, groups=None):
    """Each resample's rows, and the rows that it missed."""
    rng = np.random.RandomState(seed)
    groups = np.arange(n_rows) if groups is None else np.asarray(groups)
    members = [np.flatnonzero(groups == group) for group in dict.fromkeys(groups)]
    found = []
    while len(found) < n_resamples:
        drawn = rng.randint(len(members), size=len(members))
        train = np.sort(np.concatenate([members[group] for group in drawn]))
        test = np.setdiff1d(np.arange(n_rows), train)
        if len(test):
            found.append((train, test))
    return found


def optimism(model, X, y, splits, respond, score):
    """Harrell's apparent score and optimism, and each resample's responses on all rows."""
    apparent = score(y, respond(clone(model).fit(X, y), X))
    gaps = []
    responses = []
    for train, _ in splits:
        response = respond(clone(model).fit(X[train], y[train]), X)
        gaps.append(score(y[train], response[train]) - score(y, response))
        responses.append(response)
    return apparent, np.mean(gaps), responses


def loss_632_plus(model, X, y, splits, loss):
    """Equation 32 of Efron and Tibshirani (1997), for a loss of each row's prediction."""
    predictions = clone(model).fit(X, y).predict(X)
    apparent = loss(y, predictions).mean()
    no_information = loss(y[:, None], predictions[None, :]).mean()
    losses = [
        loss(y[test], clone(model).fit(X[train], y[train]).predict(X[test]))
        for train, test in splits
    ]
    out_of_bag = np.concatenate(losses).mean()
    capped = min(out_of_bag, no_information)
    rate = 0.0
    if out_of_bag > apparent and no_information > apparent:
        rate = (capped - apparent) / (no_information - apparent)
    plain = 0.368 * apparent + 0.632 * out_of_bag
    return plain + (capped - apparent) * 0.368 * 0.632 * rate / (1 - 0.368 * rate)
