"""`ComponentSelection`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.pickles.format import Picklable, State
from fastcv.results.plots import GUIDE_STYLE, MAX_COLOURS, add_legend, axes_or_new, short_label
from fastcv.results.table import PrintsAsTable, TextTable, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from sklearn.base import BaseEstimator

# The axis is logarithmic where the largest RMSEP is over this many times the smallest.
_LOG_SCALE_RATIO = 5
# Under this ratio, the powers of ten alone would give that axis too few ticks.
_FEW_DECADES_RATIO = 1e3


class RmsepCurve(NamedTuple):
    """One response's root mean squared error of prediction, for 0, 1, 2... components."""

    name: str
    rmsep: FloatArray
    error: FloatArray
    """The standard error of each RMSEP over the folds. NaN where it is not known."""


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ComponentSelection(Picklable, PrintsAsTable):
    """What `select_components` returns. Print it for PRESS, and each response's RMSEP.

    Attributes
    ----------
    press : ndarray
        For 0, 1, 2... components: squared held-out residuals, summed over rows and targets and
        averaged over repeats. With 0 components the training mean is the prediction.
    rmsep : ndarray
        The root of the mean of the same squares.
    n_components : int
        The count that the rule chose.
    model : estimator
        The model with that count, fitted on all rows. For 0 it is a `DummyRegressor`.
    rule : str
        The rule that chose the count.
    engine : str
        "refit", or the name of the fast engine. The names are for information only.
    reason : str or None
        Why the model was refitted.
    n_rescued : int
        Folds that the fast engine could not vouch for at some count, and that were refitted.

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.cross_decomposition import PLSRegression
    >>> from sklearn.datasets import load_diabetes
    >>> selection = fastcv.select_components(PLSRegression(), *load_diabetes(return_X_y=True), 3)
    >>> selection.rmsep.round().tolist()
    [77.0, 60.0, 55.0, 55.0]
    >>> selection.model.n_components == selection.n_components
    True
    """

    press: FloatArray
    rmsep: FloatArray
    n_components: int
    model: BaseEstimator
    rule: str
    engine: str
    reason: str | None
    n_rescued: int
    _curves: Sequence[RmsepCurve]

    _pickle_kind = "ComponentSelection"

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each response's RMSEP, with its standard error, against the number of components.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Raises
        ------
        ImportError
            If matplotlib is not installed.

        Examples
        --------
        >>> import fastcv
        >>> from matplotlib.figure import Figure
        >>> from sklearn.cross_decomposition import PLSRegression
        >>> from sklearn.datasets import load_diabetes
        >>> selection = fastcv.select_components(PLSRegression(), *load_diabetes(return_X_y=True))
        >>> selection.plot(Figure().subplots()).get_ylabel()
        'RMSEP'
        """
        ax = axes_or_new(ax)
        curves = self._curves_to_show()
        counts = np.arange(len(self.press))
        lines: list[object] = []
        for curve in curves:
            bars = np.nan_to_num(curve.error)
            lines.append(
                ax.errorbar(
                    counts, curve.rmsep, bars, marker="o", markersize=4, capsize=2, elinewidth=1
                )
            )
        if len(curves) > 1:
            labels = [short_label(curve.name) for curve in curves]
            ax.set_ylabel("RMSEP ± 1 standard error")
        else:
            labels = ["± 1 standard error"]
            ax.set_ylabel("RMSEP")
        lines.append(ax.axvline(self.n_components, **GUIDE_STYLE))
        labels.append(f"chosen: {self.n_components} ({self.rule})")
        add_legend(ax, lines, labels, loc="best")
        _use_log_scale_if_spread(ax, np.concatenate([curve.rmsep for curve in curves]))
        ax.set_xlabel("components")
        ax.locator_params(axis="x", integer=True)
        ax.grid(axis="y", alpha=0.3)
        return ax

    def _curves_to_show(self) -> Sequence[RmsepCurve]:
        """Return each response's curve or, if they are too many to tell apart, one for them all."""
        if len(self._curves) <= MAX_COLOURS:
            return self._curves
        return [RmsepCurve(name="", rmsep=self.rmsep, error=np.full(len(self.rmsep), np.nan))]

    def _table(self) -> TextTable:
        """Return a line for each number of components, with the chosen one marked."""
        curves = self._curves_to_show()
        rmsep_header = ["RMSEP"]
        if len(curves) > 1:
            rmsep_header = [f"RMSEP {curve.name}" for curve in curves]
        rows = []
        for count, press in enumerate(self.press):
            rmsep_cells = [_rmsep_text(curve, count) for curve in curves]
            mark = "<- chosen" if count == self.n_components else ""
            rows.append([str(count), number(press), *rmsep_cells, mark])
        notes = []
        if self.reason:
            notes.append(f"Refitted: {self.reason}.")
        if self.n_rescued:
            notes.append(f"Folds that were refitted alone, at one count or more: {self.n_rescued}.")
        if self.n_components == len(self.press) - 1:
            notes.append("PRESS is still falling at the last count that was tried.")
        if np.isfinite(curves[0].error[0]):
            notes.append("± is one standard error over the folds of a repeat.")
        title = f"Components chosen: {self.n_components} (rule: {self.rule}, engine: {self.engine})"
        return TextTable(title, ["components", "PRESS", *rmsep_header, ""], rows, notes)

    def _to_plain(self, attributes: State) -> State:
        attributes["curves"] = [
            {"name": curve.name, "rmsep": curve.rmsep, "error": curve.error}
            for curve in attributes.pop("_curves")
        ]
        return attributes

    def _from_plain(self, state: State) -> State:
        state["_curves"] = [
            RmsepCurve(name=curve["name"], rmsep=curve["rmsep"], error=curve["error"])
            for curve in state.pop("curves")
        ]
        return state


def _use_log_scale_if_spread(ax: Axes, values: FloatArray) -> None:
    """Make the y axis logarithmic if the values are positive and lie far apart."""
    smallest = np.nanmin(values)
    largest = np.nanmax(values)
    if not 0 < _LOG_SCALE_RATIO * smallest < largest:
        return
    ax.set_yscale("log")
    if largest < _FEW_DECADES_RATIO * smallest:
        ax.locator_params(axis="y", subs=(1, 2, 5))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="y", which="minor", labelleft=False)


def _rmsep_text(curve: RmsepCurve, count: int) -> str:
    """Return the RMSEP at this number of components, with its standard error if that is known."""
    text = number(curve.rmsep[count])
    if np.isfinite(curve.error[count]):
        text += f" ± {number(curve.error[count])}"
    return text
