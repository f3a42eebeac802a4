import re
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from sklearn.datasets import load_breast_cancer

from fastcv import __version__
from fastcv.cli import demo
from fastcv.cli.main import main


def test_demo_shows_small_gaps_and_labels_its_estimate(monkeypatch, capsys):
    X, y = load_breast_cancer(return_X_y=True)
    monkeypatch.setattr(demo, "load_breast_cancer", lambda **_: (X[::10], y[::10]))
    demo.run_demo(n_generated=1000)
    output = capsys.readouterr().out
    gaps = [float(gap) for gap in re.findall(r"\de[-+]\d+", output)]
    assert len(gaps) == 3
    assert max(gaps) <= 1e-6
    assert "estimate" in output


def test_version_is_printed(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"fastcv {__version__}\n"


@pytest.mark.parametrize(("threaded", "best", "n_fits"), [(20, 100, 103), (0.5, 50, 203)])
def test_the_naive_loop_is_timed_at_its_best(monkeypatch, threaded, best, n_fits):
    cost, fits = [threaded], []

    @contextmanager
    def one_thread(_):
        cost.append(1)
        yield
        cost.pop()

    monkeypatch.setattr(demo, "threadpool_limits", one_thread)
    monkeypatch.setattr(demo, "cross_val_score", lambda *_, cv: fits.extend([cost[-1]] * len(cv)))
    monkeypatch.setattr(demo, "time", SimpleNamespace(perf_counter=lambda: sum(fits)))
    assert (demo._naive_seconds(None, None, None, [None] * 100), len(fits)) == (best, n_fits)
