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
WINDOWS = sys.platform == "win32"
PYTHON = str(VENV / ("Scripts/python.exe" if WINDOWS else "bin/python"))
PIP = VENV / ("Scripts/pip.exe" if WINDOWS else "bin/pip")

# fastcv's own requirements choose these, and no extra may change them.
KEPT = ("scikit-learn", "numpy", "scipy")
# Extras that lag behind scikit-learn's releases. They are left out where they don't fit.
OPTIONAL = ("imbalanced",)


def install(extras):
    """Install the checkout with these extras, unless that was done for this pyproject.toml."""
    stamp = VENV / f"installed-{extras}"
    wanted = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing fastcv and its dependencies into {VENV} ...", file=sys.stderr)
    if not PIP.exists():
        subprocess.run([sys.executable, "-m", "venv", str(VENV)], check=True)
    pip_install(str(ROOT), check=True)
    pins, names = installed_versions(), extras.split(",")
    if needed := ",".join(name for name in names if name not in OPTIONAL):
        pip_install(f"{ROOT}[{needed}]", *pins, check=True)
    for name in set(names) & set(OPTIONAL):
        log = VENV / f"{name}.log"
        with log.open("w") as errors:
            if pip_install(f"{ROOT}[{name}]", *pins, stderr=errors).returncode:
                print(
                    f"The extra '{name}' could not be installed beside {pins[0]}, so the tests "
                    f"that need it are skipped. See {log}.",
                    file=sys.stderr,
                )
    stamp.write_text(wanted)


def pip_install(target, *pins, **options):
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", target, *pins]
    return subprocess.run(command, stdout=sys.stderr, **options)


def installed_versions():
    """A requirement for each of `KEPT`, such as "scipy==1.13.0"."""
    code = f"import importlib.metadata as m; print(*(n + '==' + m.version(n) for n in {KEPT}))"
    return subprocess.check_output([PYTHON, "-c", code], text=True).split()


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"fastcv needs Python 3.11 or later, and python3 is {sys.version.split()[0]}")
    try:
        install(sys.argv[1])
    except subprocess.CalledProcessError:
        sys.exit("Setting up .venv failed: see the messages above.")
    command = [PYTHON, "-m", *sys.argv[2:]]
    if WINDOWS:  # where `execv` neither waits, nor quotes arguments, nor hands on the exit status
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)
