"""Declares the commands and their flags. It imports no heavy library, so that --help is quick."""

from __future__ import annotations

import argparse
from argparse import ArgumentParser
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from fastcv import __version__

_RUN_EXAMPLES = """examples:
  fastcv run iris.data --cv 10 --cv loo
  fastcv run wdbc.data --label 2 --ignore 1 --model logistic --model svc:C=10
  fastcv run sites.tsv --ignore 1-3 --undersample --cv 10 \\
      --model random-forest:n_estimators=500 --out results
"""
_SPLIT_EXAMPLES = """examples:
  fastcv split sites.tsv --cv 10 --undersample --out folds
  fastcv run sites.tsv --folds folds
"""
_COMPONENTS_EXAMPLES = """example:
  fastcv components gasoline.csv --label octane --model pls --max 10 --no-scale --out pls
"""
_SELECT_EXAMPLES = """examples:
  fastcv select wdbc.data --label 2 --ignore 1 --features 5
  fastcv select wine.csv --model linear --direction backward --out selection
"""
# The largest seed that scikit-learn takes.
_LARGEST_NUMBER = 2**32 - 1


class _Parser(ArgumentParser):
    """A parser that reports a mistake on one line, without the usage."""

    def error(self, message: str) -> NoReturn:
        self.exit(status=2, message=f"fastcv: error: {message} (see '{self.prog} --help')\n")


def make_parser() -> ArgumentParser:
    """Return the parser of all the commands. It puts the chosen one's name in `args.command`."""
    parser = _Parser(
        prog="fastcv",
        description="Cross-validation for about the cost of one fit.",
        epilog=_RUN_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"fastcv {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, summary: str, examples: str | None = None) -> ArgumentParser:
        return commands.add_parser(
            name,
            help=summary,
            description=summary,
            epilog=examples,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )

    run = add_command(
        "run", "cross-validate models on a data file, and compare them", _RUN_EXAMPLES
    )
    _add_run_flags(run)
    split = add_command(
        "split", "write each fold's training and test rows to files", _SPLIT_EXAMPLES
    )
    _add_split_flags(split)
    components = add_command(
        "components", "choose PLS or PCR components by PRESS", _COMPONENTS_EXAMPLES
    )
    _add_components_flags(components)
    select = add_command(
        "select", "select features step by step, and score the whole procedure", _SELECT_EXAMPLES
    )
    _add_select_flags(select)
    add_command("demo", "time exact cross-validation beside the naive loop")
    add_command("warmup", "compile every kernel ahead of time, as when building an image")
    return parser


def _whole_number(minimum: int) -> Callable[[str], int]:
    """Return an argparse `type` that takes the whole numbers from `minimum` up."""

    def read(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) <= _LARGEST_NUMBER:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {minimum} to {_LARGEST_NUMBER}"
            )
        return int(text)

    return read


def _add_run_flags(parser: ArgumentParser) -> None:
    """Add all the flags of `fastcv run`."""
    add = parser.add_argument
    add(
        "--model",
        action="append",
        metavar="NAME[:PARAM=VALUE,...]",
        help="logistic, logistic-ovr, logistic-ovo, logistic-gd, ridge, linear, pls, pcr, lda, "
        "qda, knn, svc, svr, linear-svc, lasso, elastic-net, logistic-l1, poisson, naive-bayes, "
        "pls-da, tree, random-forest, or an estimator's import path; repeat it to "
        "compare (default: logistic, or ridge for a continuous label)",
    )
    add("--scoring", action="append", metavar="NAMES", help="metrics, such as AUC,SN,SP,MCC,ACC")
    add(
        "--verify",
        type=_whole_number(minimum=0),
        default=0,
        metavar="N",
        help="check N folds against refits",
    )
    add(
        "--grid",
        action="append",
        default=[],
        metavar="PARAM=VALUES",
        help="such as C=0.1,1,10; tuned in each training fold",
    )
    add(
        "--permutations",
        type=_whole_number(minimum=1),
        default=0,
        metavar="N",
        help="test against N shuffles of the label",
    )
    add("--json", action="store_true", help="print only JSON")
    add("--out", type=Path, metavar="DIR", help="keep predictions, scores and plots here")
    add("--force", action="store_true", help="compute again, and replace this run's results")
    _add_fitting_flags(parser)
    _add_input_flags(parser, default_cv="10x10", several_cvs=True)


def _add_split_flags(parser: ArgumentParser) -> None:
    """Add all the flags of `fastcv split`."""
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--force", action="store_true", help="replace the fold files in DIR")
    _add_input_flags(parser, default_cv="10", several_cvs=False)


def _add_components_flags(parser: ArgumentParser) -> None:
    """Add all the flags of `fastcv components`."""
    add = parser.add_argument
    add("--model", choices=["pls", "pcr"], default="pls", help="(default: pls)")
    add(
        "--max",
        type=_whole_number(minimum=1),
        default=20,
        metavar="N",
        help="most components (default: 20)",
    )
    add("--rule", choices=["min", "plateau", "one-se"], default="min", help="(default: min)")
    _add_plot_flags(parser)
    _add_fitting_flags(parser)
    _add_input_flags(parser, default_cv="loo", several_cvs=False)


def _add_select_flags(parser: ArgumentParser) -> None:
    """Add all the flags of `fastcv select`."""
    add = parser.add_argument
    # --model and --scoring are lists, so that a second one is refused, and not silently preferred.
    add(
        "--model",
        action="append",
        metavar="NAME[:PARAM=VALUE,...]",
        help="one model of 'fastcv run' (default: logistic, or ridge for a continuous label)",
    )
    add(
        "--scoring",
        action="append",
        metavar="NAME",
        help="one metric (default: accuracy, AUC if a class is rare, or RMSE)",
    )
    add(
        "--features",
        type=_whole_number(minimum=1),
        metavar="N",
        help="how many to select (default: stop when the score stops improving)",
    )
    add(
        "--direction",
        choices=["forward", "backward"],
        default="forward",
        help="add features to none, or drop them from all (default: forward)",
    )
    add("--floating", action="store_true", help="undo earlier steps where that scores better")
    add("--json", action="store_true", help="print only JSON")
    _add_plot_flags(parser)
    _add_fitting_flags(parser)
    _add_input_flags(parser, default_cv="10", several_cvs=False)


def _add_plot_flags(parser: ArgumentParser) -> None:
    """Add the flags of a command that writes one plot and its table."""
    add = parser.add_argument
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for table and plot, or a .png, .svg or .pdf",
    )
    add("--force", action="store_true", help="replace what is there")


def _add_fitting_flags(parser: ArgumentParser) -> None:
    """Add the flags of every command that fits models."""
    parser.add_argument("--no-scale", action="store_true", help="don't standardise the columns")
    parser.add_argument("--jobs", type=int, metavar="N", help="cores to use (default: all)")


def _add_input_flags(parser: ArgumentParser, *, default_cv: str, several_cvs: bool) -> None:
    """Add the data file, and the flags that say how to read it and cut it into folds."""
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="text, xlsx, Parquet, ARFF or libsvm"
    )
    _add_fold_flags(parser, default_cv=default_cv, several_cvs=several_cvs)
    _add_column_flags(parser)
    _add_reading_flags(parser)


def _add_fold_flags(parser: ArgumentParser, *, default_cv: str, several_cvs: bool) -> None:
    """Add the flags that choose the folds. With `several_cvs`, `args.cv` is a list."""
    # It is not the default of --cv, so that a typed --cv can be refused beside --folds.
    parser.set_defaults(default_cv=default_cv)
    add = parser.add_argument_group("folds").add_argument
    forms = "loo, 10, 10x10, holdout:0.4 or bootstrap:200"
    if several_cvs:
        add("--cv", action="append", help=f"{forms}; repeat it for several (default: {default_cv})")
    else:
        add("--cv", help=f"{forms} (default: {default_cv})")
    add("--folds", type=Path, metavar="DIR", help="use the folds that 'fastcv split' wrote")
    add(
        "--seed",
        type=_whole_number(minimum=0),
        default=0,
        help="for folds, sampling and models (default: 0)",
    )
    add("--undersample", action="store_true", help="thin each training part to equal classes")


def _add_column_flags(parser: ArgumentParser) -> None:
    """Add the flags that give the columns their roles."""
    add = parser.add_argument_group("columns, by name or by number from 1").add_argument
    add("--label", metavar="COLUMN", help="what to predict (default: the last column)")
    add("--ignore", action="append", default=[], metavar="COLUMNS", help="such as 1-3 or id,date")
    add(
        "--keep",
        action="append",
        default=[],
        metavar="COLUMNS",
        help="features that would be left out as ids or dates",
    )
    add(
        "--categorical",
        action="append",
        default=[],
        metavar="COLUMNS",
        help="read as categories, even if they hold numbers",
    )
    add("--group", metavar="COLUMN", help="rows with the same value stay in the same fold")
    add("--positive", metavar="CLASS", help="the class that sensitivity refers to")


def _add_reading_flags(parser: ArgumentParser) -> None:
    """Add the flags that say how the file is written, and what to do about missing cells."""
    add = parser.add_argument_group("reading").add_argument
    add("--missing", choices=["drop", "impute"], help="drop rows with missing cells, or fill them")
    add(
        "--missing-value",
        action="append",
        default=[],
        dest="missing_values",
        metavar="[COLUMNS=]VALUE",
        help="also marks a missing cell, such as -9999 or 2-6=0; repeat it for several",
    )
    add(
        "--spellings",
        choices=["keep", "merge"],
        help="whether text that differs only in case, spaces or a closing mark is one value",
    )
    add("--sep", help="the separator, such as ';', tab or space")
    add("--skip-rows", type=_whole_number(minimum=0), metavar="N", help="lines above the table")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has names")
    add("--encoding", help="of a text file (default: UTF-8)")
