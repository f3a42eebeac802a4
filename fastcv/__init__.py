"""Cross-validation for about the cost of one fit, with the answer that refitting would give.

The names in `__init__.pyi` are the whole public interface. Every submodule but `model_selection` is
private.
"""

import lazy_loader as _lazy_loader

from fastcv.pickles import old_names as _old_names

__version__ = "0.7.0"

# A name is imported on first use, so `import fastcv` loads neither scikit-learn nor Numba.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
# `from fastcv import *` must not replace a script's own import of scikit-learn's module.
__all__ = [name for name in __all__ if name != "model_selection"]

# Pickles of fastcv 0.1 and 0.2 name private modules, some of which are gone.
_old_names.install_finder()
