"""Takes X through a pipeline's fitted steps once, for all folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from fastcv.arrays import IntArray, indices
from fastcv.errors import Declined, declining
from fastcv.preprocessing.in_place import safe_for
from fastcv.preprocessing.mappable import BY_COLUMN, branches_of, effect_of
from fastcv.preprocessing.maps.components import project
from fastcv.preprocessing.maps.encoders import apply_rowwise, encode
from fastcv.preprocessing.maps.imputers import impute
from fastcv.preprocessing.maps.scalers import scale
from fastcv.preprocessing.maps.selection import select_by_score, select_by_variance
from fastcv.preprocessing.maps.table import Notes, Table, Varies, joined
from fastcv.preprocessing.pipelines import Step


def read_steps(steps: Sequence[Step], table: Table, notes: Notes) -> Table:
    given = table.data
    for position, step in enumerate(steps):
        with declining(f"{step.title} fails"):
            if effect_of(step.estimator) == BY_COLUMN and table.varies.max() == Varies.THROUGHOUT:
                # Only a fit can tell whether the columns still have the names that it asks for.
                trial = make_pipeline(*(clone(one.estimator) for one in steps[: position + 1]))
                trial.fit(safe_for(trial, given), safe_for(trial, notes.y))
            table = _READERS[effect_of(step.estimator)](step, table, notes)
    return table


def _by_column(step: Step, table: Table, notes: Notes) -> Table:
    """Each branch is read here. scikit-learn checks the whole, and stacks their outputs."""
    table = table.fixed(step, notes, Varies.THROUGHOUT)
    data = np.asarray(table.data, dtype=object) if isinstance(table.data, list) else table.data
    data = data.tocsr() if hasattr(data, "tocsr") else data
    taken = np.zeros(len(table.ids), dtype=np.int64)
    parts = []
    stand_ins = {}
    for name, steps, columns in branches_of(step):
        at = np.flatnonzero(taken == 0) if name == "remainder" else _positions(data, columns)
        np.add.at(taken, at, 1)
        if steps is None or len(at) == 0:
            continue
        if (table.varies[at] * (taken[at] > 1)).any():
            raise Declined(f"{step.title} uses a column twice after it is fitted; put it first")
        own = table.part(_safe_indexing(data, at.tolist(), axis=1), at)
        ids = np.where(own.varies == Varies.NOT, notes.new_ids(len(at)), own.ids)
        parts.append(read_steps(steps, replace(own, ids=ids, outputs=ids), notes))
        notes.branches.append((own.data, at.tolist(), parts[-1].data))
        if steps:
            stand_ins[name] = FunctionTransformer(lambda _, done=parts[-1].data: done)
    if not parts:
        raise Declined(f"{step.title} leaves no column")
    whole = clone(step.estimator).set_params(n_jobs=None, verbose=False, **stand_ins)
    return joined(whole.fit_transform(data), parts)


def _positions(data: Any, columns: Any) -> IntArray:
    columns = columns(data) if callable(columns) else columns
    numbers = indices(data.shape[1])[None]
    named = (
        pd.DataFrame(numbers, columns=list(data.columns)) if hasattr(data, "columns") else numbers
    )
    return np.asarray(_safe_indexing(named, columns, axis=1), dtype=np.int64)[0, :]


_READERS = {
    BY_COLUMN: _by_column,
    "row-wise": apply_rowwise,
    "imputer": impute,
    "encoder": encode,
    "scaler": scale,
    "variance": select_by_variance,
    "score": select_by_score,
    "components": project,
}
