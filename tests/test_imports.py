import pytest

from tests.cases import run_python

HEAVY = {"numpy", "sklearn", "numba", "pandas", "rich"}


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import fastcv", HEAVY | {"fastcv.pickles.migration"}),
        ("import fastcv.cli.main", HEAVY),
        ("from fastcv import evaluate", {"numba", "fastcv.pickles.migration"}),
        ("from fastcv.model_selection import *", {"numba", "fastcv.pickles.migration"}),
    ],
)
def test_heavy_packages_are_imported_late(code, unwanted):
    assert run_python(f"{code}; import sys; print({unwanted} & set(sys.modules))") == "set()"
