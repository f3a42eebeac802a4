"""Checks that a call leaves its arguments and the process as they were."""

import pickle
import warnings
from contextlib import contextmanager

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse


@contextmanager
def watching(**arguments):
    """A list that gains a sentence for each thing that the block changes.

    Enter it inside any `catch_warnings`, which would put the filters back.
    """
    changes = []
    before = _state(arguments)
    yield changes
    after = _state(arguments)
    changes.extend(f"the call changed {name}" for name in before if before[name] != after[name])


def _state(arguments):
    return {
        **{name: _contents(value) for name, value in arguments.items()},
        "the warning filters": list(warnings.filters),
        "NumPy's handling of errors": np.geterr(),
        "scikit-learn's configuration": sklearn.get_config(),
    }


def _contents(value):
    """Of an estimator, a pickle: that has every parameter and fitted attribute, however deep."""
    if isinstance(value, dict):
        return [(name, _contents(part)) for name, part in value.items()]
    if isinstance(value, pd.DataFrame):
        return _contents(dict(value.items()))
    if isinstance(value, pd.Series):
        return value.index.tolist(), value.dtype, pickle.dumps(value.tolist())
    if sparse.issparse(value):
        return value.format, value.nnz, _contents(value.toarray())
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.flags.writeable, value.tobytes()
    return pickle.dumps(value)
