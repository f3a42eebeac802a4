"""`CVResult`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranking import probabilities_or_scores
from fastcv.pickles.format import Picklable, State
from fastcv.results import class_plots, cv_plots
from fastcv.results.backtest_plots import metrics_over_time
from fastcv.results.coefficient_plots import draw_coefficients
from fastcv.results.cv_report import table_of
from fastcv.results.details import ResultDetails
from fastcv.results.fold_models import FoldModels
from fastcv.results.gaps import mean_squares
from fastcv.results.intervals import interval_of
from fastcv.results.jackknife_plus import prediction_intervals
from fastcv.results.plots import axes_or_new
from fastcv.results.predictions import prediction_columns
from fastcv.results.stored import details_from_plain, details_to_plain
from fastcv.results.table import PrintsAsTable, TextTable
from fastcv.results.targets import scores_by_target, target_names, target_table
from fastcv.results.thresholds import rates_by_threshold

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


class _PlotKind(NamedTuple):
    """What one kind of plot needs, in words for an error message, and what draws it."""

    needs: str
    draw: Callable[[Axes, CVResult], None]


# In the order in which the default is chosen.
_PLOTS = {
    "confusion": _PlotKind("a classifier", class_plots.draw_confusion),
    "roc": _PlotKind("a classifier's probabilities or scores", class_plots.draw_roc),
    "precision-recall": _PlotKind("the scores of two classes", class_plots.draw_precision_recall),
    "calibration": _PlotKind("the probabilities of two classes", class_plots.draw_calibration),
    "predicted": _PlotKind("a regressor", cv_plots.draw_predicted),
    "folds": _PlotKind("a metric that each fold has", cv_plots.draw_folds),
    "influence": _PlotKind("the fast engine of a linear model", cv_plots.draw_influence),
    "coefficients": _PlotKind("evaluate(..., coefficients=True)", draw_coefficients),
}


def _check_level(level: object) -> None:
    """Raise `ValueError` unless the level is a number between 0 and 1."""
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(f"level must be between 0 and 1, such as 0.95, got {level!r}")


class Summary(NamedTuple):
    """One metric of a result. A part is NaN where it is undefined."""

    mean: float
    """The mean over the folds where the metric is defined."""
    std: float
    """The standard deviation over the same folds."""
    pooled: float
    """The pooled score, averaged over the repeats."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CVResult(Picklable, PrintsAsTable):
    """What `evaluate` returns. Print it for a short table.

    Attributes
    ----------
    engine : str
        "refit", or the name of the fast engine. The names are for information only.
    reason : str or None
        Why the model was refitted.
    fold_scores : dict of str to ndarray
        One value for each fold. NaN where the metric is undefined or the fit failed.
    pooled_scores : dict of str to ndarray
        One value for each repeat, over all of its held-out rows. Repeats that hold out only some
        rows, as random splits do, share one value over all of them. AUC and average precision
        compare only scores that are on one scale, as docs/ranking.md explains.
    n_rescued : int
        Folds that the fast engine could not vouch for, and that were refitted alone.
    n_verified : int
        Folds that `verify` compared with a converged refit.
    verify_gap : float or None
        The largest gap on those folds, in the units of `rtol`.
    best_params : list of dict, or None
        Where the model is a search, the parameters that it chose in each fold.
    seconds : float
        Wall time, without `verify` and `refit`.
    model : estimator or None
        With `refit=True`, the model that was scored, fitted on all rows.
    coefficients : DataFrame or None
        With `coefficients=True`, a line for each fold and a column for each feature of the final
        step. With several classes or targets, the columns have a level for those too.
    models : sequence of estimators, or None
        With `models=True`, each fold's fitted estimator, or None where its fit failed. One is built
        from the engine's coefficients, or else refitted, when it is first read.
    optimism : DataFrame or None
        With `cv="bootstrap:200"`, a line for each metric. `apparent` is the score of the fit on all
        rows, on those rows. `optimism` is how far a resample's model scores higher on its resample
        than on the data, on average. `corrected` is `apparent` less `optimism`. `.632+` blends the
        apparent and the out-of-bag score, and also suits models that memorise their rows. For the
        calibration slope, only `corrected` is reliable.
    predictions, leverage, influence
        Of any model that has them. Each has a description of its own.
    classes, confusion_matrix, class_scores, thresholds
        Of a classifier.
    residuals, press, target_scores
        Of a regressor.

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> result = fastcv.evaluate(Ridge(0.01), *load_diabetes(return_X_y=True), cv="3x5")
    >>> result.engine, result.fold_scores["rmse"].shape, result.pooled_scores["rmse"].shape
    ('ridge', (15,), (3,))
    """

    engine: str
    reason: str | None
    fold_scores: dict[str, FloatArray]
    pooled_scores: dict[str, FloatArray]
    n_rescued: int
    n_verified: int
    verify_gap: float | None
    best_params: list[Any] | None
    seconds: float
    _details: ResultDetails
    model: Any = None
    coefficients: pd.DataFrame | None = None
    models: FoldModels | None = None
    optimism: pd.DataFrame | None = None

    _pickle_kind = "CVResult"

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, sorted.

        Returns
        -------
        ndarray of shape (classes,), or None
            None unless the model is a classifier and y is one column of labels.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import LogisticRegression
        >>> X = [[0], [1], [2], [7], [8], [9]]
        >>> result = fastcv.evaluate(LogisticRegression(), X, ["no"] * 3 + ["yes"] * 3, cv="loo")
        >>> result.classes.tolist()
        ['no', 'yes']
        """
        return self._details.classes

    @property
    def leverage(self) -> FloatArray | None:
        """For each row of X, the weight of its own target in its fitted value.

        It is that of the fit on all rows.

        Returns
        -------
        ndarray of shape (rows,), or None
            None unless a fast engine ran for a linear smoother, or for a logistic or log-linear
            regression, where it is that of the last Newton step.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import Ridge
        >>> result = fastcv.evaluate(Ridge(1e-6), [[0], [1], [2], [3]], [0, 1, 2, 5], cv="loo")
        >>> result.leverage.round(2).tolist()
        [0.7, 0.3, 0.3, 0.7]
        """
        return self._details.leverage

    @cached_property
    def influence(self) -> FloatArray | None:
        """For each fold, the largest change that holding it out makes to its own rows.

        The change is in the logits or the predictions, from the fit on all rows.

        Returns
        -------
        ndarray of shape (folds,), or None
            None unless the fast engine of a linear model ran, on folds that train on all the rows
            they don't hold out.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import Ridge
        >>> result = fastcv.evaluate(Ridge(1e-6), [[0], [1], [2], [3]], [0, 1, 2, 5], cv="loo")
        >>> int(result.influence.argmax())
        3
        """
        return self._details.influence()

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """The rates that each threshold on the held-out scores would give, over all folds.

        A row is called positive where the positive class's probability is at least the threshold.
        A model without probabilities uses its decision function.

        Returns
        -------
        DataFrame
            A line for each distinct score, in increasing order. The columns are `threshold`,
            `sensitivity`, `specificity`, `precision` and `mcc`.

        Raises
        ------
        AttributeError
            Unless there are two classes, and the model gives probabilities or scores.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import LogisticRegression
        >>> X = [[0], [1], [2], [7], [8], [9]]
        >>> result = fastcv.evaluate(LogisticRegression(), X, ["no"] * 3 + ["yes"] * 3, cv="loo")
        >>> result.thresholds.loc[0, ["sensitivity", "specificity"]].tolist()
        [1.0, 0.0]
        """
        import pandas as pd

        if not self._details.has_binary_scores:
            raise AttributeError("thresholds needs two classes, and probabilities or scores")
        held = self._held_out("thresholds")
        return pd.DataFrame(rates_by_threshold(held, probabilities_or_scores(held)))

    @cached_property
    def residuals(self) -> FloatArray:
        """The truth less the held-out prediction, in the order of `predictions`.

        Returns
        -------
        ndarray of shape (held-out rows,) or (held-out rows, targets)

        Raises
        ------
        AttributeError
            Unless the model is a regressor and y is numeric.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import Ridge
        >>> result = fastcv.evaluate(Ridge(1e-6), [[0], [1], [2], [3]], [0, 1, 2, 5], cv="loo")
        >>> result.residuals.round(2).tolist()
        [1.33, -0.29, -1.14, 2.0]
        """
        residuals = self._residuals_by_fold("residuals")[self._by_repeat_and_row]
        if residuals.shape[1] == 1:
            return residuals[:, 0]
        return residuals

    @property
    def press(self) -> float:
        """Squared held-out residuals, summed over rows and targets and averaged over repeats.

        Returns
        -------
        float

        Raises
        ------
        AttributeError
            Unless the model is a regressor and y is numeric.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import Ridge
        >>> result = fastcv.evaluate(Ridge(1e-6), [[0], [1], [2], [3]], [0, 1, 2, 5], cv="loo")
        >>> round(result.press, 2)
        7.17
        """
        residuals = self._residuals_by_fold("press").ravel()
        return float(residuals @ residuals) / self._details.folds.n_passes

    @cached_property
    def target_scores(self) -> pd.DataFrame:
        """The pooled scores of each target alone, averaged over the repeats.

        Returns
        -------
        DataFrame
            A line for each target, under y's own name for it or else its number, and a column for
            each metric. A scorer that needs the fitted model, or all targets at once, has NaN.

        Raises
        ------
        AttributeError
            Unless the model is a regressor and y is numeric.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.datasets import load_linnerud
        >>> from sklearn.linear_model import Ridge
        >>> X, Y = load_linnerud(return_X_y=True, as_frame=True)
        >>> fastcv.evaluate(Ridge(), X, Y, cv="loo").target_scores.index.tolist()
        ['Weight', 'Waist', 'Pulse']
        """
        import pandas as pd

        if self._details.classes is not None:
            raise AttributeError("target_scores needs a regressor; a classifier has class_scores")
        self._held_out("target_scores")
        names = pd.Index(target_names(self._details), name="target", tupleize_cols=False)
        return pd.DataFrame(scores_by_target(self._details), index=names)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A line for each held-out row of each repeat, ordered by repeat and row.

        Returns
        -------
        DataFrame
            The columns are `row` (its position in X), `repeat`, `fold` (its position in
            `fold_scores`), `truth`, `prediction`, and where they apply `probability_<label>`,
            `residual`, `leverage` and, under leave-one-out, `influence`. Several targets get a
            numbered column each. Folds in time order add `horizon`: how many rows after the fold's
            last training row this one is. A row's forecasts go from the earliest origin on.

        Raises
        ------
        AttributeError
            Unless y is one column of labels, or numbers.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import Ridge
        >>> result = fastcv.evaluate(Ridge(1e-6), [[0], [1], [2], [3]], [0, 1, 2, 5], cv="loo")
        >>> result.predictions["prediction"].round(2).tolist()
        [-1.33, 1.29, 3.14, 3.0]
        """
        import pandas as pd

        order = self._by_repeat_and_row
        influence = self.influence if self._details.folds.test_sets.single_rows else None
        columns = prediction_columns(self._details, influence)
        return pd.DataFrame({name: column[order] for name, column in columns.items()}, copy=False)

    @cached_property
    def confusion_matrix(self) -> IntArray:
        """The counts of held-out rows over all folds, by true and predicted class.

        Returns
        -------
        ndarray of shape (classes, classes)
            True classes go down and predicted ones across, in the order of `classes`.

        Raises
        ------
        AttributeError
            Unless the model is a classifier and y is one column of labels.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import LogisticRegression
        >>> X = [[0], [1], [2], [7], [8], [9]]
        >>> result = fastcv.evaluate(LogisticRegression(), X, ["no"] * 3 + ["yes"] * 3, cv="loo")
        >>> result.confusion_matrix.tolist()
        [[3, 0], [0, 3]]
        """
        held = self._held_out("confusion_matrix")
        if held.n_classes == 0:
            raise AttributeError("confusion_matrix needs a classifier")
        cell_of_row = held.truth * held.n_classes + held.responses["predict"]
        return np.bincount(cell_of_row, minlength=held.n_classes**2).reshape(held.n_classes, -1)

    @cached_property
    def class_scores(self) -> pd.DataFrame:
        """The scores of each class against the rest, from `confusion_matrix`.

        Returns
        -------
        DataFrame
            A line for each class. The columns are `sensitivity`, `specificity`, `precision` and
            `count`, which is the number of the class's held-out rows over all folds. A ratio of
            0/0 is NaN.

        Raises
        ------
        AttributeError
            Unless the model is a classifier and y is one column of labels.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.linear_model import LogisticRegression
        >>> X = [[0], [1], [2], [7], [8], [9]]
        >>> result = fastcv.evaluate(LogisticRegression(), X, ["no"] * 3 + ["yes"] * 3, cv="loo")
        >>> result.class_scores["sensitivity"].to_dict()
        {'no': 1.0, 'yes': 1.0}
        """
        import pandas as pd

        if self.classes is None:
            raise AttributeError("class_scores needs a classifier and one column of labels")
        counts = self.confusion_matrix
        true_positives = counts.diagonal()
        n_in_class = counts.sum(axis=1)
        n_predicted = counts.sum(axis=0)
        n_in_other_classes = counts.sum() - n_in_class
        false_positives = n_predicted - true_positives
        with np.errstate(invalid="ignore"):
            columns = {
                "sensitivity": true_positives / n_in_class,
                "specificity": (n_in_other_classes - false_positives) / n_in_other_classes,
                "precision": true_positives / n_predicted,
                "count": n_in_class,
            }
        return pd.DataFrame(columns, index=pd.Index(self.classes, name="class"))

    def interval(self, metric: str, level: float = 0.95) -> tuple[float, float]:
        """Return an interval for a pooled score.

        It shows how the score varies when the rows are drawn again, the same ones in every repeat.
        Groups are drawn whole. Folds in time order are drawn in blocks, which are longer where the
        errors are more autocorrelated. The models are not fitted again, so it leaves out most of
        how they vary with the training rows. It is seeded.

        Parameters
        ----------
        metric : str
            One of `pooled_scores`, any other of fastcv's own metrics, or `"press"`.
        level : float, default 0.95
            The confidence level, between 0 and 1.

        Returns
        -------
        low, high : float
            Both are NaN where the pooled score is undefined, or only one group was held out.

        Raises
        ------
        ValueError
            If `level` is out of range, or the metric is unknown, does not suit y, or needs what
            the result has not kept: another response, the fitted models or, after pickling, a
            scorer or a second run for AUC.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> result = fastcv.evaluate(Ridge(0.01), *load_diabetes(return_X_y=True), cv="loo")
        >>> [round(end, 1) for end in result.interval("r2")]
        [0.4, 0.6]
        """
        _check_level(level)
        return interval_of(self, metric, level)

    def predict_interval(self, X: Any, level: float = 0.9) -> tuple[FloatArray, FloatArray]:
        """Return an interval for the target of each new row.

        It is jackknife+ under leave-one-out, and CV+ on other folds. Of new rows that are drawn as
        the old ones were, about the share `level` have their target inside.

        Parameters
        ----------
        X : array-like of shape (n_new_rows, n_columns)
            New rows, as the model's `predict` takes them.
        level : float, default 0.9
            The share of targets to cover, between 0 and 1.

        Returns
        -------
        low, high : ndarray of shape (n_new_rows,) or (n_new_rows, n_targets)

        Raises
        ------
        ValueError
            Unless the model is a regressor that was evaluated with `models=True`. Also if the folds
            are in time order, or if `level` is out of range or too high for so few rows or groups.

        Examples
        --------
        >>> import fastcv
        >>> from sklearn.datasets import load_diabetes
        >>> from sklearn.linear_model import Ridge
        >>> X, y = load_diabetes(return_X_y=True)
        >>> result = fastcv.evaluate(Ridge(0.01), X[2:], y[2:], cv="loo", models=True)
        >>> low, high = result.predict_interval(X[:2])
        >>> low.round().tolist(), high.round().tolist()
        ([113.0, -23.0], [297.0, 162.0])
        """
        details = self._details
        if details.classes is not None:
            raise ValueError(
                "predict_interval needs a regressor; for a classifier's uncertainty, use the "
                "predict_proba of evaluate(..., refit=True).model"
            )
        if details.held is None:
            raise ValueError("predict_interval needs a regressor, and a y of finite numbers")
        if self.models is None:
            raise ValueError(
                "predict_interval needs each fold's model: call evaluate(..., models=True)"
            )
        if details.folds.in_time_order:
            raise ValueError(
                "predict_interval takes new rows to be drawn as the old ones were, which folds in "
                "time order deny; if the rows' order doesn't matter, use cv='loo' or cv=10"
            )
        _check_level(level)
        low, high = prediction_intervals(self.models, details, X, level)
        if low.shape[1] == 1:
            return low[:, 0], high[:, 0]
        return low, high

    def plot(self, kind: str | None = None, ax: Axes | None = None) -> Axes:
        """Draw a picture of the result.

        Parameters
        ----------
        kind : str, optional
            `"confusion"`, `"roc"`, `"precision-recall"` or `"calibration"` for a classifier,
            `"predicted"` (against observed) for a regressor, or `"folds"`, `"influence"` or
            `"coefficients"`. The default is the first of these that applies. On folds in time
            order, `"folds"` runs over time. The coefficients of a spectrum are drawn as a curve.
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure. A plot with a panel for each target or
            metric divides the place of these axes among at most six panels.

        Returns
        -------
        matplotlib.axes.Axes
            The axes that were drawn on, which are the first panel if there are several.

        Raises
        ------
        ValueError
            If this result has no such plot. The message lists those that it has.
        ImportError
            If matplotlib is not installed.

        Examples
        --------
        >>> from matplotlib.figure import Figure
        >>> import fastcv
        >>> from sklearn.linear_model import Ridge
        >>> result = fastcv.evaluate(Ridge(1e-6), [[0], [1], [2], [3]], [0, 1, 2, 5], cv="loo")
        >>> result.plot("predicted", ax=Figure().subplots()).get_title()
        'Held-out predictions'
        """
        kinds = self._plot_kinds()
        if kind is None and kinds:
            kind = kinds[0]
        if kind is None or kind not in kinds:
            message = f"kind must be one of this result's plots, {kinds}, got {kind!r}"
            if isinstance(kind, str) and kind in _PLOTS:
                message += f"; {kind!r} needs {_PLOTS[kind].needs}"
            raise ValueError(message)
        ax = axes_or_new(ax)
        _PLOTS[kind].draw(ax, self)
        return ax

    def _plot_kinds(self) -> list[str]:
        """Return the kinds of plot that this result has, with the default first."""
        details = self._details
        has_probabilities = details.held is not None and "predict_proba" in details.held.responses
        applies = {
            "confusion": details.classes is not None,
            "roc": details.has_binary_scores or has_probabilities,
            "precision-recall": details.has_binary_scores,
            "calibration": details.has_binary_scores and has_probabilities,
            "predicted": details.held is not None and details.classes is None,
            "folds": bool(self._scores_to_draw() or metrics_over_time(self)),
            "influence": details.whole is not None,
            "coefficients": self.coefficients is not None,
        }
        return [kind for kind in _PLOTS if applies[kind]]

    def _scores_to_draw(self) -> dict[str, FloatArray]:
        """Return the fold scores of the metrics that have a mean over the folds."""
        return {
            name: scores
            for name, scores in self.fold_scores.items()
            if np.isfinite(self._summary(name).mean)
        }

    def _named(self, name: object) -> CVResult:
        """Return a copy whose plots call the model by this name."""
        return replace(self, _details=replace(self._details, name=str(name)))

    def _held_out(self, asked_for: str) -> HeldOut:
        """Return the held-out responses, or raise an error that names `asked_for`."""
        if self._details.held is None:
            raise AttributeError(f"{asked_for} needs y to be one column of labels, or numbers")
        return self._details.held

    def _residuals_by_fold(self, asked_for: str) -> FloatArray:
        """Return a regressor's residuals in the order of the folds, (held-out rows, targets).

        For any other model it raises an error that names `asked_for`.
        """
        if self._details.classes is not None:
            raise AttributeError(f"{asked_for} needs a regressor")
        held = self._held_out(asked_for)
        return held.truth - held.responses["predict"]

    @cached_property
    def _by_repeat_and_row(self) -> IntArray:
        """Return the positions that sort the held-out rows by repeat, and then by row of X."""
        folds = self._details.folds
        test_sets = self._held_out("predictions").folds
        repeat_of_row = test_sets.spread(folds.repeat_of(self._details.kept))
        origins = self._details.origins
        if origins is not None:  # they are one repeat, which may forecast a row several times
            return np.lexsort((test_sets.spread(origins[self._details.kept]), test_sets.rows))
        return np.argsort(repeat_of_row * folds.n_rows + test_sets.rows, kind="stable")

    def _squared_errors(self) -> FloatArray:
        """Return each fold's mean squared error, (folds, targets). NaN where the fit failed."""
        residuals = self._residuals_by_fold("squared errors")
        fold_of_row = self._held_out("squared errors").folds.spread(self._details.kept)
        return mean_squares(residuals, fold_of_row, n_folds=len(self._details.folds))

    def _summary(self, name: str) -> Summary:
        """Return one metric's mean and spread over the folds, and its mean pooled score."""
        pooled_scores = self.pooled_scores[name]
        pooled_scores = pooled_scores[~np.isnan(pooled_scores)]
        pooled = float(pooled_scores.mean()) if len(pooled_scores) else np.nan
        scores = self.fold_scores[name]
        scores = scores[~np.isnan(scores)]
        if len(scores) == 0 or not self._fold_scores_have_meaning(name, pooled):
            return Summary(mean=np.nan, std=np.nan, pooled=pooled)
        std = float(scores.std()) if len(scores) > 1 else np.nan
        return Summary(mean=float(scores.mean()), std=std, pooled=pooled)

    def _fold_scores_have_meaning(self, name: str, pooled: float) -> bool:
        """Return whether a metric's scores on these folds say anything about the model."""
        details = self._details
        ranking = details.ranking
        if name in details.ranking_names and ranking and ranking.pairing.needs_second_run:
            return False  # the few folds that have a score don't stand for the rows
        if not details.folds.test_sets.single_rows or np.isnan(pooled):
            return True
        # Only a mean over rows has a meaning on one row.
        metric = details.metrics[name]
        if metric is not None:
            return metric.row_mean
        # Any other scorer shows that it is one by agreeing with its pooled score.
        return bool(np.isclose(self.fold_scores[name].mean(), pooled))

    def _table(self) -> TextTable:
        return table_of(self)

    def _tables(self) -> list[TextTable]:
        by_target = target_table(self._details)
        if by_target is None:
            return [self._table()]
        return [self._table(), by_target]

    def _to_plain(self, attributes: State) -> State:
        attributes.pop("_by_repeat_and_row", None)  # a cache
        attributes["details"] = details_to_plain(attributes.pop("_details"))
        models = attributes.pop("models", None)
        if models is not None:
            attributes["fold_models"] = models.to_plain()
        return attributes

    def _from_plain(self, state: State) -> State:
        state["_details"] = details_from_plain(state.pop("details"))
        if "fold_models" in state:
            state["models"] = FoldModels.from_plain(state.pop("fold_models"))
        return state
