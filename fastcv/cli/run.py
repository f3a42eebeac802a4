"""`fastcv run`."""

from __future__ import annotations

import hashlib
import math
import os
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from fastcv.api.evaluate import evaluate_request, leading_metric
from fastcv.api.inputs import read_inputs
from fastcv.arrays import FloatArray
from fastcv.cli.files import (
    FORMAT_VERSION,
    atomically,
    can_plot,
    require_writable,
    save_plot,
    to_json,
)
from fastcv.cli.fold_files import MANIFEST, read_manifest
from fastcv.cli.inputs import Inputs, load, stored_reading
from fastcv.cli.models import Model, build, parse_spec, predicts_numbers
from fastcv.cli.report import finite, make_report, make_table
from fastcv.cli.result_folder import ResultFolder, folder_name
from fastcv.cli.summary import write_summary
from fastcv.cli.terminal import printable
from fastcv.cli.tuning import check_permutable, is_row_mean, permutation_test, with_searches
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import METRICS, full_name, metric_named
from fastcv.results.comparison import Comparison, compare_scores
from fastcv.results.gaps import Entry, Gaps, of_squared_errors
from fastcv.results.plots import NO_MATPLOTLIB
from fastcv.runner.plan.searches import always_has

_CLASS_METRICS = ["accuracy", "error_rate", "sensitivity", "specificity", "matthews_corrcoef"]


@dataclass(frozen=True)
class _Outcome:
    report: dict[str, Any]
    fold_scores: dict[str, FloatArray]
    folder: ResultFolder | None
    reused: bool = False
    squared_errors: FloatArray | None = None
    """Each fold's mean for each target. A result that is reused has them in its folder."""


def command(args: Namespace) -> None:
    specs = [parse_spec(text) for text in dict.fromkeys(args.model or [])]
    if args.out and args.out.is_file():
        raise ValueError(f"--out needs a folder, and {args.out} is a file")
    data = load(args)
    inputs = Inputs(args, data, predicts_numbers(specs, data))
    specs = specs or [parse_spec("ridge" if inputs.numbers else "logistic")]
    scale = not args.no_scale
    models = [
        Model(spec.text, *build(spec, data, inputs.numbers, args.seed, scale)) for spec in specs
    ]
    leading = _leading(inputs, models)
    if args.grid:
        models = with_searches(inputs, specs, models, leading)
    names = ["stored"] if args.folds else dict.fromkeys(args.cv or [args.default_cv])
    all_folds = {cv: inputs.folds(cv) for cv in names}
    if args.permutations:
        check_permutable(leading)
    folders = (_folder(inputs, model, cv, leading) for cv in all_folds for model in models)
    if any(folder and (args.force or not os.path.exists(folder.path)) for folder in folders):
        require_writable(args.out)
    if not args.json:
        print(inputs.describe())
        print(f"Model: {'; '.join(model.steps for model in models)}", flush=True)

    outcomes = []
    comparisons = {}
    failures: list[Exception] = []
    for cv, folds in all_folds.items():
        runs = []
        for model in models:
            with _noting(failures, f"{model.name}, {cv}: "):
                runs.append(_run(inputs, model, cv, folds, leading, failures))
        outcomes += runs
        if len(runs) > 1:
            with _noting(failures):
                comparisons[cv] = _compare(inputs, runs, folds, next(iter(runs[0].fold_scores)))
                _save_comparison(args, cv, runs, comparisons[cv])
    if outcomes:
        _print(inputs, outcomes, comparisons, leading)
    if any(outcome.folder for outcome in outcomes):
        with _noting(failures if not all(outcome.reused for outcome in outcomes) else []):
            write_summary(args.out)
    if failures:
        raise ExceptionGroup("some of the work failed", failures)


@contextmanager
def _noting(failures: list[Exception], prefix: str = "") -> Iterator[None]:
    """Puts an error off until the other results are printed. An estimator may raise any kind."""
    try:
        yield
    except Exception as error:
        failures.append(ValueError(prefix + (str(error) or type(error).__name__)))


def _print(
    inputs: Inputs, outcomes: list[_Outcome], comparisons: dict[str, Comparison], leading: str
) -> None:
    args = inputs.args
    reports = [outcome.report for outcome in outcomes]
    if args.json:
        content = {"format_version": FORMAT_VERSION, "data": inputs.facts, "results": reports}
        listed = [_comparison_json(cv, comparison) for cv, comparison in comparisons.items()]
        content["comparisons"] = listed
        content["auc_comparisons"] = listed if _auc_leads(inputs, leading) else []
        print(to_json(content), end="")
        return
    table = make_table(reports, rare_class=_rare_class_decides(inputs, leading))
    print(printable(*str(table).split("\n")))
    for cv, comparison in comparisons.items():
        print(f"\nFolds: {cv}\n{comparison}")
    for outcome in outcomes:
        if outcome.folder:
            print("Reused" if outcome.reused else "Wrote", outcome.folder.path)
    if args.out and not can_plot():
        print(f"No plots were written: {NO_MATPLOTLIB}")


def _leading(inputs: Inputs, models: list[Model]) -> str:
    """The metric that heads the table, and by which the models are tuned, tested and compared."""
    if inputs.args.scoring or inputs.numbers:
        return _usual_metrics(inputs, models[0].estimator)[0]
    estimators = [model.estimator for model in models]
    return leading_metric(estimators, list(inputs.facts["classes"].values()))


def _rare_class_decides(inputs: Inputs, leading: str) -> bool:
    return not (inputs.args.scoring or inputs.numbers) and leading != "accuracy"


def _auc_leads(inputs: Inputs, leading: str) -> bool:
    return _rare_class_decides(inputs, leading) and leading.startswith("roc_auc")


def _metrics(inputs: Inputs, model: Any, leading: str) -> list[str]:
    return list(dict.fromkeys([leading, *_usual_metrics(inputs, model)]))


def _usual_metrics(inputs: Inputs, model: Any) -> list[str]:
    if typed := inputs.args.scoring:
        names = (name.strip().lower() for text in typed for name in text.split(","))
        many = {"auc": "roc_auc_ovr"} if inputs.positive is None and not inputs.numbers else {}
        return [many.get(name) or full_name(name) for name in names]
    if inputs.numbers:
        return ["rmse", "press", "q2"]
    if inputs.positive is None:
        return _CLASS_METRICS + ["roc_auc_ovr"] * always_has(model, "predict_proba")
    ranks = always_has(model, "decision_function") or always_has(model, "predict_proba")
    return _CLASS_METRICS + ["roc_auc"] * ranks


def _folder(inputs: Inputs, model: Model, cv: str, leading: str) -> ResultFolder | None:
    args = inputs.args
    facts = inputs.facts
    if not args.out:
        return None
    stored = args.folds and hashlib.sha256((args.folds / MANIFEST).read_bytes()).hexdigest()
    settings = {"model": model.name, "steps": model.steps, "cv": cv, "stored_folds": stored}
    settings |= {
        name: getattr(args, name)
        for name in ("seed", "undersample", "no_scale", "verify", "grid", "permutations")
    }
    metrics = _metrics(inputs, model.estimator, leading)
    settings |= {"task": facts["task"], "scoring": metrics}
    # fastcv 0.1 worked these out in another way, so its folders keep their names, and stay.
    if any(name.startswith(("roc_auc", "average_precision")) for name in metrics):
        settings["ranking"] = "comparable scores"
    if (args.grid or args.permutations) and not is_row_mean(leading):
        settings["tuned_and_tested"] = "pooled"
    reading = stored_reading(args)
    if args.spellings == "merge":  # any file that reads without the flag reads the same with it
        del reading["spellings"]
    return ResultFolder(args.out, facts, settings | {"reading": reading})


def _run(
    inputs: Inputs, model: Model, cv: str, folds: Folds, leading: str, failures: list[Exception]
) -> _Outcome:
    args = inputs.args
    data = inputs.data
    metrics = _metrics(inputs, model.estimator, leading)
    folder = _folder(inputs, model, cv, leading)
    if folder and args.force:
        folder.check_replaceable()
    elif folder and (found := folder.stored()):
        return _Outcome(*found, folder, reused=True)
    press = inputs.numbers and "press" in metrics
    request = read_inputs(model.estimator, data.X, inputs.y, folds, data.groups, None, None)
    journal = folder.journal(args.force) if folder else None
    scoring = [name for name in metrics if not (press and name == "press")] or "rmse"
    request = request.with_options(n_jobs=args.jobs, journal=journal)
    result = evaluate_request(request, scoring, inputs.positive, args.verify, time.perf_counter())
    report = make_report(model, cv, result, press, _auc_leads(inputs, leading))
    report["undersampled"] = (
        read_manifest(args.folds)["undersample"] if args.folds else args.undersample
    )
    if args.permutations:
        report["permutation_test"] = permutation_test(inputs, model.estimator, cv, leading)
    squared_errors = result._squared_errors() if inputs.numbers else None
    written = None
    if folder and journal:
        with _noting(failures):
            folder.write(data, folds, result._named(model.name), report)
            journal.discard()
            written = folder
    return _Outcome(report, result.fold_scores, written, squared_errors=squared_errors)


def _compare(inputs: Inputs, runs: list[_Outcome], folds: Folds, metric: str) -> Comparison:
    gaps = Gaps(
        name=metric,
        metric=metric_named(metric, len(inputs.facts["classes"] or ())),
        folds=folds,
        labels=None if inputs.numbers else inputs.y,
        numbers=inputs.y if inputs.numbers else None,
        groups=inputs.data.groups,
    )
    entries = {}
    for run in runs:
        pooled = run.report["scores"][metric]["pooled"]
        squares = None
        if of_squared_errors(gaps.metric):
            squares = (
                run.folder.squared_errors(folds)
                if run.reused and run.folder
                else run.squared_errors
            )
        entries[run.report["model"]] = Entry(
            fold_scores=run.fold_scores[metric],
            pooled=math.nan if pooled is None else pooled,
            squared_errors=squares,
        )
    return compare_scores(entries, gaps)


def _save_comparison(
    args: Namespace, cv: str, runs: list[_Outcome], comparison: Comparison
) -> None:
    members = [run.folder.path.name for run in runs if run.folder]
    if len(members) == len(runs) and can_plot():
        metric = METRICS.get(comparison.metric)
        gaps_are_plain = metric is not None and metric.row_mean
        # The picture of fastcv 0.1 showed the mean of the folds' differences.
        identity = members if gaps_are_plain else [members, "pooled"]
        picture = args.out / f"{folder_name(['comparison', cv], identity)}.png"
        if args.force or not picture.exists():
            with atomically(picture) as path:
                save_plot(path, comparison.plot)


def _comparison_json(cv: str, comparison: Comparison) -> dict[str, Any]:
    pairs = [
        {name: value if isinstance(value, str) else finite(value) for name, value in pair.items()}
        for pair in comparison.differences.to_dict("records")
    ]
    about = {"metric": comparison.metric, "test": comparison.test, "reason": comparison.reason}
    return {"cv": cv, **about, "pairs": pairs}
