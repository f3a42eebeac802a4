"""Cross-validation for about the cost of one fit, with the answer that refitting would give.

The names in `__init__.pyi` are the whole public interface. Every submodule is private.
"""

import lazy_loader as _lazy_loader

from fastcv.pickles import old_names as _old_names

__version__ = "0.6.0"

# A name is imported on first use, so `import fastcv` loads neither scikit-learn nor Numba.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

# Pickles of fastcv 0.1 and 0.2 name private modules, some of which are gone.
_old_names.install_finder()
