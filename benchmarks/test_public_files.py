"""Every public table reads as it is saved."""

import numpy as np
import pytest

from fastcv.cli.table import read_dataset
from fastcv.cli.table.dataset import Reading

FIRST = {"label": "1"}
# Flags, rows, features, classes (None for a quantity) and the positive class.
FILES = {
    "iris.data": ({}, 150, 4, 3, None),
    "wine.data": (FIRST, 178, 13, 3, None),
    "wdbc.data": ({"label": "2", "ignore": ["1"]}, 569, 30, 2, "M"),
    "breast-cancer-wisconsin.data": ({"ignore": ["1"], "missing": "drop"}, 683, 9, 2, 4),
    "transfusion.data": ({}, 748, 4, 2, 1),
    "sonar.all-data": ({}, 208, 60, 2, "R"),
    "ionosphere.data": ({}, 351, 34, 2, "b"),
    "spambase.data": ({}, 4601, 57, 2, 1),
    "magic04.data": ({}, 19020, 10, 2, "h"),
    "letter-recognition.data": (FIRST, 20000, 16, 26, None),
    "adult.data": ({"missing": "impute"}, 32561, 14, 2, ">50K"),
    "winequality-red.csv": ({}, 1599, 11, 6, None),
    "seeds_dataset.txt": ({}, 210, 7, 3, None),
    "glass.data": ({"ignore": ["1"]}, 214, 9, 6, None),
    "haberman.data": ({}, 306, 3, 2, 2),
    "german.data": ({}, 1000, 20, 2, 2),
    "ecoli.data": ({}, 336, 7, 8, None),
    "mammography.csv": ({}, 11183, 6, 2, 1),
    "iris.arff": ({}, 150, 4, 3, None),
    "credit-g.arff": ({}, 1000, 20, 2, "bad"),
    "heart_scale": ({}, 270, 13, 2, 1),
    "Auto.csv": ({"label": "mpg"}, 392, 7, None, None),
    "Weekly.csv": ({"ignore": ["today"]}, 1089, 7, 2, "Down"),
    "Longley.dat": ({**FIRST, "skip_rows": 60}, 16, 6, None, None),
    "Filip.dat": ({**FIRST, "skip_rows": 60}, 82, 1, None, None),
    "gasoline.csv": (FIRST, 60, 401, None, None),
    "yarn.csv": (FIRST, 28, 268, None, None),
    "oliveoil.csv": ({"label": "1-6"}, 16, 5, None, None),
    "colon_alon.csv": (FIRST, 62, 2000, 2, 1),
}


@pytest.mark.parametrize("name", FILES)
def test_reads_as_saved(data_folder, tmp_path, name):
    flags, *expected = FILES[name]
    data = read_dataset(data_folder / name, Reading(**flags))
    classes = None if data.continuous else len(np.unique(data.classes))
    assert [len(data.X), data.n_features, classes, data.positive] == expected

    source = data.source()
    (tmp_path / name).write_bytes(source.header + b"".join(source.records))
    np.testing.assert_array_equal(read_dataset(tmp_path / name, Reading(**flags)).X, data.X)
