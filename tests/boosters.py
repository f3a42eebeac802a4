"""Loads XGBoost and LightGBM for the tests and benchmarks that need them."""

import importlib
import os

import pytest


def load_library(name):
    """Import "xgboost" or "lightgbm". Skip the test if that fails, unless CI requires them."""
    try:
        return importlib.import_module(name)
    except Exception as error:  # without OpenMP, each raises an error of its own
        if os.environ.get("FASTCV_TEST_BOOSTERS") == "required":
            raise
        pytest.skip(f"{name} can't be loaded: {error}")
