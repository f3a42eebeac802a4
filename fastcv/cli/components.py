"""`fastcv components`."""

from __future__ import annotations

from argparse import Namespace

import pandas as pd

from fastcv.api.components import select_components
from fastcv.cli.files import atomically, can_plot, refuse_to_overwrite, require_writable, save_plot
from fastcv.cli.inputs import Inputs, load
from fastcv.cli.models import build, parse_spec
from fastcv.results.plots import NO_MATPLOTLIB


def command(args: Namespace) -> None:
    plot = table = None
    if args.out and args.out.suffix.lower() in (".png", ".svg", ".pdf"):
        plot = args.out
    elif args.out:
        plot, table = (args.out / f"{args.model}_press{suffix}" for suffix in (".png", ".csv"))
    for path in filter(None, (plot, table)):
        refuse_to_overwrite(path, args.force)

    data = load(args)
    inputs = Inputs(args, data, numbers=True)
    cv = args.cv or args.default_cv
    folds = inputs.folds(cv)
    model, steps = build(parse_spec(args.model), data, True, args.seed, not args.no_scale)
    if plot:
        require_writable(plot.parent)
    scaling = "centred only" if args.no_scale else "standardised (see --no-scale)"
    print(inputs.describe())
    print(f"Model: {steps}, columns {scaling}. Folds: {args.folds or cv}\n")
    chosen = select_components(
        model, data.X, inputs.y, args.max, folds, rule=args.rule, n_jobs=args.jobs
    )
    print(chosen)

    if table:
        with atomically(table) as path:
            columns = {"press": chosen.press, "rmsep": chosen.rmsep}
            columns["rmsep_standard_error"] = chosen._curves[0].error
            pd.DataFrame(columns).to_csv(path, index_label="components")
        print(f"Wrote {table}")
    if plot and can_plot():
        with atomically(plot) as path:
            save_plot(path, chosen.plot)
        print(f"Wrote {plot}")
    elif plot:
        print(f"No plot was written: {NO_MATPLOTLIB}")
