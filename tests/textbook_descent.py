"""Gradient descent as a textbook writes it, in NumPy alone: the oracle and the peer."""

import numpy as np
from scipy.special import expit


def fit(X, y, learning_rate=0.01, max_iter=1000, tol=0.01, init=1.0):
    """Coefficients with the intercept last, and the number of steps, for each class."""
    design, classes = np.column_stack([X, np.ones(len(X))]), np.unique(y)
    coefs, steps = [], []
    for label in classes if len(classes) > 2 else classes[1:]:
        target, coef, count = (y == label).astype(float), np.full(design.shape[1], init), 0
        while count < max_iter:
            step = learning_rate * ((expit(design @ coef) - target) @ design)
            coef, count = coef - step, count + 1
            if np.abs(step).max() <= tol:
                break
        coefs.append(coef)
        steps.append(count)
    return np.array(coefs), steps


def held_out_logits(X, y, splits, centre=False, scale=False, **schedule):
    """(held-out rows, classes), fold after fold."""
    logits = []
    for train, test in splits:
        mean = X[train].mean(axis=0) if centre else 0
        spread = X[train].std(axis=0) if scale else 1
        spread = np.where(spread > 0, spread, 1)
        coef, _ = fit((X[train] - mean) / spread, y[train], **schedule)
        logits.append((X[test] - mean) / spread @ coef[:, :-1].T + coef[:, -1])
    return np.concatenate(logits)
