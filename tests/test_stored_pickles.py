"""What a release pickled must keep working. Never rewrite pickles/ to make this pass."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import sklearn

from tests.release_1.uses import use

HERE = Path(__file__).parent
RELEASES = ("release_1", "release_2", "release_3", "pickle_format_1")
STORED = sorted(
    (release, f"{path.parent.name}/{path.stem}")
    for release in RELEASES
    for path in HERE.glob(f"{release}/pickles/*/*.pickle")
)
# These hold the same objects as a release, in a later format.
VALUES_OF = {"pickle_format_1": "release_3"}
WRITTEN_WITH = "1.6.0"
# scikit-learn makes no promise about its own pickles, and these hold an estimator of its own whose
# parameters have changed since.
SAME_SCIKIT_LEARN_ONLY = {"searches/logistic"}
# These must still be drawn, but not as they were. tests/results checks what they show.
REDRAWN = {"plot", "plot.folds", "plot.roc", "plot.coefficients"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(("release", "name"), STORED)
def test_a_stored_object_gives_the_values_that_it_gave_at_the_release(release, name):
    if name in SAME_SCIKIT_LEARN_ONLY and sklearn.__version__ != WRITTEN_WITH:
        pytest.skip(f"scikit-learn {sklearn.__version__} can't use its own part of this pickle")
    values = use(pickle.loads((HERE / release / "pickles" / f"{name}.pickle").read_bytes()))
    folder = HERE / VALUES_OF.get(release, release) / "pickles"
    for key, recorded in json.loads((folder / f"{name}.json").read_text()).items():
        if (
            name == "searches/refitted"
            and key.startswith(("clone.", "fit again."))
            and "score" in key
        ):
            continue  # a new search of the lasso gives converged scores, as tests/models checks
        if key in ("clone.engine_", "fit again.engine_"):
            continue  # a new fit takes whichever route is the quickest now
        if key == "print" and name.startswith("comparisons"):
            # Each model's own score now comes first.
            assert len(values[key]) > len(recorded)
            assert values[key][-len(recorded) :].tolist() == recorded
        elif key == "print" and name == "results/two_targets":
            # The scores of each target now follow.
            assert len(set(values[key]) & set(recorded)) >= 3
        elif key == "plot.predicted" and name == "results/two_targets":
            # The second target has moved to a panel of its own.
            np.testing.assert_allclose(values[key][0], recorded[0], rtol=1e-9)
        elif key.startswith("interval.") and name == "results/time_order":
            # The blocks are now longer, as the short ones covered too seldom.
            assert values[key][0] < recorded[0] < recorded[1] < values[key][1]
        elif key == "print" and name.startswith("results"):
            # The table has another order, and leaves out the means that mislead.
            assert set() < set(values[key]) <= set(recorded)
        elif key in REDRAWN and not name.startswith("comparisons") and recorded != "ValueError":
            assert values[key].size, key
        elif values[key].dtype.kind == "f":
            expected = np.array(recorded)
            np.testing.assert_allclose(values[key], expected, 1e-9, 1e-12, err_msg=key, strict=True)
        else:
            assert values[key].tolist() == recorded, key


@pytest.mark.parametrize("release", RELEASES)
def test_every_kind_of_object_is_stored(release):
    kinds = "comparisons estimators exceptions results searches selections splitters"
    assert {name.partition("/")[0] for own, name in STORED if own == release} == set(kinds.split())
