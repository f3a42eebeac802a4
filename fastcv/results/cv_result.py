"""`CVResult`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from fastcv.results import cv_plots
from fastcv.results.bootstrap import resampled_scores
from fastcv.results.details import Details
from fastcv.results.plots import axes_or_new
from fastcv.results.table import Shown, Table, duration, number

if TYPE_CHECKING:
    import pandas as pd

_LISTED_CHOICES = 5


def _in_words(params: dict[str, Any]) -> str:
    values = {k: f"{v:.4g}" if isinstance(v, float) else v for k, v in params.items()}
    return ", ".join(f"{key.rpartition('__')[2]}={value}" for key, value in values.items())


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CVResult(Shown):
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
        One value for each repeat, over all of its held-out rows.
    n_rescued : int
        Folds that the fast engine could not vouch for, and that were refitted alone.
    n_verified : int
        Folds that `verify` compared with a converged refit.
    verify_gap : float or None
        The largest gap on those folds, in the units of `rtol`.
    best_params : list of dict, or None
        Where the model is a search, the parameters that it chose in each fold.
    seconds : float
        Wall time, without `verify`.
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

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, sorted."""
        return self._details.classes

    @property
    def leverage(self) -> FloatArray | None:
        """For each row of X, the weight of its own target in its fitted value.

        It is that of the fit on all rows. None unless a fast engine of a linear smoother ran.
        """
        return self._details.leverage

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
        folds, lists = self._details.folds, self._held("predictions").folds
        repeat = lists.spread(folds.repeat_of(self._details.kept))
        return np.argsort(repeat * folds.n_rows + lists.rows, kind="stable")

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """A line for each held-out row of each repeat, ordered by repeat and row.

        The columns are `row` (its position in X), `repeat`, `fold` (its position in
        `fold_scores`), `truth`, `prediction`, and where they apply `probability_<label>`,
        `residual` and `leverage`. Several targets get a numbered column each.
        """
        import pandas as pd

        details, held = self._details, self._held("predictions")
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
        hits, actual, predicted = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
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
        """A bootstrap interval (low, high) for one of `pooled_scores`, or for `"press"`.

        It draws rows, or groups if there are groups, and the same ones in every repeat. The
        models are not fitted again, so it leaves out how they vary with the training rows. It is
        seeded, and NaN where the pooled score is undefined or only one group was held out.
        """
        if not (isinstance(level, Real) and 0 < level < 1):
            raise ValueError(f"level must be between 0 and 1, such as 0.95, got {level!r}")
        details = self._details
        numbers = details.held is not None and details.classes is None
        names = [*self.pooled_scores, *["press"] * numbers]
        if metric not in names:
            raise ValueError(f"metric must be one of this result's, {names}, got {metric!r}")
        if metric in self.pooled_scores:
            score = details.metrics[metric] or details.scorers.get(metric)
            pooled, scale = self._summary(metric)[2], 1.0
        else:
            score, pooled = METRICS["mse"], self.press
            scale = self._held("press").truth.size / len(details.folds.repeats)
        if score is None:
            raise ValueError(
                f"{metric!r} has no interval: its scorer needs the fitted model, or was dropped "
                "when this result was pickled"
            )
        scores = scale * resampled_scores(details.repeats(), details.units(), score, pooled)
        if np.isnan(pooled) or not len(scores):
            return np.nan, np.nan
        low, high = np.quantile(scores, [(1 - level) / 2, (1 + level) / 2])
        return float(low), float(high)

    def plot(self, kind: str | None = None, ax: Any = None) -> Any:
        """Draw a picture, and return the matplotlib axes.

        The kinds are `"confusion"` and `"roc"` for a classifier, `"predicted"` (against
        observed) for a regressor, and `"folds"`. The default is the first of these that applies.
        """
        details, kinds = self._details, self._plot_kinds()
        kind = kinds[0] if kind is None and kinds else kind
        if kind not in kinds:
            raise ValueError(f"kind must be one of this result's plots, {kinds}, got {kind!r}")
        ax = axes_or_new(ax)
        if kind == "folds":
            cv_plots.draw_folds(ax, self._scores_to_draw())
        elif details.classes is None:
            cv_plots.draw_predicted(ax, details.repeats())
        elif kind == "roc":
            cv_plots.draw_roc(ax, details.repeats(), details.classes)
        else:
            cv_plots.draw_confusion(ax, self.confusion_matrix, details.classes)
        return ax

    def _plot_kinds(self) -> list[str]:
        held, kinds = self._details.held, []
        if held is not None:
            ranks = held.n_classes == 2 and "decision_function" in held.responses
            ranks = ranks or "predict_proba" in held.responses
            kinds = ["confusion", *["roc"] * ranks] if held.n_classes else ["predicted"]
        return kinds + ["folds"] * bool(self._scores_to_draw())

    def _scores_to_draw(self) -> dict[str, FloatArray]:
        scores = self.fold_scores.items()
        return {name: values for name, values in scores if np.isfinite(self._summary(name)[0])}

    def _held(self, wanted: str) -> HeldOut:
        if self._details.held is None:
            raise AttributeError(f"{wanted} needs y to be one column of labels, or numbers")
        return self._details.held

    def _numbers(self, wanted: str) -> HeldOut:
        if self._details.classes is not None:
            raise AttributeError(f"{wanted} needs a regressor")
        return self._held(wanted)

    def _summary(self, name: str) -> tuple[float, float, float]:
        """Mean and standard deviation over the folds where it is defined, and the pooled mean."""
        metric, values = self._details.metrics[name], self.fold_scores[name]
        pooled = self.pooled_scores[name][~np.isnan(self.pooled_scores[name])]
        if self._details.folds.tests.single_rows and len(pooled):
            # Only a mean over rows has a meaning on one row. A scorer shows it by agreeing.
            row_mean = metric.row_mean if metric else np.isclose(values.mean(), pooled.mean())
            values = values if row_mean else values[:0]
        values = values[~np.isnan(values)]
        return (
            float(values.mean()) if len(values) else np.nan,
            float(values.std()) if len(values) > 1 else np.nan,
            float(pooled.mean()) if len(pooled) else np.nan,
        )

    def _table(self) -> Table:
        folds = self._details.folds
        count = f"{len(folds):,} fold{'s' * (len(folds) > 1)}"
        count += f" in {len(folds.repeats)} repeats" if len(folds.repeats) > 1 else ""
        count += f" of {len(folds.tests.rows):,} held-out rows" if len(folds) == 1 else ""
        title = f"{count}, {folds.n_rows:,} rows, engine: {self.engine}, {duration(self.seconds)}"
        rows = [[name, *map(number, self._summary(name))] for name in self.fold_scores]
        return Table(title, ["metric", "mean", "std over folds", "pooled"], rows, self._notes())

    def _notes(self) -> list[str]:
        details, notes = self._details, []
        n_folds, held = len(details.folds), details.held
        if held is not None and details.classes is None:
            pooled_r2 = " Pooled r2 is Q²." if "r2" in details.metrics else ""
            notes.append(f"PRESS: {number(self.press)}.{pooled_r2}")
        if self.reason:
            notes.append(f"Refitted: {self.reason}.")
        if self.best_params:
            counts = Counter(_in_words(chosen) for chosen in self.best_params if chosen)
            listed = [f"{words} ({count})" for words, count in counts.most_common(_LISTED_CHOICES)]
            more = "; ..." * (len(counts) > _LISTED_CHOICES)
            notes.append(f"Chosen (in how many folds): {'; '.join(listed)}{more}.")
        if self.n_rescued:
            notes.append(f"{self.n_rescued} of {n_folds} folds were refitted alone.")
        if len(details.kept) < n_folds:
            notes.append(
                f"Left out: {n_folds - len(details.kept)} of {n_folds} folds failed to fit."
            )
        if self.verify_gap is not None:
            notes.append(
                f"Largest gap to {self.n_verified} converged refits: {self.verify_gap:.1e}."
            )
        sided = any(metric and metric.uses_positive for metric in details.metrics.values())
        if sided and held is not None and details.classes is not None:
            notes.append(f"Positive class: {details.classes[held.positive]}.")
        for name, metric in details.metrics.items():
            undefined = np.count_nonzero(np.isnan(self.fold_scores[name][details.kept]))
            if np.isnan(self._summary(name)[0]):
                notes.append(f"{name} is undefined on each fold alone: use the pooled value.")
                if metric and "decision_function" in metric.methods:
                    notes[-1] += (
                        " It is biased low when the signal is weak, as leaving a row out shifts "
                        "the class prior against it."
                    )
            elif undefined:
                notes.append(
                    f"{name} is undefined on {undefined} of {n_folds} folds, which its mean omits."
                )
        return notes
