"""Keeps every candidate's held-out responses, for scores that need all the folds at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcv.arrays import Array
from fastcv.metrics.held_out import Responses
from fastcv.runner.execute.refit import Refitted
from fastcv.runner.execute.solve import Solved
from fastcv.runner.plan.request import Request
from fastcv.runner.score.predictions import aligned


class Gathering:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._tests = request.folds.tests
        self._parts: dict[int, list[tuple[Any, Any]]] = defaultdict(list)

    def take(self, block: Solved | Refitted) -> None:
        tests = self._tests
        target = self._request.target
        if isinstance(block, Solved):
            batch = block.batch
            at = slice(None) if len(batch.folds) == len(tests) else tests.positions(batch.folds)
            for candidate, values in zip(batch.candidates.tolist(), batch.values, strict=True):
                self._parts[candidate].append((at, Responses(values, batch.link)))
        elif target and block.failure is None:
            outputs = {method: aligned(target, method, block) for method in block.outputs}
            at = slice(*tests.starts[block.fold : block.fold + 2])
            self._parts[block.candidate].append((at, outputs))

    def responses(self, candidate: int, methods: Sequence[str]) -> dict[str, Array]:
        """The first of the methods that every fold has, if any. A fold that failed has zeros."""
        parts = self._parts[candidate]
        shared = (m for m in methods if all(m in own for _, own in parts))
        if not parts or (method := next(shared, None)) is None:
            return {}
        with np.errstate(all="ignore"):  # a rescued fold's values may be anything
            pieces = [own[method] for _, own in parts]
        whole = np.zeros((len(self._tests.rows), *pieces[0].shape[1:]), pieces[0].dtype)
        for (at, _), piece in zip(parts, pieces, strict=True):
            whole[at] = piece
        return {method: whole}
