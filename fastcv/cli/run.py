"""`fastcv run`."""

from __future__ import annotations

import hashlib
import math
import time
from argparse import Namespace
from dataclasses import asdict, dataclass
from typing import Any

from fastcv.api.evaluate import evaluate_request
from fastcv.api.inputs import read_inputs
from fastcv.arrays import FloatArray
from fastcv.cli.files import FORMAT_VERSION, atomically, can_plot, save_plot, to_json
from fastcv.cli.fold_files import MANIFEST, read_manifest
from fastcv.cli.inputs import Task, describe, load, reading_of
from fastcv.cli.models import Spec, build, parse_spec, predicts_numbers
from fastcv.cli.report import finite, make_report, make_table
from fastcv.cli.result_folder import ResultFolder, folder_name
from fastcv.cli.tuning import check_permutable, permutation_test, with_searches
from fastcv.folds.folds import Folds
from fastcv.results.comparison import Comparison, compare_scores
from fastcv.results.plots import NO_MATPLOTLIB
from fastcv.runner.searches import always_has

_CLASS_METRICS = ["accuracy", "error_rate", "sensitivity", "specificity", "matthews_corrcoef"]


@dataclass(frozen=True)
class _Outcome:
    report: dict[str, Any]
    fold_scores: dict[str, FloatArray]
    folder: ResultFolder | None
    reused: bool = False


def command(args: Namespace) -> None:
    specs = [parse_spec(text) for text in dict.fromkeys(args.model or [])]
    if args.out and args.out.is_file():
        raise ValueError(f"--out needs a folder, and {args.out} is a file")
    data = load(args)
    task = Task(data, predicts_numbers(specs, data))
    specs = specs or [parse_spec("ridge" if task.numbers else "logistic")]
    models = [build(spec, data, task.numbers, args.seed, not args.no_scale) for spec in specs]
    first_metric = _metrics(args, task, models[0][0])[0]
    if args.grid:
        models = with_searches(args, task, specs, models, first_metric)
    names = ["stored"] if args.folds else dict.fromkeys(args.cv or [args.default_cv])
    all_folds, facts = {cv: task.folds(args, cv) for cv in names}, task.facts()
    for folds in all_folds.values() if args.permutations else ():
        check_permutable(task, folds, first_metric)
    if not args.json:
        print(describe(args.file, facts))
        print(f"Model: {'; '.join(steps for _, steps in models)}", flush=True)

    outcomes, comparisons = [], {}
    for cv, folds in all_folds.items():
        runs = []
        for spec, model in zip(specs, models, strict=True):
            try:
                runs.append(_run(args, task, facts, spec, *model, cv, folds))
            except ValueError as error:
                raise ValueError(f"{spec.text}, {cv}: {error}") from error
        outcomes += runs
        if len(runs) > 1:
            comparisons[cv] = _compare(args, cv, runs, folds)

    reports = [outcome.report for outcome in outcomes]
    if args.json:
        content = {"format_version": FORMAT_VERSION, "data": facts, "results": reports}
        listed = [_comparison_json(cv, comparison) for cv, comparison in comparisons.items()]
        print(to_json({**content, "comparisons": listed}), end="")
        return
    print(make_table(reports))
    for cv, comparison in comparisons.items():
        print(f"\nFolds: {cv}\n{comparison}")
    for outcome in outcomes:
        if outcome.folder:
            print("Reused" if outcome.reused else "Wrote", outcome.folder.path)
    if args.out and not can_plot():
        print(f"No plots were written: {NO_MATPLOTLIB}")


def _metrics(args: Namespace, task: Task, model: Any) -> list[str]:
    if args.scoring:
        names = (name.strip().lower() for text in args.scoring for name in text.split(","))
        return list(
            dict.fromkeys({"mcc": "matthews_corrcoef", "auc": "roc_auc"}.get(n, n) for n in names)
        )
    if task.numbers:
        return ["rmse", "press", "q2"]
    if task.positive is None:
        return _CLASS_METRICS + ["roc_auc_ovr"] * always_has(model, "predict_proba")
    ranks = always_has(model, "decision_function") or always_has(model, "predict_proba")
    return _CLASS_METRICS + ["roc_auc"] * ranks


def _run(
    args: Namespace,
    task: Task,
    facts: dict[str, Any],
    spec: Spec,
    model: Any,
    steps: str,
    cv: str,
    folds: Folds,
) -> _Outcome:
    metrics, folder = _metrics(args, task, model), None
    if args.out:
        stored = args.folds and hashlib.sha256((args.folds / MANIFEST).read_bytes()).hexdigest()
        settings = {"model": spec.text, "steps": steps, "cv": cv, "stored_folds": stored}
        settings |= {
            name: getattr(args, name)
            for name in ("seed", "undersample", "no_scale", "verify", "grid", "permutations")
        }
        settings |= {"task": facts["task"], "scoring": metrics, "reading": asdict(reading_of(args))}
        folder = ResultFolder(args.out, facts, settings)
        if args.force:
            folder.check_replaceable()
        elif found := folder.stored():
            return _Outcome(*found, folder, reused=True)
    press = task.numbers and "press" in metrics
    request = read_inputs(model, task.data.X, task.y, folds, task.data.groups, None, None)
    journal = folder.journal(args.force) if folder else None
    scoring = [name for name in metrics if not (press and name == "press")] or "rmse"
    request = request.with_options(n_jobs=args.jobs, journal=journal)
    result = evaluate_request(request, scoring, task.positive, args.verify, time.perf_counter())
    report = make_report(spec.text, steps, cv, result, press)
    report["undersampled"] = (
        read_manifest(args.folds)["undersample"] if args.folds else args.undersample
    )
    if args.permutations:
        report["permutation_test"] = permutation_test(args, task, model, cv, metrics[0])
    if folder and journal:
        folder.write(task.data, folds, result, report)
        journal.discard()
    return _Outcome(report, result.fold_scores, folder)


def _compare(args: Namespace, cv: str, runs: list[_Outcome], folds: Folds) -> Comparison:
    metric = next(iter(runs[0].fold_scores))
    scores = {run.report["model"]: run.fold_scores[metric] for run in runs}
    pooled = {run.report["model"]: run.report["scores"][metric]["pooled"] for run in runs}
    pooled = {name: math.nan if value is None else value for name, value in pooled.items()}
    comparison = compare_scores(scores, metric, folds, pooled)
    if args.out and can_plot():
        members = [run.folder.path.name for run in runs if run.folder]
        picture = args.out / f"{folder_name(['comparison', cv], members)}.png"
        if args.force or not picture.exists():
            with atomically(picture) as path:
                save_plot(path, comparison.plot)
    return comparison


def _comparison_json(cv: str, comparison: Comparison) -> dict[str, Any]:
    pairs = [
        {name: value if isinstance(value, str) else finite(value) for name, value in pair.items()}
        for pair in comparison.differences.to_dict("records")
    ]
    about = {"metric": comparison.metric, "test": comparison.test, "reason": comparison.reason}
    return {"cv": cv, **about, "pairs": pairs}
