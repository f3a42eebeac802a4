"""`ColumnTransformer`. Each branch is traced here, and scikit-learn stacks their outputs.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds. A *spec* is what fastcv knows
of one transformer, and a *sketch* is a table's predicted shape. To *widen* is to convert floats to
float64.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from fastcv.arrays import IntArray, indices
from fastcv.errors import Declined
from fastcv.preprocessing.maps.trace import Trace, TracedBranch, TracedTable, Variation
from fastcv.preprocessing.parameters import NarrowFloat, kind_of
from fastcv.preprocessing.pipelines import Step, flatten, steps_of
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base import TransformerSpec, lower_chain, sketch_chain
from fastcv.tables import in_double_precision

_COLUMN_SELECTOR = "sklearn.make_column_selector"
_REMAINDER = "remainder"


class _Branch(NamedTuple):
    """One entry of `transformers`, or the remainder."""

    name: str
    specs: list[TransformerSpec] | None
    """Its steps in order. There are none for "passthrough", and it is None for "drop"."""
    columns: Any
    """In any form that scikit-learn takes. None for the remainder."""


class ColumnTransformerSpec(TransformerSpec):
    """Runs a chain of transformers on each of several sets of columns."""

    kinds = ("sklearn.ColumnTransformer",)
    parameters = (
        "transformers",
        "remainder",
        "sparse_threshold",
        "n_jobs",
        "verbose",
        "verbose_feature_names_out",
        "force_int_remainder_cols",
    )
    reads_column_names = True
    treats_new_rows_alike = True
    is_modelled = False

    def check(self) -> None:
        super().check()
        for branch in self._branches():
            for spec in branch.specs or ():
                spec.check()

    def converged(self, *, dense: bool) -> dict[str, Any]:
        """Return the parameters that make each branch's steps exact in a refit."""
        parameters = {}
        for branch in self._branches():
            for spec in branch.specs or ():
                for name, value in spec.step.prefixed(spec.converged(dense=dense)).items():
                    parameters[name.removeprefix(self.step.prefix)] = value
        return parameters

    def _branches(self) -> Iterator[_Branch]:
        """Yield each branch, and the remainder last. Raises `Declined` for an unreadable one."""
        entries = self.estimator.transformers
        if not all(isinstance(entry, tuple | list) and len(entry) == 3 for entry in entries):
            raise Declined("a ColumnTransformer takes a list of (name, transformer, columns)")
        for name, transformer, columns in [*entries, (_REMAINDER, self.estimator.remainder, None)]:
            if _is_unknown_function(columns):
                raise Declined("a function may pick other columns in each fold; list them instead")
            if transformer == "drop":
                yield _Branch(name, None, columns)
            elif transformer == "passthrough":
                yield _Branch(name, [], columns)
            else:
                steps = flatten(transformer, {}, prefix=f"{self.step.prefix}{name}__")
                yield _Branch(name, _specs_of(steps), columns)

    def _active_branches(self, data: Any) -> Iterator[tuple[_Branch, IntArray, IntArray]]:
        """Yield each branch that gives any output, with the positions of its columns in `data`.

        The third item says how often each of those columns has been picked so far, this included.
        """
        times_picked = np.zeros(np.shape(data)[1], dtype=np.int64)
        for branch in self._branches():
            if branch.name == _REMAINDER:
                positions = np.flatnonzero(times_picked == 0)
            else:
                positions = _positions_of(branch.columns, data)
            np.add.at(times_picked, positions, 1)
            if branch.specs is not None and len(positions):
                yield branch, positions, times_picked[positions]

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Take each branch's columns through its steps, and return their outputs side by side.

        Raises `Declined` if no column is left, or if a column that differs between folds is picked
        twice, as the operations so far know it by one id.
        """
        table = trace.require_same_columns(self.step, table, Variation.ALL_VALUES)
        data = _indexable_by_column(table.data)
        outputs = []
        stand_ins = {}
        for branch, positions, times_picked in self._active_branches(data):
            depends_on_fold = table.variation[positions] != Variation.NONE
            if (depends_on_fold & (times_picked > 1)).any():
                raise Declined(
                    f"{self.step.title} uses a column twice after it is fitted; put it first"
                )
            inputs = table.subset(positions, _safe_indexing(data, positions.tolist(), axis=1))
            # A column that several branches pick needs an id in each. One that depends on the fold
            # keeps its id, under which the earlier operations know it.
            ids = np.where(depends_on_fold, inputs.ids, trace.new_ids(len(positions)))
            inputs = replace(inputs, ids=ids, output_ids=ids)
            output = lower_chain(branch.specs or [], inputs, trace)
            outputs.append(output)
            trace.branches.append(TracedBranch(inputs.data, positions.tolist(), output.data))
            if branch.specs:
                stand_ins[branch.name] = _always_giving(output.data)
        if not outputs:
            raise Declined(f"{self.step.title} leaves no column")
        # With stand-ins for its branches, scikit-learn only checks the whole and stacks the parts.
        stacker = clone(self.estimator).set_params(n_jobs=None, verbose=False, **stand_ins)
        return TracedTable.side_by_side(stacker.fit_transform(data), outputs)

    def sketch_output(self, sketch: Sketch) -> Sketch | None:
        """Add up the branches. As in scikit-learn, their density decides if the whole is sparse."""
        outputs = []
        for branch, positions, _ in self._active_branches(sketch.head(1)):
            output = sketch_chain(branch.specs or [], sketch.subset(positions))
            if output is None:
                return None
            outputs.append(output)
        n_columns = sum(output.n_columns for output in outputs)
        n_stored = sum(output.n_columns * output.density for output in outputs)
        density = n_stored / max(1, n_columns)
        has_sparse_part = any(output.is_sparse for output in outputs)
        if has_sparse_part and density < self.estimator.sparse_threshold:
            return Sketch(sketch.n_rows, n_columns, is_sparse=True, density=density)
        return Sketch(sketch.n_rows, n_columns)

    @property
    def has_unknown_types(self) -> bool:
        return any(_is_unknown_function(entry[2]) for entry in self.estimator.transformers)

    @property
    def selects_by_type(self) -> bool:
        return bool(self._selectors_by_type())

    def needs_own_types(self, X: Any, narrow: NarrowFloat | None) -> bool:
        """Return whether a selector by type may pick other columns once X is widened."""
        selectors = self._selectors_by_type()
        if not selectors:
            return False
        if not hasattr(X, "iloc"):
            return True
        first_row = X.iloc[:1]
        widened = in_double_precision(first_row)
        return any(select(first_row) != select(widened) for select in selectors)

    def _selectors_by_type(self) -> list[Any]:
        """Return each `make_column_selector` of the branches that looks at the columns' types."""
        return [
            columns
            for _, _, columns in self.estimator.transformers
            if kind_of(columns) == _COLUMN_SELECTOR
            and (columns.dtype_include is not None or columns.dtype_exclude is not None)
        ]

    def inner_chains(self) -> Iterator[list[TransformerSpec]]:
        transformers = [entry[1] for entry in self.estimator.transformers]
        for transformer in [*transformers, self.estimator.remainder]:
            if not isinstance(transformer, str):
                yield _specs_of([Step(estimator) for estimator in steps_of(transformer)])


def _specs_of(steps: list[Step]) -> list[TransformerSpec]:
    """Return the spec of each step in a branch."""
    from fastcv.preprocessing.transformers.registry import spec_of  # it imports this module

    return [spec_of(step) for step in steps]


def _is_unknown_function(columns: Any) -> bool:
    """Return whether a branch's columns are picked by a function that might look at the rows."""
    return callable(columns) and kind_of(columns) != _COLUMN_SELECTOR


def _indexable_by_column(data: Any) -> Any:
    """Return a list of rows as an array, a sparse matrix as CSR, and any other table as it is."""
    if isinstance(data, list):
        return np.asarray(data, dtype=object)
    if hasattr(data, "tocsr"):
        return data.tocsr()
    return data


def _positions_of(columns: Any, data: Any) -> IntArray:
    """Return the positions in `data` of the columns that a branch names, masks or selects."""
    import pandas as pd

    if callable(columns):
        columns = columns(data)
    # scikit-learn picks from a table of one row, in which each column holds its own position.
    numbered: Any = indices(data.shape[1])[None]
    if hasattr(data, "columns"):
        numbered = pd.DataFrame(numbered, columns=list(data.columns))
    return np.asarray(_safe_indexing(numbered, columns, axis=1), dtype=np.int64)[0, :]


def _always_giving(output: Any) -> FunctionTransformer:
    """Return a transformer that ignores its input, and gives this output."""
    return FunctionTransformer(lambda _: output)
