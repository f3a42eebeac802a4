import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("platform", "python", "start"),
    [("win32", "Scripts/python.exe", "wait"), ("linux", "bin/python", "replace")],
)
def test_the_script_runs_the_python_of_its_platform(tmp_path, monkeypatch, platform, python, start):
    (tmp_path / "scripts").mkdir()
    (tmp_path / ".venv").mkdir()
    (tmp_path / "pyproject.toml").touch()
    script = shutil.copy(ROOT / "scripts" / "environment.py", tmp_path / "scripts")
    calls = []

    def wait(command):
        calls.append(("wait", command))
        return 3

    def replace(_, command):
        calls.append(("replace", command))
        sys.exit(3)

    with monkeypatch.context() as patch:
        patch.setattr(subprocess, "run", lambda command, **_: calls.append(("set up", command)))
        patch.setattr(subprocess, "check_output", lambda *_, **__: "")
        patch.setattr(subprocess, "call", wait)
        patch.setattr(os, "execv", replace)
        patch.setattr(sys, "argv", [script, "plot", "fastcv", "my file"])
        patch.setattr(sys, "platform", platform)
        with pytest.raises(SystemExit, match="3"):
            runpy.run_path(script, run_name="__main__")
    expected = str(tmp_path.resolve() / ".venv" / python)
    assert calls[-1] == (start, [expected, "-m", "fastcv", "my file"])
    assert calls[-2][1][:3] == [expected, "-m", "pip"]
