"""`fastcv run`: cross-validates models on a data file, and compares them.

Throughout, `cv` names a kind of folds, such as "10x10". `leading` is the metric that heads the
table, and `failures` collects the errors that are raised once all results have been printed.
"""

from __future__ import annotations

import os
import time
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fastcv.api.evaluate import evaluate_request
from fastcv.api.inputs import read_inputs
from fastcv.cli.comparing import ModelRun, compare_runs, comparison_json, save_comparison_plot
from fastcv.cli.files import FORMAT_VERSION, can_plot, require_writable, to_json
from fastcv.cli.fold_files import read_manifest
from fastcv.cli.inputs import Inputs, load
from fastcv.cli.journal import FileJournal
from fastcv.cli.models import (
    BuiltModel,
    ModelSpec,
    build_model,
    default_spec,
    is_regression_task,
    parse_spec,
)
from fastcv.cli.permutations import check_permutable, permutation_test
from fastcv.cli.report import Report, make_report
from fastcv.cli.result_folder import folder_for
from fastcv.cli.score_table import further_tables, make_table
from fastcv.cli.scoring import (
    choose_leading_metric,
    metrics_for,
    rare_class_decides,
    rare_class_makes_auc_lead,
)
from fastcv.cli.summary import write_summary
from fastcv.cli.terminal import printable
from fastcv.cli.tuning import for_outer_folds, with_searches
from fastcv.folds.folds import Folds
from fastcv.results.comparison import Comparison
from fastcv.results.cv_result import CVResult
from fastcv.results.plots import NO_MATPLOTLIB


def command(args: Namespace) -> None:
    """Check the flags and the file, run each model on each kind of folds, and print the results.

    A model that fails, or a result that can't be written, doesn't stop the others. Those errors
    are raised at the end, as an `ExceptionGroup`.
    """
    specs = [parse_spec(text) for text in dict.fromkeys(args.model or [])]
    if args.out and args.out.is_file():
        raise ValueError(f"--out needs a folder, and {args.out} is a file")
    data = load(args)
    inputs = Inputs(args, data, is_regression=is_regression_task(specs, data))
    models, leading = _prepare_models(inputs, specs)
    folds_by_cv = _make_folds(inputs)
    if args.permutations:
        check_permutable(leading)
    if args.out and _will_write(inputs, models, folds_by_cv, leading):
        require_writable(args.out)
    if not args.json:
        print(inputs.describe())
        print(f"Model: {'; '.join(model.steps for model in models)}", flush=True)

    failures: list[Exception] = []
    with inputs.workers():
        runs, comparisons = _run_and_compare(inputs, models, folds_by_cv, leading, failures)
    if runs and args.json:
        _print_json(inputs, runs, comparisons, leading)
    elif runs:
        _print_tables(inputs, runs, comparisons, leading)
    _update_summary(args.out, runs, failures)
    if failures:
        raise ExceptionGroup("some of the work failed", failures)


def _prepare_models(inputs: Inputs, specs: list[ModelSpec]) -> tuple[list[BuiltModel], str]:
    """Return the models, inside their searches under --grid, and the leading metric."""
    if not specs:
        specs = [default_spec(inputs)]
    models = [build_model(spec, inputs) for spec in specs]
    leading = choose_leading_metric(inputs, models)
    if inputs.args.grid:
        models = with_searches(inputs, specs, models, leading)
    return models, leading


def _make_folds(inputs: Inputs) -> dict[str, Folds]:
    """Return the folds of each distinct --cv, or those of --folds under the name "stored"."""
    args = inputs.args
    if args.folds:
        return {"stored": inputs.folds("stored")}
    return {cv: inputs.folds(cv) for cv in dict.fromkeys(args.cv or [args.default_cv])}


def _will_write(inputs: Inputs, models: list[BuiltModel], cvs: Iterable[str], leading: str) -> bool:
    """Return whether any result will be computed and written, and not reused from --out."""
    if inputs.args.force:
        return True
    folders = (folder_for(inputs, model, cv, leading) for cv in cvs for model in models)
    # Unlike `Path.exists`, this never raises where --out may not be read.
    return not all(os.path.exists(folder.path) for folder in folders)


def _run_and_compare(
    inputs: Inputs,
    models: list[BuiltModel],
    folds_by_cv: dict[str, Folds],
    leading: str,
    failures: list[Exception],
) -> tuple[list[ModelRun], dict[str, Comparison]]:
    """Return the runs that succeeded, and a comparison for each `cv` on which several did."""
    all_runs = []
    comparisons = {}
    for cv, folds in folds_by_cv.items():
        runs = []
        for model in models:
            with _deferring_errors(failures, prefix=f"{model.name}, {cv}: "):
                runs.append(
                    _run_model(
                        inputs, model, cv=cv, folds=folds, leading=leading, failures=failures
                    )
                )
        all_runs += runs
        if len(runs) > 1:
            with _deferring_errors(failures):
                comparisons[cv] = compare_runs(inputs, runs, folds)
                save_comparison_plot(inputs.args, cv, runs, comparisons[cv])
    return all_runs, comparisons


@contextmanager
def _deferring_errors(failures: list[Exception], prefix: str = "") -> Iterator[None]:
    """Add an error to `failures` instead of raising it. An estimator may raise any kind."""
    try:
        yield
    except Exception as error:
        message = str(error) or type(error).__name__
        failures.append(ValueError(prefix + message))


def _run_model(
    inputs: Inputs,
    model: BuiltModel,
    *,
    cv: str,
    folds: Folds,
    leading: str,
    failures: list[Exception],
) -> ModelRun:
    """Return one model's result: the one stored under --out, or a new one, which is then stored."""
    args = inputs.args
    folder = None
    journal = None
    if args.out:
        folder = folder_for(inputs, model, cv, leading)
        if args.force:
            folder.check_replaceable()
        elif stored := folder.stored():
            report, fold_scores = stored
            return ModelRun(report, fold_scores, folder, result=None)
        journal = folder.open_journal(afresh=args.force)

    result, report = _evaluate(inputs, model, cv=cv, folds=folds, leading=leading, journal=journal)
    written_folder = None
    if folder is not None and journal is not None:
        with _deferring_errors(failures):
            folder.write(inputs.data, folds, result._named(model.name), report)
            journal.discard()
            written_folder = folder
    return ModelRun(report, result.fold_scores, written_folder, result=result)


def _evaluate(
    inputs: Inputs,
    model: BuiltModel,
    *,
    cv: str,
    folds: Folds,
    leading: str,
    journal: FileJournal | None,
) -> tuple[CVResult, Report]:
    """Cross-validate one model, run any permutation test, and return the result and its report."""
    args = inputs.args
    metrics = metrics_for(inputs, model.estimator, leading)
    # PRESS is no scorer: any regression's result has it, whatever its metrics are.
    with_press = inputs.is_regression and "press" in metrics
    if with_press:
        metrics.remove("press")
    estimator = for_outer_folds(model.estimator, inputs, folds)
    request = read_inputs(
        estimator,
        inputs.data.X,
        inputs.y,
        cv=folds,
        groups=inputs.data.groups,
        sample_weight=None,
        seed=None,
    )
    result = evaluate_request(
        request.with_options(n_jobs=args.jobs, journal=journal),
        scoring=metrics or "rmse",
        pos_label=inputs.positive,
        verify=args.verify,
        started=time.perf_counter(),
    )

    result = inputs.with_target_names(result)
    auc_leads = rare_class_makes_auc_lead(inputs, leading)
    report = make_report(model, cv, result, with_press=with_press, auc_leads=auc_leads)
    if args.folds:
        report["undersampled"] = read_manifest(args.folds)["undersample"]
    else:
        report["undersampled"] = args.undersample
    if args.permutations:
        report["permutation_test"] = permutation_test(inputs, estimator, cv, leading)
    return result, report


def _print_json(
    inputs: Inputs, runs: list[ModelRun], comparisons: dict[str, Comparison], leading: str
) -> None:
    """Print the data's facts, the reports and the comparisons as one JSON object."""
    comparisons_json = [comparison_json(cv, comparison) for cv, comparison in comparisons.items()]
    content = {
        "format_version": FORMAT_VERSION,
        "data": inputs.facts,
        "results": [run.report for run in runs],
        "comparisons": comparisons_json,
        "auc_comparisons": comparisons_json if rare_class_makes_auc_lead(inputs, leading) else [],
    }
    print(to_json(content), end="")


def _print_tables(
    inputs: Inputs, runs: list[ModelRun], comparisons: dict[str, Comparison], leading: str
) -> None:
    """Print the table of scores, the comparisons, and which folders were written or reused."""
    reports = [run.report for run in runs]
    table = make_table(reports, has_rare_class=rare_class_decides(inputs, leading))
    print(printable(*str(table).split("\n")))
    for further_table in further_tables(reports):
        print(printable("", *str(further_table).split("\n")))
    for cv, comparison in comparisons.items():
        print(f"\nFolds: {cv}\n{comparison}")
    for run in runs:
        if run.folder is not None:
            print("Reused" if run.is_reused else "Wrote", run.folder.path)
    if inputs.args.out and not can_plot():
        print(f"No plots were written: {NO_MATPLOTLIB}")


def _update_summary(out: Path, runs: list[ModelRun], failures: list[Exception]) -> None:
    """Write summary.csv anew, if any of the runs is stored under `out`."""
    if all(run.folder is None for run in runs):
        return
    if all(run.is_reused for run in runs):
        with suppress(Exception):  # results can be reused from a folder that is read-only
            write_summary(out)
    else:
        with _deferring_errors(failures):
            write_summary(out)
