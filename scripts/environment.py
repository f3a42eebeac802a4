"""Runs a module in the checkout's `.venv`, making it and installing into it first if need be.

Usage: python3 scripts/environment.py EXTRAS MODULE [ARGUMENT ...]
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / "bin" / "python")


def install(extras):
    """Install the checkout with these extras, unless that was done for this pyproject.toml."""
    stamp = VENV / f"installed-{extras}"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing fastcv and its dependencies into {VENV} ...", file=sys.stderr)
    if not (VENV / "bin" / "pip").exists():
        subprocess.run([sys.executable, "-m", "venv", str(VENV)], check=True)
    target = f"{ROOT}[{extras}]" if extras else str(ROOT)
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", target]
    subprocess.run(command, check=True, stdout=sys.stderr)
    stamp.write_text(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"fastcv needs Python 3.11 or later, and python3 is {sys.version.split()[0]}")
    try:
        install(sys.argv[1])
    except subprocess.CalledProcessError:
        sys.exit("Setting up .venv failed: see the messages above.")
    os.execv(PYTHON, [PYTHON, "-m", *sys.argv[2:]])
