"""`fastcv components`: chooses the number of PLS or PCR components by PRESS."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

import pandas as pd

from fastcv.api.components import select_components
from fastcv.cli.files import atomically, can_plot, plot_and_table_paths, require_writable, save_plot
from fastcv.cli.inputs import Inputs, load
from fastcv.cli.models import build_model, parse_spec
from fastcv.results.components import ComponentSelection
from fastcv.results.plots import NO_MATPLOTLIB


def command(args: Namespace) -> None:
    """Print the PRESS of each number of components and the choice, and write them to --out."""
    plot_path, table_path = plot_and_table_paths(args.out, f"{args.model}_press", force=args.force)
    inputs = Inputs(args, load(args), is_regression=True)
    cv = args.cv or args.default_cv
    folds = inputs.folds(cv)
    model = build_model(parse_spec(args.model), inputs)
    if plot_path is not None:
        require_writable(plot_path.parent)
    scaling = "centred only" if args.no_scale else "standardised (see --no-scale)"
    print(inputs.describe())
    print(f"Model: {model.steps}, columns {scaling}. Folds: {args.folds or cv}\n")

    selection = select_components(
        model.estimator,
        inputs.data.X,
        inputs.y,
        max_components=args.max,
        cv=folds,
        rule=args.rule,
        n_jobs=args.jobs,
    )
    print(selection)
    if table_path is not None:
        _write_table(table_path, selection)
    if plot_path is not None:
        _write_plot(plot_path, selection)


def _write_table(path: Path, selection: ComponentSelection) -> None:
    """Write a CSV line for each number of components, from 0."""
    columns = {
        "press": selection.press,
        "rmsep": selection.rmsep,
        "rmsep_standard_error": selection._curves[0].error,
    }
    with atomically(path) as staging:
        pd.DataFrame(columns).to_csv(staging, index_label="components")
    print(f"Wrote {path}")


def _write_plot(path: Path, selection: ComponentSelection) -> None:
    """Save the selection's plot, or say that Matplotlib is missing."""
    if not can_plot():
        print(f"No plot was written: {NO_MATPLOTLIB}")
        return
    with atomically(path) as staging:
        save_plot(staging, selection.plot)
    print(f"Wrote {path}")
