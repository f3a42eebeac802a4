"""Writes pickles/: the objects of release_3 in format 1, on the oldest versions.

    python -m tests.pickle_format_1.write

It adds what is missing, and never rewrites a file.
"""

import pickle
from pathlib import Path

import sklearn

from fastcv.pickles.format import FORMAT_VERSION

HERE = Path(__file__).parent

if __name__ == "__main__":
    if FORMAT_VERSION != 1 or sklearn.__version__ != "1.6.0":
        raise SystemExit(__doc__)
    for source in HERE.parent.glob("release_3/pickles/*/*.pickle"):
        target = HERE / "pickles" / source.parent.name / source.name
        if not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(pickle.dumps(pickle.loads(source.read_bytes()), protocol=5))
