import runpy
from pathlib import Path

import numpy as np
from sklearn.datasets import load_iris

from fastcv.cli import textbook
from tests import naive, textbook_descent


def test_the_example_prints_both_tables(capsys):
    example = Path(__file__).parents[2] / "examples" / "textbook_exercise.py"
    runpy.run_path(str(example), run_name="__main__")
    output = capsys.readouterr().out
    assert all(words in output for words in ("wine", "+/-", "published count", "unreliable"))


def test_only_raw_iris_is_unstable_and_both_counts_match_the_loop():
    rows = textbook.descent_on_iris().rows
    assert [row[-1] for row in rows] == ["unstable", "unstable", "stable", "stable"]
    X, y = load_iris(return_X_y=True)
    logits = textbook_descent.held_out_logits(X, y, naive.leave_out(range(150), 150), True, True)
    own = logits[np.arange(150), y]
    assert rows[-1][2:4] == [f"{np.mean(own >= 0):.1%}", f"{np.mean(own == logits.max(1)):.1%}"]
