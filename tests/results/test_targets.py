"""Several targets keep their names, and spectra are drawn as curves."""

import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression, Ridge

import fastcv
from fastcv.results.spectra import measured_positions

_rng = np.random.default_rng(0)
X = _rng.normal(size=(40, 4))
Y = pd.DataFrame(X[:, :3] * [1, 5, 20] + _rng.normal(size=(40, 3)), columns=["fat", "ash", "water"])
NOISE = _rng.normal(size=(40, 60))
SPECTRA = NOISE.cumsum(axis=1) + 10 * X[:, :1]


@pytest.mark.parametrize("cv", ["loo", "2x4"])
def test_each_target_scores_as_it_would_alone(cv):
    scoring = ["rmse", "r2", "neg_median_absolute_error"]
    table = fastcv.evaluate(Ridge(), X, Y, cv=cv, scoring=scoring).target_scores
    assert table.index.tolist() == ["fat", "ash", "water"]
    for name in Y:
        alone = fastcv.evaluate(Ridge(), X, Y[name], cv=cv, scoring=scoring)
        expected = [alone.pooled_scores[metric].mean() for metric in scoring]
        assert table.loc[name].tolist() == pytest.approx(expected)
        assert alone.target_scores.loc[name].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("library", ["pandas", "polars", "numpy"])
def test_names_reach_the_table_the_coefficients_and_the_panels(library):
    names = list(Y)
    targets = Y
    if library == "polars":
        targets = pytest.importorskip("polars").DataFrame(Y.to_dict("list"))
    if library == "numpy":
        names = [0, 1, 2]
        targets = Y.to_numpy()
    result = fastcv.evaluate(Ridge(), X, targets, cv=4, coefficients=True)
    result = pickle.loads(pickle.dumps(result))
    assert result.target_scores.index.tolist() == names
    assert [line.split()[0] for line in str(result).splitlines()[-3:]] == list(map(str, names))
    assert result.coefficients[names[2]]["x2"].mean() == pytest.approx(20, rel=0.1)
    assert "residual_0" in result.predictions
    for kind in ("predicted", "coefficients"):
        ax = Figure().subplots()
        assert result.plot(kind, ax) is ax
        assert [panel.get_title().split()[-1] for panel in ax.figure.axes] == list(map(str, names))


def test_panels_are_capped_and_stay_inside_axes_placed_by_hand():
    result = fastcv.evaluate(Ridge(), X, NOISE[:, :20], cv=4)
    ax = result.plot("predicted", Figure().add_axes((0.5, 0.5, 0.4, 0.4)))
    assert len(ax.figure.axes) == 6
    assert "14 not shown" in ax.figure.axes[-1].get_title()
    assert all(panel.get_position().x0 >= 0.499 for panel in ax.figure.axes)
    assert "all 20 targets" in str(result)


def test_a_classifier_has_no_target_scores():
    result = fastcv.evaluate(LogisticRegression(), X, Y["fat"] > 0, cv=3)
    with pytest.raises(AttributeError, match="class_scores"):
        _ = result.target_scores


@pytest.mark.parametrize(
    ("features", "positions"),
    [
        (SPECTRA, range(60)),
        (pd.DataFrame(NOISE, columns=[f"nm{n}" for n in range(900, 1020, 2)]), range(900, 1020, 2)),
    ],
)
def test_the_coefficients_of_a_spectrum_are_a_curve_with_a_band(features, positions):
    result = fastcv.evaluate(Ridge(), features, Y["fat"], cv=5, coefficients=True)
    ax = pickle.loads(pickle.dumps(result)).plot("coefficients", Figure().subplots())
    assert ax.lines[-1].get_xdata().tolist() == list(positions)
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), result.coefficients.mean())
    assert len(ax.collections) == 1


def test_unrelated_columns_with_counted_names_keep_their_bars():
    genes = pd.DataFrame(NOISE, columns=[f"g{n}" for n in range(1, 61)])
    result = fastcv.evaluate(Ridge(), genes, Y["fat"], cv=5, coefficients=True)
    assert "20 largest of 60" in result.plot("coefficients", Figure().subplots()).get_title()


def test_wavenumbers_may_fall_and_sorted_identifiers_are_no_axis():
    positions, unit = measured_positions([f"{4000 - 4 * n} cm-1" for n in range(40)])
    assert (positions[-1], unit) == (3844, "cm-1")
    identifiers = np.unique(np.random.default_rng(0).integers(10**6, size=50))
    assert measured_positions([f"rs{number}" for number in identifiers]) is None
