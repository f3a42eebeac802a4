"""What the file of a transformer provides.

A fitted step reaches an engine in one of three ways, to which it is said to be *lowered*:

- a penalty, if it only rescales columns (`stage` returns a `Scaler`);
- an affine map in each fold (`stage` returns `Mapped`, and `lower_to_map` describes the map);
- a fit by scikit-learn in each fold, if `check` or `lower_to_map` raises `Declined`.

Importing a transformer's file must not load Numba, because every pipeline is read, even one that is
then refitted. Import `fold_stats` and `FoldColumns` inside a function, or only for annotations.

X passes through the steps once, as a `TracedTable`. What depends on the fold is recorded in the
`Trace` as an `Operation`, and is fitted later on each batch of folds. A step is *on a path* if a
search's candidates differ in its `k` or `n_components`, its *count*. To *widen* is to convert
float32 or float16, the *narrow* floats, to float64.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from numbers import Integral
from typing import TYPE_CHECKING, Any, ClassVar

from sklearn.base import clone

from fastcv.arrays import FloatArray
from fastcv.errors import Declined, declining
from fastcv.preprocessing.in_place import safe_for
from fastcv.preprocessing.maps.trace import Trace, TracedTable, Variation
from fastcv.preprocessing.parameters import NarrowFloat, check_parameters, has_rounded_number
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.stages import Mapped, Stage

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns


class TransformerSpec:
    """All that fastcv knows of one kind of transformer. An instance speaks for one pipeline step.

    A subclass must give `kinds`, `parameters` and `lower_to_map`. The rest have defaults.
    """

    kinds: ClassVar[Collection[str]] = ()
    """The estimators that it reads, as `kind_of` names them."""
    parameters: ClassVar[Collection[str]] = ()
    """The parameters that it understands. With any other off its default, the step is refitted."""
    path: ClassVar[str | None] = None
    """The parameter that says how many leading columns it keeps. A search shares work along it."""
    compared_parameters: ClassVar[Collection[str]] = ()
    """The parameters whose numbers it looks for in X, or writes among X's values."""
    takes_weights: ClassVar[bool] = False
    """Whether it understands `sample_weight`. Any other fit parameter is always declined."""
    reads_y: ClassVar[bool] = False
    """Whether its fit depends on y."""
    selects_or_projects: ClassVar[bool] = False
    """Whether it picks or mixes columns anew in each fold, so folds' coefficients don't compare."""
    mixes_columns: ClassVar[bool] = False
    """Whether an output column is a fitted combination of several input columns."""
    only_rescales: ClassVar[bool] = False
    """Whether all that it does is to shift and scale each column."""
    treats_new_rows_alike: ClassVar[bool] = False
    """Whether every fold's fit gives any new row the same columns, but for their shifts and scales
    and for columns of zeros. An imputer's does not, even if X has nothing missing."""
    reads_column_names: ClassVar[bool] = False
    """Whether it may pick its input columns by name."""
    is_modelled: ClassVar[bool] = True
    """Whether its mathematics is partly fastcv's own, and so is tried out on an untested version of
    scikit-learn. If not, scikit-learn runs all of it."""

    def __init__(self, step: Step) -> None:
        self.step = step
        self.estimator = step.estimator

    # Reading the step.

    @classmethod
    def recognises(cls, estimator: Any) -> bool:
        """Return whether this class speaks for the estimator, which is of one of its `kinds`."""
        return True

    def check(self) -> None:
        """Raise `Declined`, with a reason for the user, if the step must be fitted in each fold."""
        if self.step.fit_params and not self.takes_weights:
            raise Declined(f"no fast engine handles fit parameters of {self.step.title}")
        self.check_parameters()

    def check_parameters(self) -> None:
        """Raise `Declined` for a parameter that is invalid or not understood.

        A subclass extends this to decline some values of a parameter that it does understand.
        """
        check_parameters(self.estimator, self.parameters)

    def refitted_with(self, setting: str) -> Declined:
        """Return the error which says that the step is refitted because it has this setting."""
        return Declined(f"{self.step.title} is refitted with {setting}")

    def stage(self, n_rows: int, *, has_shared_input: bool) -> Stage:
        """Return the simplest stage that describes the step, which has passed `check`.

        `has_shared_input` is whether the X that reaches the step is the same in every fold. A stage
        that an engine can't take as it is becomes `Mapped` later.
        """
        return Mapped(self.step)

    def converged(self, *, dense: bool) -> dict[str, Any]:
        """Return the parameters that make the step exact in a refit, without a pipeline's prefix.

        If `dense` is set, they also make it give dense columns, where it has that choice.
        """
        return {}

    @property
    def keeps_columns_apart(self) -> bool:
        """Whether each output column depends on its own input column alone.

        One fit of the step on all columns then serves every subset of them.
        """
        return self.only_rescales

    @property
    def count(self) -> int | None:
        """The value of the `path` parameter, if the step has one and it is a whole number."""
        if self.path is None:
            return None
        value: Any = getattr(self.estimator, self.path)
        if isinstance(value, Integral):
            return int(value)
        return None

    # Lowering it.

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Take the table through the step once, for all folds, and return the table after it.

        What is the same in every fold is done to the table's data at once. What depends on the fold
        is appended to `trace.operations`. Raises `Declined` if no map describes the step here.
        """
        raise NotImplementedError

    def path_value(self, columns: FoldColumns) -> Any:
        """Return the value of the `path` parameter for the candidate that is being fitted."""
        assert self.path is not None
        if self.step.counts:
            return columns.count
        return getattr(self.estimator, self.path)

    def sketch_output(self, sketch: Sketch) -> Sketch | None:
        """Return the step's output in outline, without fitting it. None if that can't be told."""
        return None

    def trial_input(self, X: FloatArray) -> FloatArray:
        """Return a small matrix of random numbers, changed so that the step has work to do.

        It is for the trial of the step on a scikit-learn newer than any tested.
        """
        return X

    # Whether X may be widened to float64 before it. These are also asked of unchecked steps.

    @property
    def has_unknown_types(self) -> bool:
        """Whether it may look at its input's types in unknown ways, or may give narrow floats."""
        return False

    @property
    def selects_by_type(self) -> bool:
        """Whether it picks columns by their types."""
        return False

    def needs_own_types(self, X: Any, narrow: NarrowFloat | None) -> bool:
        """Return whether the step could do something else if its input were widened to float64.

        X is that input, or None if earlier steps make it. `narrow` is its narrowest type of float.
        """
        return has_rounded_number(self.estimator, self.compared_parameters, narrow)

    def inner_chains(self) -> Iterator[list[TransformerSpec]]:
        """Yield each chain of transformers that the step runs on some of its input's columns."""
        return iter(())


def lower_chain(specs: Sequence[TransformerSpec], table: TracedTable, trace: Trace) -> TracedTable:
    """Take the table through consecutive steps, and return the table after the last.

    Raises `Declined` if a step can't be a map, or fails.
    """
    first_input = table.data
    for position, spec in enumerate(specs):
        with declining(f"{spec.step.title} fails"):
            if spec.reads_column_names and table.variation.max() == Variation.ALL_VALUES:
                # The table has skipped the steps that it only recorded, so only a real fit can tell
                # whether the columns still have the names that this step asks for.
                _fit_on_all_rows(specs[: position + 1], first_input, trace.y)
            table = spec.lower_to_map(table, trace)
    return table


def _fit_on_all_rows(specs: Sequence[TransformerSpec], X: Any, y: Any) -> None:
    """Fit fresh copies of these steps as a pipeline, only to raise the error that it may raise."""
    from sklearn.pipeline import make_pipeline

    pipeline = make_pipeline(*(clone(spec.estimator) for spec in specs))
    pipeline.fit(safe_for(pipeline, X), safe_for(pipeline, y))


def sketch_chain(specs: Sequence[TransformerSpec], sketch: Sketch) -> Sketch | None:
    """Return the output of consecutive steps in outline, or None if one of them can't tell."""
    for spec in specs:
        output = spec.sketch_output(sketch)
        if output is None:
            return None
        sketch = output
    return sketch
