"""`distance_bound` against the true optimum of small problems."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import root
from scipy.special import expit

from fastcv.models.glm.bounds import distance_bound

# The first and second derivatives in the predictor t, and the steepness.
LOSSES = {
    "logistic": (lambda t, y: expit(t) - y, lambda t: expit(t) * expit(-t), 1),
    "poisson": (lambda t, y: np.exp(t) - y, np.exp, 1),
    "steep": (lambda t, y: np.exp(3 * t) - y, lambda t: 3 * np.exp(3 * t), 3),
}


class Small:
    def __init__(self, loss, Z, y, penalty):
        self.Z, self.y, self.penalty = Z, y, penalty
        self.residual, self.curvature, self.steepness = LOSSES[loss]

    def gradient(self, coef):
        return self.Z.T @ self.residual(self.Z @ coef, self.y) + self.penalty * coef

    def hessian(self, coef):
        weighted = self.Z.T * self.curvature(self.Z @ coef)
        return weighted @ self.Z + self.penalty * np.eye(len(coef))

    def bound(self, coef, metric):
        """On the distance from `coef` to the optimum, where a step s has the length |s metric|."""
        whitener = np.linalg.inv(metric).T
        gradient = np.linalg.norm(self.gradient(coef) @ whitener)
        floor = np.linalg.eigvalsh(whitener.T @ self.hessian(coef) @ whitener)[0]
        rate = self.steepness * np.linalg.norm(self.Z @ whitener, axis=1).max()
        with np.errstate(divide="ignore"):
            return distance_bound(gradient, floor, rate)


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=60)
@given(st.integers(0, 10_000), st.integers(1, 4), st.floats(-2, 1), st.booleans())
def test_the_optimum_is_within_the_bound(loss, seed, size, power, own_metric):
    rng = np.random.default_rng(seed)
    problem = Small(loss, rng.standard_normal((12, size)), rng.integers(0, 2, 12), 10**power)
    optimum = root(problem.gradient, np.zeros(size), jac=problem.hessian, tol=1e-13).x
    assert np.abs(problem.gradient(optimum)).max() < 1e-11
    direction, bounds = rng.standard_normal(size), []
    for step in np.geomspace(1e-5, 1, 30)[:, None] * direction / np.linalg.norm(direction):
        point = optimum + step
        metric = np.linalg.cholesky(problem.hessian(point)) if own_metric else np.eye(size)
        bounds.append(problem.bound(point, metric) / np.linalg.norm(step @ metric))
    assert min(bounds) >= 1 - 1e-6
    assert bounds[0] < (1.001 if own_metric else np.inf)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("coef", [-0.1, -3.0, -30.0])
def test_nothing_is_proved_where_there_is_no_optimum(loss, coef):
    problem = Small(loss, np.array([[1.0], [2.0]]), np.zeros(2), penalty=0.0)
    assert problem.bound(np.array([coef]), np.eye(1)) == np.inf
