"""The columns of `CVResult.predictions`."""

from __future__ import annotations

from fastcv.arrays import Array, FloatArray
from fastcv.metrics.held_out import HeldOut
from fastcv.results.details import ResultDetails


def prediction_columns(details: ResultDetails, influence: FloatArray | None) -> dict[str, Array]:
    """Return the columns by name, with an entry for each held-out row, in the order of the folds.

    `influence` has a value for each fold, or is None to leave that column out.
    """
    held = details.held
    assert held is not None
    fold_of_row = held.folds.spread(details.kept)
    columns: dict[str, Array] = {
        "row": held.folds.rows,
        "repeat": details.folds.repeat_of(fold_of_row),
        "fold": fold_of_row,
    }
    if details.origins is not None:
        columns["horizon"] = held.folds.rows - details.origins[fold_of_row]
    if details.classes is None:
        columns |= _regressor_columns(held)
    else:
        columns |= _classifier_columns(held, details.classes)
    if details.leverage is not None:
        columns["leverage"] = details.leverage[held.folds.rows]
    if influence is not None:
        columns["influence"] = influence[fold_of_row]
    return columns


def _regressor_columns(held: HeldOut) -> dict[str, Array]:
    """Return the truth, the prediction and the residual. Several targets get numbered columns."""
    predicted = held.responses["predict"]
    tables = {"truth": held.truth, "prediction": predicted, "residual": held.truth - predicted}
    if held.truth.shape[1] == 1:
        return {name: table[:, 0] for name, table in tables.items()}
    columns = {}
    for name, table in tables.items():
        for target, column in enumerate(table.T):
            columns[f"{name}_{target}"] = column
    return columns


def _classifier_columns(held: HeldOut, classes: Array) -> dict[str, Array]:
    """Return the true and the predicted label, and each class's probability if there is one."""
    columns = {"truth": classes[held.truth], "prediction": classes[held.responses["predict"]]}
    if "predict_proba" in held.responses:
        for label, column in zip(classes, held.responses["predict_proba"].T, strict=True):
            columns[f"probability_{label}"] = column
    return columns
