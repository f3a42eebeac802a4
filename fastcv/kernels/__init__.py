"""Numba kernels: arrays in, arrays out."""

import sys


def are_loaded() -> bool:
    """Whether this process has already paid for importing Numba."""
    return "fastcv.kernels.compiler" in sys.modules
