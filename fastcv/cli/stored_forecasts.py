"""Reads a backtest's predictions back from a result folder, so that a reused run can be tested."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fastcv.arrays import Array, IntArray
from fastcv.cli.inputs import Inputs
from fastcv.cli.result_folder import ResultFolder
from fastcv.folds.folds import Folds
from fastcv.metrics.held_out import HeldOut


def stored_forecasts(
    folder: ResultFolder, inputs: Inputs, folds: Folds
) -> tuple[HeldOut, IntArray]:
    """Return the held-out rows of folds in time order, and the numbers of the folds that have any.

    The predicted classes tell only whether each is right, which is all that a row's loss needs.
    """
    with folder._explaining_damage():
        paths = sorted(folder.path.rglob("predictions.csv"))
        table = pd.concat(pd.read_csv(path, dtype=str, keep_default_na=False) for path in paths)
        fold_of_line = table["fold"].to_numpy(int) - 1
        fitted = np.unique(fold_of_line)
        test_sets = folds.test_sets.select(fitted)
        # Put the lines in the order of the folds' own rows.
        table.index = pd.MultiIndex.from_arrays([fold_of_line, table["row"].to_numpy(int)])
        wanted = [test_sets.spread(fitted), inputs.data.rows[test_sets.rows]]
        table = table[~table.index.duplicated()].loc[pd.MultiIndex.from_arrays(wanted)]
        if inputs.is_regression:
            truth = np.reshape(inputs.y, (folds.n_rows, -1))[test_sets.rows].astype(float)
            predicted = table.filter(regex=r"^prediction(_\d+)?$").to_numpy(float)
            return HeldOut(test_sets, truth, {"predict": predicted}), fitted
        classes, codes = np.unique(inputs.y, return_inverse=True)
        truth = codes[test_sets.rows]
        responses = _class_responses(table, truth, len(classes))
        return HeldOut(test_sets, truth, responses, n_classes=len(classes)), fitted


def _class_responses(table: pd.DataFrame, truth: IntArray, n_classes: int) -> dict[str, Array]:
    """Return any probabilities, and predictions that are right where the stored ones are."""
    is_right = (table["truth"] == table["prediction"]).to_numpy()
    responses = {"predict": np.where(is_right, truth, (truth + 1) % n_classes)}
    # The data file's own columns come earlier, and may have any name.
    after_prediction = table.loc[:, "prediction":]
    probabilities = after_prediction.filter(regex="^probability_")
    if probabilities.shape[1] == n_classes:
        responses["predict_proba"] = probabilities.to_numpy(float)
    return responses
