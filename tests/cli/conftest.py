import json

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_iris

from fastcv.cli.main import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in a scratch folder with three data files, and gives its stdout."""
    monkeypatch.chdir(tmp_path)
    iris = load_iris()
    flowers = pd.DataFrame(iris.data).assign(kind=iris.target_names[iris.target])
    flowers.to_csv("iris.data", header=False, index=False)
    load_diabetes(as_frame=True).frame[:60].to_csv("diabetes.csv", index=False)
    rng = np.random.default_rng(0)
    labels = np.where(np.arange(83) % 5 == 0, 1, -1)
    sites = pd.DataFrame(rng.integers(-6, 7, (83, 4)) + 2 * labels[:, None]).assign(label=labels)
    for name, values in (("acid", "k"), ("at", 708), ("id", [f"=a{1001 + i}" for i in range(83)])):
        sites.insert(0, name, values)
    sites.to_csv("sites.tsv", sep="\t", header=False, index=False)

    def run(line, *more):
        assert main([*line.split(), *more]) == 0, capsys.readouterr().err
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in line else out

    return run


@pytest.fixture
def mistake(cli, capsys):
    """Runs a command line that must fail, and gives its one line on stderr."""

    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        (message,) = capsys.readouterr().err.splitlines()
        assert status == 2
        return message

    return run
