import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB

import fastcv
from tests.cases import two_classes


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
    of_two = ["precision-recall", "calibration"] * (n_classes == 2)
    assert result._plot_kinds() == ["confusion", "roc", *of_two, "folds"]
    axes = {kind: drawn(result, kind) for kind in result._plot_kinds()}
    for line in axes["roc"].lines:
        assert line.get_xydata()[[0, -1]].tolist() == [[0, 0], [1, 1]]
    if n_classes == 3:
        assert axes["roc"].get_legend().get_texts()[1].get_text().startswith("_a, AUC 0.")


def test_many_rows_are_thinned_but_an_outlier_stays():
    X, y = np.random.default_rng(0).normal(size=(2, 50_000, 2))
    y[7, 0] = 99
    result = fastcv.evaluate(Ridge(), X, y, cv="loo")
    observed = drawn(result).lines[0].get_xdata()
    assert len(observed) < 5000
    assert observed.max() == 99
    with pytest.raises(ValueError, match=r"\['predicted', 'influence'\], got 'roc'"):
        result.plot("roc")


def test_the_confusion_matrix_counts_each_row_once():
    ax = drawn(fastcv.evaluate(GaussianNB(), *two_classes(60), cv="5x3"))
    assert sum(float(text.get_text()) for text in ax.texts) == pytest.approx(60)


def test_fold_scores_are_drawn_at_their_values():
    result = fastcv.evaluate(GaussianNB(), *two_classes(), cv=4, scoring=["accuracy", "auc"])
    for line, scores in zip(drawn(result, "folds").lines, result.fold_scores.values(), strict=True):
        np.testing.assert_array_equal(line.get_xdata(), scores)


def test_scores_in_other_units_get_an_axis_of_their_own():
    X, y = two_classes()
    result = fastcv.evaluate(Ridge(), X, 100.0 * y, cv=4)
    bottom, top = drawn(result, "folds").figure.axes
    assert (bottom.get_xlabel(), top.get_xlabel()) == ("r2", "rmse")
    np.testing.assert_array_equal(top.lines[0].get_xdata(), result.fold_scores["rmse"])


def test_a_comparison_overlays_named_curves():
    models = {"_first": LogisticRegression(), "second": GaussianNB()}
    comparison = fastcv.compare(models, *two_classes(), cv=4, scoring="auc")
    labels = [text.get_text() for text in drawn(comparison, "roc").get_legend().get_texts()]
    areas = {name: one.pooled_scores["auc"][0] for name, one in comparison.results.items()}
    assert labels == [f"{name}, AUC {area:.3f}" for name, area in areas.items()]
    assert comparison.plot(ax := Figure().subplots()) is ax


def test_the_top_rows_and_features_are_labelled():
    result = fastcv.evaluate(LogisticRegression(), *two_classes(), cv="loo", coefficients=True)
    labelled = {int(text.get_text()) for text in drawn(result, "influence").texts}
    assert labelled == {*np.argsort(-result.influence)[:5]}
    first = drawn(result, "coefficients").get_yticklabels()[0].get_text()
    assert first == result.coefficients.mean().abs().idxmax()


def test_calibration_points_average_to_the_rows():
    X, y = two_classes(300)
    result = fastcv.evaluate(LogisticRegression(), X, y, cv="loo")
    means = drawn(result, "calibration").lines[1].get_xydata().mean(axis=0)
    np.testing.assert_allclose(means, [result.predictions["probability_1"].mean(), y.mean()])


def test_components_have_a_curve_for_each_response():
    X, y = two_classes(30, 5)
    Y = np.c_[X[:, 0] + y, 50 * X[:, 1] - y]
    selection = fastcv.select_components(PLSRegression(), X, Y, 2)
    errors = fastcv.evaluate(PLSRegression(2), X, Y, cv="loo").residuals ** 2
    rmsep = np.sqrt(errors.mean(axis=0))
    spread = errors.std(axis=0, ddof=1) / np.sqrt(30) / (2 * rmsep)
    for bars, value, error in zip(
        selection.plot(Figure().subplots()).containers, rmsep, spread, strict=True
    ):
        ends = bars.lines[2][0].get_segments()[2][:, 1]
        np.testing.assert_allclose(ends, [value - error, value + error])
        assert f"{value:.4f} ± {error:.4f}" in str(selection)
