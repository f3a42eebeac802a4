import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fastcv.cli import files

KILLED = """
import os, pathlib, sys
from fastcv.cli.files import atomically
with atomically(pathlib.Path(sys.argv[1])) as path:
    path.write_text("half")
    os._exit(9)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs file locks")
def test_what_a_killed_writer_left_is_removed(tmp_path):
    root = Path(files.__file__).parents[2]
    subprocess.run([sys.executable, "-c", KILLED, tmp_path / "a"], cwd=root, check=False)
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    (tmp_path / ".partial-mine").mkdir()
    with files.atomically(tmp_path / "a") as path:
        path.write_text("whole")
    assert sorted(path.name for path in tmp_path.iterdir()) == [".partial-mine", "a"]


def test_a_writer_spares_one_that_is_still_at_work(tmp_path):
    with files.atomically(tmp_path / "a") as first:
        first.write_text("a")
        with files.atomically(tmp_path / "b") as second:
            second.write_text("b")
    assert sorted(path.read_text() for path in tmp_path.iterdir()) == ["a", "b"]


def test_a_failed_write_names_its_path(tmp_path):
    with (
        pytest.raises(OSError, match=r"write .*kept: No space"),
        files.atomically(tmp_path / "kept"),
    ):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_a_file_managers_traces_are_not_contents(tmp_path):
    (tmp_path / "fold_1").mkdir()
    traces = [".DS_Store", "fold_1/.DS_Store", "._roc.png", "Thumbs.db", "desktop.ini"]
    for name in [*traces, ".notes", "fold_1/mine.db"]:
        (tmp_path / name).touch()
    assert {path.name for path in files.contents(tmp_path)} == {"fold_1", ".notes", "mine.db"}
