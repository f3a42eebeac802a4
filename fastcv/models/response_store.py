"""Keeps held-out responses as they arrive, from engines and from refits, and puts them together.

A response is the output of an estimator's method, such as `predict` or `predict_proba`. An engine
gives raw values, such as logits, with a link: the functions that turn those into responses.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fastcv.arrays import Array, FloatArray, Segments
from fastcv.metrics.held_out import Link, Responses
from fastcv.models.contract import Batch


@dataclass(frozen=True)
class EngineOutput:
    """What engines gave for one candidate on all folds."""

    values: FloatArray
    """(held-out rows, ...), with zeros for a fold that no batch had."""
    link: Link


@dataclass
class _StoredCandidate:
    """All that has arrived for one candidate."""

    engine: EngineOutput | None = None
    borrows_values: bool = False
    """Whether the engine's values are a batch's own array, which must not be written to."""
    refits: dict[int, Mapping[str, Array]] = field(default_factory=dict)
    """For each refitted fold, its responses by method."""


class ResponseStore:
    """The held-out responses of any number of candidates, on the folds that hold out `test_sets`.

    Arrays have an entry for each entry of `test_sets.rows`. Whatever arrives for a candidate and
    fold replaces what came before it: a refit replaces a fold that the engine could not solve
    accurately, and a second solver the first's. A candidate's batches must have values of one kind,
    as the latest link reads them all.
    """

    def __init__(self, test_sets: Segments) -> None:
        self._test_sets = test_sets
        self._candidates: dict[int, _StoredCandidate] = defaultdict(_StoredCandidate)

    def add_batch(self, batch: Batch) -> None:
        """Keep an engine's values. They are not copied if the batch has every fold."""
        has_every_fold = len(batch.folds) == len(self._test_sets)
        positions = None if has_every_fold else self._test_sets.positions(batch.folds)
        for candidate, batch_values in zip(batch.candidates.tolist(), batch.values, strict=True):
            stored = self._candidates[candidate]
            if has_every_fold:
                values = batch_values
            else:
                values = self._writable_values(stored, row_shape=batch_values.shape[1:])
                values[positions] = batch_values
            stored.engine = EngineOutput(values, batch.link)
            stored.borrows_values = has_every_fold
            if stored.refits:
                for fold in batch.folds.tolist():
                    stored.refits.pop(fold, None)

    def _writable_values(self, stored: _StoredCandidate, row_shape: tuple[int, ...]) -> FloatArray:
        """Return the candidate's engine values so far, in an array that belongs to the store."""
        if stored.engine is None:
            return np.zeros((len(self._test_sets.rows), *row_shape))
        if stored.borrows_values:
            return stored.engine.values.copy()
        return stored.engine.values

    def add_refit(self, candidate: int, fold: int, responses: Mapping[str, Array]) -> None:
        """Keep the responses, by method, that a fold's own fit gave for its held-out rows."""
        self._candidates[candidate].refits[fold] = responses

    def drop_engine_output(self, candidate: int) -> None:
        """Forget what engines gave for the candidate, so that only its refits count."""
        self._candidates[candidate].engine = None

    def engine_output(self, candidate: int) -> EngineOutput | None:
        """Return the candidate's raw values and their link, or None if no engine gave any."""
        return self._candidates[candidate].engine

    def first_method(self, candidate: int, methods: Iterable[str]) -> str | None:
        """Return the first of the methods that the engine and every refit of a candidate have."""
        stored = self._candidates[candidate]
        sources: list[Mapping[str, object]] = list(stored.refits.values())
        if stored.engine is not None:
            sources.append(stored.engine.link)
        for method in methods:
            if sources and all(method in source for source in sources):
                return method
        return None

    def response(self, candidate: int, method: str) -> Array:
        """Return a method's output for all held-out rows, (held-out rows, ...).

        The entries of a fold that was neither solved nor refitted have no meaning.
        """
        stored = self._candidates[candidate]
        output = self._before_refits(stored, method)
        for fold, responses in stored.refits.items():
            refitted = responses[method]
            first = self._test_sets.starts[fold]
            if refitted.shape[1:] == output.shape[1:]:
                output[first : first + len(refitted)] = refitted
            else:  # an SVM that saw fewer classes has fewer pairs of them to score
                output[first : first + len(refitted)] = np.nan
        return output

    def _before_refits(self, stored: _StoredCandidate, method: str) -> Array:
        """Return the engine's response or else zeros, as an array that refits may be written to."""
        engine = stored.engine
        if engine is None or method not in engine.link:
            refitted = (responses[method] for responses in stored.refits.values())
            widest = max(refitted, key=lambda output: math.prod(output.shape[1:]))
            return np.zeros((len(self._test_sets.rows), *widest.shape[1:]), dtype=widest.dtype)
        with np.errstate(all="ignore"):  # a refitted fold's values may be anything
            output = engine.link[method](engine.values)
        if stored.refits and np.may_share_memory(output, engine.values):
            return output.copy()
        return output

    def lazy_responses(self, candidate: int, methods: Iterable[str]) -> Responses:
        """Return the `response` of each method, as a mapping that works it out on first use."""

        def respond(method: str, _values: Array) -> Array:
            return self.response(candidate, method)

        return Responses(np.empty(0), {method: partial(respond, method) for method in methods})
