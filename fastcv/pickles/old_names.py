"""Lets `pickle.load` find the private names that the pickles of fastcv 0.1 and 0.2 hold.

Pickle imports a module and takes a name from it, and offers no hook in between. So `import fastcv`
installs an import finder. For the modules in `OLD_NAMES` alone, it supplies an empty module where
the real one is gone, and a stand-in from `migration.py` for each listed name that is gone. Private
code can therefore be moved or renamed with no change here.

`import fastcv` runs this file, so it imports nothing heavy.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# These are the names in stored files. They never follow a renaming of the code.
OLD_NAMES = {
    "fastcv.api.search": "GridSearchCV RandomizedSearchCV one_standard_error",
    "fastcv.arrays": "Segments",
    "fastcv.errors": "NoFastPathError SlowPathWarning",
    "fastcv.estimators.gradient_descent": "GradientDescentLogistic",
    "fastcv.estimators.kernel_regression": "KernelRegression",
    "fastcv.estimators.pls_classifier": "PLSClassifier",
    "fastcv.estimators.rowwise": "Rowwise",
    "fastcv.folds.comparable": "Pairing",
    "fastcv.folds.folds": "Folds",
    "fastcv.folds.undersampled": "Undersampled",
    "fastcv.metrics.averages": "f1 macro precision recall specificity weighted",
    "fastcv.metrics.calibration": "intercept slope",
    "fastcv.metrics.catalogue": "Metric",
    "fastcv.metrics.classification": (
        "accuracy balanced_accuracy brier_score error_rate f1 log_loss matthews_corrcoef "
        "precision recall specificity"
    ),
    "fastcv.metrics.held_out": "HeldOut",
    "fastcv.metrics.ranked": "Ranked",
    "fastcv.metrics.ranking": "average_precision roc_auc roc_auc_ovr roc_auc_ovr_weighted",
    "fastcv.metrics.regression": "deviance mae mse r2 rmse",
    "fastcv.results.comparison": "Comparison",
    "fastcv.results.components": "ComponentSelection Curve",
    "fastcv.results.cv_result": "CVResult",
    "fastcv.results.details": "Details Ranking",
    "fastcv.runner.scorers": "PooledScoring _specificity_macro",
    "fastcv.runner.search": "Results ResultsTable _Alone",
}
_OLD_PACKAGES = {module.rpartition(".")[0] for module in OLD_NAMES} - {"fastcv"}


def install_finder() -> None:
    """Put the finder of old names in front of Python's own, once."""
    if not any(isinstance(finder, _OldNameFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _OldNameFinder())


class _OldNameFinder:
    """An import finder for the modules that old pickles name. It passes on every other import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return how to import the module with its old names, or None if it has none."""
        if name not in OLD_NAMES and name not in _OLD_PACKAGES:
            return None
        spec = self._find_real_module(name, path, target)
        if spec is None:
            spec = ModuleSpec(name, loader=None, is_package=True)
        loader: Any = _OldNameLoader(spec.loader)
        spec.loader = loader
        return spec

    def _find_real_module(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> ModuleSpec | None:
        """Return what the finders behind this one make of the name."""
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):
                continue
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
        return None


class _OldNameLoader:
    """Creates a module that falls back on old names, and leaves the rest to its real loader."""

    def __init__(self, real_loader: Any) -> None:
        self.real_loader = real_loader
        """None if the module is gone."""

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        """Return an empty module whose `__getattr__` supplies the old names."""
        module = ModuleType(spec.name)
        vars(module)["__getattr__"] = partial(_missing_attribute, spec.name)
        if self.real_loader is not None:
            spec.loader = self.real_loader  # tracebacks and `inspect` ask it for the source
        return module

    def exec_module(self, module: ModuleType) -> None:
        """Run the module's code, if it has any."""
        if self.real_loader is not None:
            self.real_loader.exec_module(module)


def _missing_attribute(module: str, name: str) -> Any:
    """Return what now stands for an old name that the module lacks."""
    if name not in OLD_NAMES.get(module, "").split():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    from fastcv.pickles.migration import stand_in_for  # it loads NumPy

    return stand_in_for(module, name)
