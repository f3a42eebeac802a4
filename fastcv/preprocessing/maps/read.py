"""An earlier entry point, which remains only until the runner uses `lowering.py`."""

from __future__ import annotations

from collections.abc import Sequence

from fastcv.preprocessing.maps.trace import Trace, TracedTable
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.transformers.base import lower_chain
from fastcv.preprocessing.transformers.registry import spec_of


def read_steps(steps: Sequence[Step], table: TracedTable, notes: Trace) -> TracedTable:
    return lower_chain([spec_of(step) for step in steps], table, notes)
