"""`ComponentSelection`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.results.plots import axes_or_new
from fastcv.results.table import Shown, Table, number


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ComponentSelection(Shown):
    """What `select_components` returns. Print it for the PRESS table.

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
    rule, engine, reason : str
        The last two are as in `CVResult`.
    n_rescued : int
        Folds that the fast engine could not vouch for at some count, and that were refitted.
    """

    press: FloatArray
    rmsep: FloatArray
    n_components: int
    model: Any
    rule: str
    engine: str
    reason: str | None
    n_rescued: int = 0

    def plot(self, ax: Any = None) -> Any:
        """Draw PRESS against the number of components, and return the matplotlib axes."""
        ax = axes_or_new(ax)
        ax.plot(np.arange(len(self.press)), self.press, marker="o", markersize=4)
        label = f"chosen: {self.n_components} ({self.rule})"
        ax.axvline(self.n_components, color="tab:red", linestyle="--", linewidth=1, label=label)
        wide = np.nanmin(self.press) > 0 and np.nanmax(self.press) > 10 * np.nanmin(self.press)
        ax.set(xlabel="components", ylabel="PRESS", yscale="log" if wide else "linear")
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.legend()
        return ax

    def _table(self) -> Table:
        rows = [
            [str(count), number(press), number(rmsep), "<- chosen" * (count == self.n_components)]
            for count, (press, rmsep) in enumerate(zip(self.press, self.rmsep, strict=True))
        ]
        title = f"Components chosen: {self.n_components} (rule: {self.rule}, engine: {self.engine})"
        notes = [f"Refitted: {self.reason}."] if self.reason else []
        if self.n_rescued:
            notes.append(f"Folds that were refitted alone, at one count or more: {self.n_rescued}.")
        if self.n_components == len(self.press) - 1:
            notes.append("PRESS is still falling at the last count that was tried.")
        return Table(title, ["components", "PRESS", "RMSEP", ""], rows, notes)
