"""The commands and their flags."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastcv: error: {message} (see '{self.prog} --help')\n")


def _whole(least: int, most: int = 2**32 - 1) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not text.isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f"{text!r} is not a whole number from {least} to {most}"
            )
        return int(text)

    return read


def make_parser() -> argparse.ArgumentParser:
    style: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }
    parser = _Parser(
        prog="fastcv",
        description="Cross-validation for about the cost of one fit.",
        epilog=_RUN_EXAMPLES,
        **style,
    )
    parser.add_argument("--version", action="version", version=f"fastcv {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str, examples: str | None = None) -> argparse.ArgumentParser:
        return commands.add_parser(
            name, help=summary, description=summary, epilog=examples, **style
        )

    _run(add("run", "cross-validate models on a data file, and compare them", _RUN_EXAMPLES))
    _split(add("split", "write each fold's training and test rows to files", _SPLIT_EXAMPLES))
    _components(add("components", "choose PLS or PCR components by PRESS", _COMPONENTS_EXAMPLES))
    add("demo", "time exact cross-validation beside the naive loop")
    add("warmup", "compile every kernel ahead of time, as when building an image")
    return parser


def _run(parser: argparse.ArgumentParser) -> None:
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
    add("--verify", type=_whole(0), default=0, metavar="N", help="check N folds against refits")
    add(
        "--grid",
        action="append",
        default=[],
        metavar="PARAM=VALUES",
        help="such as C=0.1,1,10; tuned in each training fold",
    )
    add(
        "--permutations",
        type=_whole(1),
        default=0,
        metavar="N",
        help="test against N shuffles of the label",
    )
    add("--json", action="store_true", help="print only JSON")
    add("--out", type=Path, metavar="DIR", help="keep predictions, scores and plots here")
    add("--force", action="store_true", help="compute again, and replace this run's results")
    _fitting(parser)
    _shared(parser, "10x10", "append")


def _split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", required=True, help="a new folder")
    parser.add_argument("--force", action="store_true", help="replace the fold files in DIR")
    _shared(parser, "10", "store")


def _components(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", choices=["pls", "pcr"], default="pls", help="(default: pls)")
    add("--max", type=_whole(1), default=20, metavar="N", help="most components (default: 20)")
    add("--rule", choices=["min", "plateau", "one-se"], default="min", help="(default: min)")
    add(
        "--out",
        type=Path,
        metavar="PATH",
        help="a folder for table and plot, or a .png, .svg or .pdf",
    )
    add("--force", action="store_true", help="replace what is there")
    _fitting(parser)
    _shared(parser, "loo", "store")


def _fitting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-scale", action="store_true", help="don't standardise the columns")
    parser.add_argument(
        "--jobs", type=int, default=-1, metavar="N", help="cores to use (default: all)"
    )


def _shared(parser: argparse.ArgumentParser, default_cv: str, cv_action: str) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE", help="text, xlsx, Parquet, ARFF or libsvm"
    )
    parser.set_defaults(default_cv=default_cv)
    add = parser.add_argument_group("folds").add_argument
    again = "; repeat it for several" * (cv_action == "append")
    add(
        "--cv",
        action=cv_action,
        help=f"loo, 10, 10x10 or holdout:0.4{again} (default: {default_cv})",
    )
    add("--folds", type=Path, metavar="DIR", help="use the folds that 'fastcv split' wrote")
    add("--seed", type=_whole(0), default=0, help="for folds, sampling and models (default: 0)")
    add("--undersample", action="store_true", help="thin each training part to equal classes")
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
    add("--skip-rows", type=_whole(0), metavar="N", help="lines above the table")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has names")
    add("--encoding", help="of a text file (default: UTF-8)")
