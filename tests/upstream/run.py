"""Runs scikit-learn's own tests of the drop-ins' originals, from its wheel, against fastcv."""

import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import pytest
from sklearn import feature_selection, model_selection
from sklearn.feature_selection import _rfe

import fastcv

PACKAGE = Path(model_selection.__file__).parent.parent
FILES = [
    PACKAGE / "model_selection/tests/test_validation.py",
    PACKAGE / "model_selection/tests/test_search.py",
    PACKAGE / "feature_selection/tests/test_sequential.py",
    PACKAGE / "feature_selection/tests/test_rfe.py",
]
# The modules from which those tests import the names that fastcv has too.
MODULES = [model_selection, feature_selection, _rfe]
DROP_INS = {
    module: {name: getattr(fastcv, name) for name in fastcv.__all__ if hasattr(module, name)}
    for module in MODULES
}
NAMES = sorted({name for names in DROP_INS.values() for name in names})

# These and the next are the only tests that may fail, and they must.
UNCONVERGED = {
    "test_cross_val_predict_class_subset",
    "test_cross_val_predict_with_method",
    "test_cross_val_predict_with_method_rare_class",
    "test_gridsearchcv_cross_val_predict_with_method",
    "test_cross_validate[csr_array-False]",
    "test_cross_validate[csr_matrix-False]",
    "test_cross_validate[csr_array-True]",
    "test_cross_validate[csr_matrix-True]",
}
_REASON = "it compares with logistic, SVM or sparse ridge fits that stop short of their optimum"
# From 1.10. It expects a p-value of 1 where no label can move, and fastcv gives NaN.
NO_P_VALUE = "test_permutation_test_score_warns_when_y_constant_within_groups"


class DropIns:
    """A pytest plugin, under which the test files import fastcv's names for scikit-learn's."""

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self):
        # Only while the files are imported, since fastcv itself needs the originals.
        with ExitStack() as patches:
            for module, drop_ins in DROP_INS.items():
                patches.enter_context(mock.patch.multiple(module, **drop_ins))
            return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items):
        imported = [vars(module) for module in {item.module for item in items}]
        for name in NAMES:
            if {names[name] for names in imported if name in names} != {getattr(fastcv, name)}:
                raise pytest.UsageError(f"scikit-learn's tests did not import fastcv's {name}")
        if missing := UNCONVERGED - {item.name for item in items}:
            raise pytest.UsageError(f"scikit-learn no longer has the tests {sorted(missing)}")
        for item in items:
            if item.name in {*UNCONVERGED, NO_P_VALUE}:
                reason = "it expects p = 1" if item.name == NO_P_VALUE else _REASON
                item.add_marker(
                    pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
                )


if __name__ == "__main__":
    # Our own pytest settings don't apply to these tests.
    options = ["--config-file=/dev/null", f"--rootdir={PACKAGE}", f"--confcutdir={PACKAGE}"]
    options += ["-p", "no:cacheprovider", "--disable-warnings"]
    sys.exit(pytest.main([*options, *map(str, FILES), *sys.argv[1:]], [DropIns()]))
