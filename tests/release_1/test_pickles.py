"""What the first release pickled must keep working. Never rewrite pickles/ to make this pass."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn

from tests.release_1.uses import use

STORED = Path(__file__).parent / "pickles"
NAMES = sorted(f"{path.parent.name}/{path.stem}" for path in STORED.glob("*/*.json"))
WRITTEN_WITH = "1.6.0"
# scikit-learn makes no promise about its own pickles, and these hold an estimator of its own whose
# parameters have changed since.
SAME_SCIKIT_LEARN_ONLY = {"searches/logistic"}
# These must still be drawn, but not as they were. tests/results checks what they show.
REDRAWN = {"plot", "plot.folds", "plot.roc"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_stored_object_gives_the_values_that_it_gave_at_the_release(name):
    if name in SAME_SCIKIT_LEARN_ONLY and sklearn.__version__ != WRITTEN_WITH:
        pytest.skip(f"scikit-learn {sklearn.__version__} can't use its own part of this pickle")
    values = use(pickle.loads((STORED / f"{name}.pickle").read_bytes()))
    for key, recorded in json.loads((STORED / f"{name}.json").read_text()).items():
        if (
            name == "searches/refitted"
            and key.startswith(("clone.", "fit again."))
            and "score" in key
        ):
            continue  # a new search of the lasso gives converged scores, as tests/models checks
        if key in REDRAWN and not name.startswith("comparisons") and recorded != "ValueError":
            assert values[key].size, key
        elif values[key].dtype.kind == "f":
            expected = np.array(recorded)
            np.testing.assert_allclose(values[key], expected, 1e-9, 1e-12, err_msg=key, strict=True)
        else:
            assert values[key].tolist() == recorded, key


def test_every_kind_of_object_is_stored():
    kinds = "comparisons estimators exceptions results searches selections splitters"
    assert {name.partition("/")[0] for name in NAMES} == set(kinds.split())
