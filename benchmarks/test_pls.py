"""Partial least squares."""

import contextlib
import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.cross_decomposition import PLSRegression
from threadpoolctl import threadpool_limits

import fastcv
from benchmarks import peers

COMPONENTS = 20


def ikpls_at_best(X, y, scale):
    """The fastest of its two algorithms, on all cores or on one."""
    module = pytest.importorskip("ikpls.fast_cross_validation.numpy")

    def call(algorithm, n_jobs):
        model = module.PLS(algorithm, scale_X=scale, scale_Y=scale, ddof=1)
        with contextlib.redirect_stdout(io.StringIO()):
            model.cross_validate(
                X, y, COMPONENTS, np.arange(len(y)), lambda _, p: p, n_jobs=n_jobs, verbose=0
            )

    # Algorithm 1 passes over all of X for each component, which is far slower on tall data.
    algorithms = (2,) if len(X) > X.shape[1] else (1, 2)
    seconds = min(peers.best_seconds(partial(call, a, -1), 3) for a in algorithms)
    with threadpool_limits(1):
        seconds = min(seconds, peers.best_seconds(partial(call, algorithms[0], 1), 1))
    return peers.Peer("ikpls", seconds)


def gap(model, X, y, count):
    error = peers.verified_gap(model, X, y, count, cv="loo")
    assert error <= 1e-9
    return error


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("shape", [(2000, 500), (200, 1000)], ids=["tall", "wide"])
def test_loo_against_ikpls(race, shape, scale):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape)
    y = X @ rng.standard_normal(shape[1]) / np.sqrt(shape[1]) + rng.standard_normal(shape[0])
    model = PLSRegression(COMPONENTS, scale=scale)
    race(
        f"LOO, 1 to {COMPONENTS} components, {shape[0]:,} × {shape[1]:,}" + ", scaled" * scale,
        lambda: fastcv.select_components(model, X, y, max_components=COMPONENTS),
        lambda: ikpls_at_best(X, y, scale),
        lambda _: gap(model, X, y, 4),
    )


def test_smooth_spectra(race):
    stream, u = np.random.RandomState(0), np.linspace(0, 1, 100)
    peaks, amounts = np.exp(-(((u - stream.rand(25, 1)) / 0.15) ** 2)), stream.rand(200, 25)
    X, y = amounts @ peaks + 1e-5 * stream.randn(200, 100), amounts[:, 0] + 0.01 * stream.randn(200)

    def call(count):
        return fastcv.evaluate(PLSRegression(count), X, y, cv="loo")

    race(
        "LOO, 20 components, smooth spectra, 200 × 100",
        lambda: call(20),
        lambda: peers.Peer("10 components", peers.best_seconds(lambda: call(10), 15), unit="times"),
        lambda _: gap(PLSRegression(20), X, y, 20),
    )


def test_gasoline_has_the_published_curve(data_folder):
    table = pd.read_csv(data_folder / "gasoline.csv").to_numpy()[:50]
    model = PLSRegression(scale=False)
    curve = fastcv.select_components(model, table[:, 1:], table[:, 0], max_components=10).rmsep
    published = [1.357, 0.2966, 0.2524, 0.2476, 0.2398, 0.2319, 0.2386, 0.2316, 0.2449, 0.2673]
    assert [float(f"{value:.4g}") for value in np.ravel(curve)[1:]] == published


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(
    ("name", "n_targets", "n_components"),
    [("gasoline", 1, 20), ("yarn", 1, 20), ("oliveoil", 6, 4)],
)
def test_real_data_equals_refits(data_folder, name, n_targets, n_components, scale):
    table = pd.read_csv(data_folder / f"{name}.csv").to_numpy()
    model = PLSRegression(n_components, scale=scale)
    gap(model, table[:, n_targets:], table[:, :n_targets], len(table))
