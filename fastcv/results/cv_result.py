"""`CVResult`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.metrics.catalogue import METRICS, Metric, metric_named
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import is_area, is_ranking
from fastcv.metrics.ranking import chances_or_scores
from fastcv.pickles.format import Picklable, State
from fastcv.results import class_plots, cv_plots
from fastcv.results.bootstrap import Scorer, resampled_scores, split_by_fold
from fastcv.results.cv_report import table_of
from fastcv.results.details import Details
from fastcv.results.gaps import mean_squares
from fastcv.results.plots import axes_or_new
from fastcv.results.roc import area_interval
from fastcv.results.stored import details_from_plain, details_to_plain
from fastcv.results.table import Shown, Table
from fastcv.results.thresholds import by_threshold

if TYPE_CHECKING:
    import pandas as pd

# For each kind of plot, what it needs and what draws it.
_PLOTS: dict[str, tuple[str, Any]] = {
    "confusion": ("a classifier", class_plots.draw_confusion),
    "roc": ("a classifier's probabilities or scores", class_plots.draw_roc),
    "precision-recall": ("the scores of two classes", class_plots.draw_precision_recall),
    "calibration": ("the probabilities of two classes", class_plots.draw_calibration),
    "predicted": ("a regressor", cv_plots.draw_predicted),
    "folds": ("a metric that each fold has", cv_plots.draw_folds),
    "influence": ("the fast engine of a linear model", cv_plots.draw_influence),
    "coefficients": ("evaluate(..., coefficients=True)", cv_plots.draw_coefficients),
}


class Summary(NamedTuple):
    """One metric of a result. A part is NaN where it is undefined."""

    mean: float
    """Over the folds where the metric is defined."""
    std: float
    pooled: float
    """The mean over the repeats."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CVResult(Picklable, Shown):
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
    _details: Details
    model: Any = None
    coefficients: pd.DataFrame | None = None

    _pickle_kind = "CVResult"

    def _to_plain(self, attributes: State) -> State:
        attributes.pop("_order", None)  # a cache
        attributes["details"] = details_to_plain(attributes.pop("_details"))
        return attributes

    def _from_plain(self, state: State) -> State:
        state["_details"] = details_from_plain(state.pop("details"))
        return state

    def _named(self, name: Any) -> CVResult:
        """With the name that its plots give the model."""
        return replace(self, _details=replace(self._details, name=str(name)))

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, sorted."""
        return self._details.classes

    @property
    def leverage(self) -> FloatArray | None:
        """For each row of X, the weight of its own target in its fitted value.

        It is that of the fit on all rows. None unless a fast engine ran for a linear smoother, or
        for a logistic or log-linear regression, where it is that of the last Newton step.
        """
        return self._details.leverage

    @cached_property
    def influence(self) -> FloatArray | None:
        """For each fold, the largest change that holding it out makes to its own rows.

        The change is in the logits or the predictions, from the fit on all rows. None unless the
        fast engine of a linear model ran, on folds that train on all the rows they don't hold out.
        """
        return self._details.influence()

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """`sensitivity`, `specificity`, `precision` and `mcc` at each `threshold`, over all folds.

        A row is called positive where the positive class's probability is at least the threshold.
        A model without probabilities uses its decision function.
        """
        import pandas as pd

        if not self._details.has_binary_scores:
            raise AttributeError("thresholds needs two classes, and probabilities or scores")
        held = self._held("thresholds")
        return pd.DataFrame(by_threshold(held, chances_or_scores(held)))

    @cached_property
    def residuals(self) -> FloatArray:
        """Truth less held-out prediction, in the order of `predictions`; a column per target."""
        held = self._numbers("residuals")
        residuals = (held.truth - held.responses["predict"])[self._order]
        return residuals[:, 0] if residuals.shape[1] == 1 else residuals

    @property
    def press(self) -> float:
        """Squared held-out residuals, summed over rows and targets and averaged over repeats."""
        held = self._numbers("press")
        errors = (held.truth - held.responses["predict"]).ravel()
        return float(errors @ errors) / len(self._details.folds.repeats)

    @cached_property
    def _order(self) -> IntArray:
        """Sorts the held-out rows by repeat and row."""
        folds = self._details.folds
        lists = self._held("predictions").folds
        repeat = lists.spread(folds.repeat_of(self._details.kept))
        return np.argsort(repeat * folds.n_rows + lists.rows, kind="stable")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A line for each held-out row of each repeat, ordered by repeat and row.

        The columns are `row` (its position in X), `repeat`, `fold` (its position in
        `fold_scores`), `truth`, `prediction`, and where they apply `probability_<label>`,
        `residual`, `leverage` and, under leave-one-out, `influence`. Several targets get a numbered
        column each.
        """
        import pandas as pd

        details = self._details
        held = self._held("predictions")
        fold = held.folds.spread(details.kept)
        table = {"row": held.folds.rows, "repeat": details.folds.repeat_of(fold), "fold": fold}
        outputs = {"truth": held.truth, "prediction": held.responses["predict"]}
        if details.classes is None:
            outputs["residual"] = outputs["truth"] - outputs["prediction"]
        for name, values in outputs.items():
            if details.classes is not None:
                table[name] = details.classes[values]
            elif values.shape[1] == 1:
                table[name] = values[:, 0]
            else:
                table |= {f"{name}_{k}": column for k, column in enumerate(values.T)}
        if details.classes is not None and "predict_proba" in held.responses:
            columns = zip(details.classes, held.responses["predict_proba"].T, strict=True)
            table |= {f"probability_{label}": column for label, column in columns}
        if details.leverage is not None:
            table["leverage"] = details.leverage[held.folds.rows]
        if details.folds.tests.single_rows and self.influence is not None:
            table["influence"] = self.influence[fold]
        ordered = {name: column[self._order] for name, column in table.items()}
        return pd.DataFrame(ordered, copy=False)

    @cached_property
    def confusion_matrix(self) -> IntArray:
        """Counts over all folds: true classes down, predicted ones across, as in `classes`."""
        held = self._held("confusion_matrix")
        if held.n_classes == 0:
            raise AttributeError("confusion_matrix needs a classifier")
        cells = held.truth * held.n_classes + held.responses["predict"]
        return np.bincount(cells, minlength=held.n_classes**2).reshape(held.n_classes, -1)

    @cached_property
    def class_scores(self) -> pd.DataFrame:
        """Each class against the rest, from `confusion_matrix`. NaN where a ratio is 0/0.

        The columns are `sensitivity`, `specificity`, `precision` and `count`, which is the
        number of the class's held-out rows over all folds.
        """
        import pandas as pd

        if self.classes is None:
            raise AttributeError("class_scores needs a classifier and one column of labels")
        counts = self.confusion_matrix
        hits = counts.diagonal()
        actual = counts.sum(axis=1)
        predicted = counts.sum(axis=0)
        others = counts.sum() - actual
        with np.errstate(invalid="ignore"):
            table = {
                "sensitivity": hits / actual,
                "specificity": (others - predicted + hits) / others,
                "precision": hits / predicted,
                "count": actual,
            }
        return pd.DataFrame(table, index=pd.Index(self.classes, name="class"))

    def interval(self, metric: str, level: float = 0.95) -> tuple[float, float]:
        """An interval (low, high) for a pooled score.

        The metric is one of `pooled_scores`, any other of fastcv's own, or `"press"`.

        It shows how the score varies when the rows are drawn again, the same ones in every repeat.
        Groups are drawn whole, and folds in time order are drawn in blocks. The models are not
        fitted again, so it leaves out most of how they vary with the training rows. It is seeded,
        and NaN where the pooled score is undefined or only one group was held out.
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.95, got {level!r}")
        details = self._details
        scale = 1.0
        score: Metric | Scorer | None
        if metric in self.pooled_scores:
            score = details.metrics[metric] or details.scorers.get(metric)
            pooled = self._summary(metric).pooled
        elif metric == "press" and details.held is not None and details.classes is None:
            score = METRICS["mse"]
            pooled = self.press
            scale = details.held.truth.size / len(details.folds.repeats)
        else:
            score = self._own_metric(metric)
            pooled = details.pooled(score)
        if score is None:
            raise ValueError(
                f"{metric!r} has no interval: its scorer needs the fitted model, or was dropped "
                "when this result was pickled"
            )
        if np.isnan(pooled):
            return np.nan, np.nan
        if is_ranking(score) or metric in details.ranking_names:
            ranked = details.ranked
            several_models = ranked.mutual or len(ranked.aligned.folds) < len(ranked.held.folds)
            if isinstance(score, Metric) and is_area(score) and several_models:
                low, high = area_interval(ranked, score, details.resampling_units(), level)
                return float(low), float(high)
            repeats = split_by_fold(ranked.aligned)
        else:
            repeats = details.pools()
        scores = scale * resampled_scores(repeats, details.resampling_units(), score, pooled)
        if not len(scores):
            return np.nan, np.nan
        low, high = np.quantile(scores, [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    def _own_metric(self, name: str) -> Metric:
        """One that was not asked for, if the responses that are kept will do."""
        held = self._details.held
        metric = held and name != "tweedie_deviance" and metric_named(str(name), held.n_classes)
        if not (held and metric and metric.suits(held.n_classes)):
            raise ValueError(
                f"metric must be one of this result's, {[*self.pooled_scores]}, or one of fastcv's "
                f"own that suits this y, got {name!r}"
            )
        if not any(method in held.responses for method in metric.methods):
            raise ValueError(f"{name!r} needs {' or '.join(metric.methods)}, which the model lacks")
        return metric

    def plot(self, kind: str | None = None, ax: Any = None) -> Any:
        """Draw a picture, and return the matplotlib axes.

        The kinds are `"confusion"`, `"roc"`, `"precision-recall"` and `"calibration"` for a
        classifier, `"predicted"` (against observed) for a regressor, and `"folds"`, `"influence"`
        and `"coefficients"`. The default is the first of these that applies.
        """
        kinds = self._plot_kinds()
        kind = kinds[0] if kind is None and kinds else kind
        if kind not in kinds:
            why = f"; {kind!r} needs {_PLOTS[kind][0]}" if kind in tuple(_PLOTS) else ""
            raise ValueError(f"kind must be one of this result's plots, {kinds}, got {kind!r}{why}")
        _PLOTS[str(kind)][1](ax := axes_or_new(ax), self)
        return ax

    def _plot_kinds(self) -> list[str]:
        details = self._details
        held = self._details.held
        chances = held is not None and "predict_proba" in held.responses
        applies = {
            "confusion": details.classes is not None,
            "roc": details.has_binary_scores or chances,
            "precision-recall": details.has_binary_scores,
            "calibration": details.has_binary_scores and chances,
            "predicted": held is not None and details.classes is None,
            "folds": bool(self._scores_to_draw()),
            "influence": details.whole is not None,
            "coefficients": self.coefficients is not None,
        }
        return [kind for kind in _PLOTS if applies[kind]]

    def _scores_to_draw(self) -> dict[str, FloatArray]:
        scores = self.fold_scores.items()
        return {name: values for name, values in scores if np.isfinite(self._summary(name).mean)}

    def _held(self, wanted: str) -> HeldOut:
        if self._details.held is None:
            raise AttributeError(f"{wanted} needs y to be one column of labels, or numbers")
        return self._details.held

    def _numbers(self, wanted: str) -> HeldOut:
        if self._details.classes is not None:
            raise AttributeError(f"{wanted} needs a regressor")
        return self._held(wanted)

    def _summary(self, name: str) -> Summary:
        metric = self._details.metrics[name]
        values = self.fold_scores[name]
        pooled = self.pooled_scores[name][~np.isnan(self.pooled_scores[name])]
        if self._details.folds.tests.single_rows and len(pooled):
            # Only a mean over rows has a meaning on one row. A scorer shows it by agreeing.
            row_mean = metric.row_mean if metric else np.isclose(values.mean(), pooled.mean())
            values = values if row_mean else values[:0]
        ranking = self._details.ranking
        if name in self._details.ranking_names and ranking and ranking.pairing.needs_second_run:
            values = values[:0]  # the few folds that have a score don't stand for the rows
        values = values[~np.isnan(values)]
        return Summary(
            float(values.mean()) if len(values) else np.nan,
            float(values.std()) if len(values) > 1 else np.nan,
            float(pooled.mean()) if len(pooled) else np.nan,
        )

    def _squared_errors(self) -> FloatArray:
        """(folds, targets): each fold's mean. NaN where the fit failed."""
        held = self._numbers("squared errors")
        residuals = held.truth - held.responses["predict"]
        return mean_squares(
            residuals, held.folds.spread(self._details.kept), len(self._details.folds)
        )

    def _mean_misleads(self, name: str) -> bool:
        """Whether the mean over small folds is far from the pooled value, whatever the model."""
        details = self._details
        if np.isnan(pooled := self._summary(name).pooled):
            return False
        if metric := details.metrics[name]:
            return metric.only_pooled
        if details.classes is not None:
            return False
        scores = self.fold_scores[name][details.kept]
        return not np.isclose(
            np.average(scores, weights=details.folds.tests.sizes[details.kept]), pooled
        )

    def _table(self) -> Table:
        return table_of(self)
