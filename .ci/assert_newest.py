"""Prints the versions in this environment, and fails unless they are the newest."""

import json
import platform
import subprocess
import sys
from importlib.metadata import version

# Known to exist, so that a stale index can't pass for an up-to-date one.
FLOORS = {"Python": (3, 14), "scikit-learn": (1, 10), "numpy": (2, 5), "scipy": (1, 18)}

found = {name: platform.python_version() if name == "Python" else version(name) for name in FLOORS}
print(", ".join(f"{name} {number}" for name, number in found.items()))
for name, floor in FLOORS.items():
    if tuple(map(int, found[name].split(".")[:2])) < floor:
        sys.exit(f"{name} is {found[name]}, and must be at least {floor[0]}.{floor[1]}")

# Numba holds NumPy back for some weeks after each release, and users get that NumPy too.
command = [sys.executable, "-m", "pip", "list", "--outdated", "--format=json"]
for package in json.loads(subprocess.check_output(command)):
    if package["name"] in ("scikit-learn", "scipy"):
        sys.exit("{name} is {version}, and the newest is {latest_version}".format(**package))
