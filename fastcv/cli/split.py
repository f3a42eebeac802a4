"""`fastcv split`: writes each fold's training and test rows to files."""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path

from fastcv.cli.files import contents, refuse_to_overwrite, require_writable
from fastcv.cli.fold_files import MANIFEST, write_folds
from fastcv.cli.inputs import Inputs, load, stored_reading

_WRITTEN_BY_SPLIT = re.compile(rf"repeat_\d+|(split|train|test)_\d+(\.\w+)?|{re.escape(MANIFEST)}")


def command(args: Namespace) -> None:
    """Read the file, say what it holds, and write its folds to --out."""
    _check_replaceable(args.out, force=args.force)
    require_writable(args.out.resolve().parent)
    data = load(args)
    inputs = Inputs(args, data, is_regression=data.continuous)
    cv = args.cv or args.default_cv
    print(inputs.describe())
    folds = inputs.folds(cv)
    settings = {
        "cv": cv,
        "seed": args.seed,
        "undersample": args.undersample,
        "reading": stored_reading(args),
    }
    write_folds(args.out, data, folds, settings)
    print(f"Wrote the split, train and test files of {len(folds):,} folds to {args.out}")


def _check_replaceable(folder: Path, *, force: bool) -> None:
    """Raise a ValueError unless the folder is new or empty, or holds only folds under --force.

    It is replaced as a whole, so it must hold nothing of the user's own.
    """
    if folder.resolve() == Path.cwd() or folder.is_file():
        raise ValueError(f"--out needs a folder of its own, which {folder} is not")
    if not any(contents(folder)):
        return
    names = (path.name for path in contents(folder))
    holds_only_folds = (folder / MANIFEST).exists() and all(map(_WRITTEN_BY_SPLIT.fullmatch, names))
    if not holds_only_folds:
        raise ValueError(f"{folder} holds other files than folds; choose a new folder for --out")
    refuse_to_overwrite(folder, force=force)
