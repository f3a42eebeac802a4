import os
import select
import sys
import threading

import pytest
from sklearn.datasets import load_iris
from sklearn.dummy import DummyClassifier

from fastcv import evaluate
from fastcv.blocks import progress


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("device", "wanted", "shown"),
    [("openpty", True, True), ("openpty", False, False), ("pipe", True, False)],
)
def test_bar_is_drawn_only_on_a_terminal(monkeypatch, device, wanted, shown):
    reader, writer = getattr(os, device)()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_DELAY_SECONDS", 0)
    drawn = threading.Event()

    def wait_for_output(*_):
        if select.select([reader], [], [], 30 if shown else 0.2)[0]:
            drawn.set()
        return 0.0

    with open(reader, "rb", buffering=0) as screen, open(writer, "w", encoding="utf-8") as stream:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", stream)
            X, y = load_iris(return_X_y=True)
            evaluate(
                DummyClassifier(), X, y, cv="holdout:9", scoring=wait_for_output, progress=wanted
            )
        print("end", file=stream, flush=True)
        output = b""
        while not output.rstrip().endswith(b"end"):
            output += screen.read(4096)
    assert drawn.is_set() == (b"Cross-validating" in output) == shown
