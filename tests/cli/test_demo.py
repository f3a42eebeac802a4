import re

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
