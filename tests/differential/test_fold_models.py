"""On random cases, `result.models` gives the held-out responses that the result has.

`test_differential.py` checks those responses against refits.
"""

import warnings

import numpy as np
import pytest

import fastcv
from tests import naive
from tests.differential import internals
from tests.differential.case import make_case

_CHECKED_FOLDS = 3


def largest_gap(seed):
    """The largest gap between an engine's responses and its models', in tolerances."""
    case = make_case(seed)
    weight = next(iter(case.params.values()), None)
    options = {"cv": case.splits, "sample_weight": weight, "progress": False, "models": True}
    with internals.coverages() as seen, warnings.catch_warnings(action="ignore"):
        try:
            result = fastcv.evaluate(case.estimator, case.X, case.data.y, **options)
        except ValueError:  # every fit fails
            return 0.0
        solutions = seen[0].solutions
        built = np.flatnonzero((solutions.batch_of[0] >= 0) & (seen[0].status[0] == 0))
        responses = internals.responses_by_fold(result)
        gaps = [0.0]
        for fold in built[:_CHECKED_FOLDS]:
            method = "predict" if case.classes is None else "decision_function"
            X_test = naive.take(case.X, case.splits[fold][1])
            expected = responses[fold][method]
            ours = getattr(result.models[fold], method)(X_test).reshape(expected.shape)
            unit = 1.0 if case.classes is not None else np.std(case.data.y, axis=0)
            gaps.append(np.max(np.abs(ours - expected) / np.maximum(unit, np.abs(expected))))
    is_narrow = "float32" in str(case) or "float16" in str(case)
    return max(gaps) / (1e-3 if is_narrow else 1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_built_models_give_the_engines_responses(seed):
    assert largest_gap(seed) <= 1
