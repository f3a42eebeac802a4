from collections import Counter

import pytest

from fastcv.routes import RouteName, planning
from fastcv.runner.subsets.apart import ApartRoute
from fastcv.runner.subsets.elimination import FoldRefits
from fastcv.runner.subsets.shared import SharedRoute


@pytest.fixture
def work(monkeypatch):
    """Subsets share their work wherever they can. It counts what each route then does."""
    counts = Counter()

    def count(owner, method, key):
        original = getattr(owner, method)

        def counted(*args, **kwargs):
            counts[key] += 1
            return original(*args, **kwargs)

        monkeypatch.setattr(owner, method, counted)

    count(SharedRoute, "solve", "shared")
    count(ApartRoute, "scores", "apart")
    count(ApartRoute, "rescue", "rescued")
    count(ApartRoute, "refitted", "tie_breaks")
    count(FoldRefits, "refit", "refitted_steps")
    with planning(forced=[RouteName.SHARED_SUBSETS, RouteName.REFITS]):
        yield counts
