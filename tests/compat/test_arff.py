import subprocess
import sys
from pathlib import Path

import fastcv

READS = """
import pathlib, sys
sys.modules["arff"] = None
from fastcv.cli.table import read_dataset
from fastcv.cli.table.dataset import Reading
print(*read_dataset(pathlib.Path(sys.argv[1]), Reading()).classes)
"""


def test_arff_needs_no_package_of_that_name(tmp_path):
    path = tmp_path / "data.arff"
    path.write_text("@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n5,a\n2,b\n7,a\n")
    root = Path(fastcv.__file__).parents[1]
    out = subprocess.check_output([sys.executable, "-c", READS, path], cwd=root, text=True)
    assert out.split() == ["a", "b", "a"]
