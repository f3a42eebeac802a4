import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from tests import naive
from tests.cases import TABLE

rng = np.random.default_rng(0)
SCORES = rng.standard_normal((24, 3))
X = SCORES @ rng.standard_normal((3, 30)) + 0.1 * rng.standard_normal((24, 30))
y = SCORES @ [3.0, 2, 1] + 0.3 * rng.standard_normal(24)
MODELS = {
    "pls": lambda count: PLSRegression(count),
    "pcr": lambda count: make_pipeline(PCA(count), LinearRegression()),
}


@pytest.mark.parametrize("engine", MODELS)
@pytest.mark.parametrize("replicates", [1, 3])
def test_press_equals_refits_for_every_count(engine, replicates):
    groups = np.arange(24) // replicates
    chosen = fastcv.select_components(MODELS[engine](2), X, y, 5, groups=groups)
    splits = list(LeaveOneGroupOut().split(X, y, groups))
    models = [DummyRegressor(), *(naive.converged(MODELS[engine](k)) for k in range(1, 6))]
    press = np.array([np.sum((naive.responses(m, X, y, splits) - y) ** 2) for m in models])
    assert (chosen.engine, chosen.n_components) == (engine, press.argmin())
    np.testing.assert_allclose(chosen.press, press, rtol=1e-9)
    np.testing.assert_allclose(chosen.rmsep, np.sqrt(press / 24), rtol=1e-9)
    np.testing.assert_allclose(chosen.model.predict(X), models[press.argmin()].fit(X, y).predict(X))


def test_the_other_rules_stop_where_the_signal_ends():
    model = MODELS["pcr"](2)
    plateau = fastcv.select_components(model, X, y, 12, rule="plateau")
    assert plateau.n_components == np.argmax(0.95 * plateau.press <= plateau.press.min())
    assert fastcv.select_components(model, X, y, 12, rule="one-se").n_components == 3


def test_the_count_is_capped_by_the_columns_and_shown():
    chosen = fastcv.select_components(PLSRegression(), X[:, :4], y)
    assert len(chosen.press) == 5
    assert "<- chosen" in str(chosen).splitlines()[2 + chosen.n_components]
    drawn = chosen.plot(Figure().subplots()).lines[0].get_ydata()
    np.testing.assert_allclose(drawn.astype(float), chosen.rmsep, 1e-14)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (Ridge(), {}, "PLSRegression"),
        (PLSRegression(), {"rule": "best"}, "rule must be"),
        (PLSRegression(), {"max_components": 0}, "max_components"),
    ],
)
def test_mistakes_are_named(model, options, message):
    with pytest.raises(ValueError, match=message):
        fastcv.select_components(model, X, y, **options)


@pytest.mark.filterwarnings("ignore")  # scikit-learn's PLS, beyond the rank
def test_counts_beyond_the_rank_are_left_out():
    chosen = fastcv.select_components(PLSRegression(), np.c_[X[:, :3], 2 * X[:, :2]], y)
    assert len(chosen.press) == 4


@pytest.mark.filterwarnings("ignore:y residual is constant")
def test_counts_that_would_take_thousands_of_refits_are_left_out_with_a_warning():
    stream = np.random.default_rng(0)
    wide, target = stream.normal(size=(100, 300)), stream.normal(size=100)
    with pytest.warns(UserWarning, match="the limit is") as caught:
        chosen = fastcv.select_components(PLSRegression(), wide, target, 10**9)
    assert 50 < len(chosen.press) < 70
    assert np.isfinite(chosen.press).all()
    assert len(caught) <= 51  # scikit-learn warns in each refit


def test_rescued_folds_are_counted():
    levered = np.c_[X[:, :3], np.arange(len(X)) == 0]
    chosen = fastcv.select_components(MODELS["pcr"](2), levered, y)
    assert chosen.n_rescued == 1
    assert "refitted alone, at one count or more: 1." in str(chosen)


def test_a_step_that_works_in_place_leaves_the_callers_data_alone():
    rows, numbers, _ = TABLE
    given = rows * 5 + 20
    model = make_pipeline(StandardScaler(copy=False), PLSRegression())
    fastcv.select_components(model, given, numbers, cv=3)
    np.testing.assert_array_equal(given, rows * 5 + 20)
