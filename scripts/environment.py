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
IS_WINDOWS = sys.platform == "win32"
if IS_WINDOWS:
    PYTHON = str(VENV / "Scripts/python.exe")
    PIP = VENV / "Scripts/pip.exe"
else:
    PYTHON = str(VENV / "bin/python")
    PIP = VENV / "bin/pip"

# fastcv's own requirements choose these, and no extra may change them.
PINNED_PACKAGES = ("scikit-learn", "numpy", "scipy")
# Extras that lag behind scikit-learn's releases, or have no wheel for some platforms. They are left
# out where they don't fit.
OPTIONAL_EXTRAS = ("imbalanced", "boosting")


def main():
    """Set up the environment, and hand the process over to the module."""
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"fastcv needs Python 3.11 or later, and python3 is {sys.version.split()[0]}")
    try:
        install(extras=sys.argv[1])
    except subprocess.CalledProcessError:
        sys.exit("Setting up .venv failed: see the messages above.")
    command = [PYTHON, "-m", *sys.argv[2:]]
    # On Windows, `execv` neither waits, nor quotes arguments, nor hands on the exit status.
    if IS_WINDOWS:
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)


def install(extras):
    """Install the checkout with extras such as "dev,plot", once for each pyproject.toml."""
    stamp = VENV / f"installed-{extras}"
    checksum = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text() == checksum:
        return
    print(f"Installing fastcv and its dependencies into {VENV} ...", file=sys.stderr)
    if not PIP.exists():
        subprocess.run([sys.executable, "-m", "venv", str(VENV)], check=True)
    pip_install([str(ROOT)], check=True)
    pins = installed_pins()
    names = extras.split(",")
    required = ",".join(name for name in names if name not in OPTIONAL_EXTRAS)
    if required:
        pip_install([f"{ROOT}[{required}]", *pins], check=True)
    for name in OPTIONAL_EXTRAS:
        if name in names:
            try_to_install_extra(name, pins)
    stamp.write_text(checksum)


def try_to_install_extra(name, pins):
    """Install an extra beside the pinned versions, or say on stderr that it doesn't fit them."""
    log_path = VENV / f"{name}.log"
    with log_path.open("w") as log:
        process = pip_install([f"{ROOT}[{name}]", *pins], stderr=log)
    if process.returncode != 0:
        print(
            f"The extra '{name}' could not be installed beside {pins[0]}, so the tests that need "
            f"it are skipped. See {log_path}.",
            file=sys.stderr,
        )


def pip_install(requirements, **options):
    """Run pip, with the first requirement editable. The options go to `subprocess.run`."""
    command = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", *requirements]
    return subprocess.run(command, stdout=sys.stderr, **options)


def installed_pins():
    """Return a requirement such as "scipy==1.13.0" for each of `PINNED_PACKAGES`, as installed."""
    code = (
        "from importlib.metadata import version\n"
        f"for name in {PINNED_PACKAGES}: print(name + '==' + version(name))"
    )
    return subprocess.check_output([PYTHON, "-c", code], text=True).split()


if __name__ == "__main__":
    main()
