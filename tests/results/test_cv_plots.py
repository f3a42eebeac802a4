import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.linear_model import Ridge
from sklearn.naive_bayes import GaussianNB

import fastcv


def drawn(result, kind=None):
    figure = Figure(layout="constrained")
    ax = figure.subplots()
    assert result.plot(kind, ax) is ax
    figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize("n_classes", [2, 3, 40])
def test_a_classifier_draws_its_labels_as_text(n_classes):
    labels = np.array(["$x^$", "_a", *(f"c{k}" for k in range(38))])
    codes = np.arange(400) % n_classes
    X = codes[:, None] + np.random.default_rng(0).normal(size=(400, 1))
    result = fastcv.evaluate(GaussianNB(), X, labels[codes], cv="2x2")
    assert result._plot_kinds() == ["confusion", "roc", "folds"]
    axes = {kind: drawn(result, kind) for kind in result._plot_kinds()}
    for line in axes["roc"].lines:
        assert line.get_xydata()[[0, -1]].tolist() == [[0, 0], [1, 1]]
    if n_classes == 3:
        assert axes["roc"].get_legend().get_texts()[1].get_text() == "_a"


def test_many_rows_are_thinned_but_an_outlier_stays():
    X, y = np.random.default_rng(0).normal(size=(2, 50_000, 2))
    y[7, 0] = 99
    result = fastcv.evaluate(Ridge(), X, y, cv="loo")
    observed = drawn(result).lines[0].get_xdata()
    assert len(observed) < 5000
    assert observed.max() == 99
    with pytest.raises(ValueError, match=r"\['predicted'\], got 'roc'"):
        result.plot("roc")
