"""`fastcv split`."""

from __future__ import annotations

import re
from argparse import Namespace
from pathlib import Path

from fastcv.cli.files import refuse_to_overwrite, require_writable
from fastcv.cli.fold_files import MANIFEST, write_folds
from fastcv.cli.inputs import Inputs, load, stored_reading

_OURS = re.compile(rf"repeat_\d+|(split|train|test)_\d+(\.\w+)?|{re.escape(MANIFEST)}")


def command(args: Namespace) -> None:
    _check_folder(args.out, args.force)
    require_writable(args.out.resolve().parent)
    data = load(args)
    inputs = Inputs(args, data, data.continuous)
    cv = args.cv or args.default_cv
    print(inputs.describe())
    folds = inputs.folds(cv)
    settings = {"cv": cv, "seed": args.seed, "undersample": args.undersample}
    write_folds(args.out, data, folds, settings | {"reading": stored_reading(args)})
    print(f"Wrote the split, train and test files of {len(folds):,} folds to {args.out}")


def _check_folder(folder: Path, force: bool) -> None:
    """The folder is replaced as a whole, so it must hold nothing of the user's own."""
    if folder.resolve() == Path.cwd() or folder.is_file():
        raise ValueError(f"--out needs a folder of its own, which {folder} is not")
    if not any(folder.glob("*")):
        return
    if not (folder / MANIFEST).exists() or not all(
        _OURS.fullmatch(p.name) for p in folder.rglob("*")
    ):
        raise ValueError(f"{folder} holds other files than folds; choose a new folder for --out")
    refuse_to_overwrite(folder, force)
