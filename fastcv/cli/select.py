"""`fastcv select`: selects features step by step, and scores the whole procedure.

The *path* is the selection on all rows, which compares subsets on inner folds. The *nested* score
repeats that selection inside each training fold of --cv, so no row helps to choose its features.
"""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fastcv.api.evaluate import evaluate
from fastcv.api.scoring import pooled
from fastcv.api.sequential import SequentialFeatureSelector
from fastcv.api.subsets import score_subsets
from fastcv.arrays import FloatArray
from fastcv.cli.files import (
    FORMAT_VERSION,
    atomically,
    can_plot,
    plot_and_table_paths,
    require_writable,
    save_plot,
    to_json,
)
from fastcv.cli.fold_files import read_manifest
from fastcv.cli.inputs import Inputs, load
from fastcv.cli.models import (
    BuiltModel,
    ModelSpec,
    build_model,
    default_spec,
    is_regression_task,
    parse_spec,
)
from fastcv.cli.report import Report, finite_or_none, headline_value, make_report
from fastcv.cli.score_table import further_tables, make_table, metric_title
from fastcv.cli.scoring import (
    choose_leading_metric,
    make_scoring,
    rare_class_decides,
    typed_metrics,
)
from fastcv.cli.selection_path import PathStep, SelectionPath
from fastcv.cli.table.raw_table import count_of
from fastcv.cli.terminal import printable
from fastcv.cli.tuning import INNER_CV, for_outer_folds
from fastcv.errors import warn
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import NEGATED
from fastcv.results.cv_result import CVResult
from fastcv.results.plots import NO_MATPLOTLIB
from fastcv.results.table import number
from fastcv.runner.plan.scorers import SINGLE, read_measures, require_scorer
from fastcv.runner.plan.target import read_target
from fastcv.runner.score.evaluation import response_metric

# A score near 1 that changes by less than this has changed only by rounding.
_ROUNDING = 1e-12
_LOSS_OF_SCORER = {scorer: loss for loss, scorer in NEGATED.items()}


def command(args: Namespace) -> None:
    """Check the flags and the file, print the path and the nested score, and write to --out."""
    inputs, spec = _read_inputs(args)
    model = build_model(spec, inputs)
    _check_feature_count(inputs)
    _check_components(args, spec, model)
    metric = _choose_metric(inputs, model)
    selector = _make_selector(inputs, model, metric)
    folds = inputs.folds(_cv_name(args))
    stem = f"{spec.name}_{args.direction}"
    plot_path, table_path = plot_and_table_paths(args.out, stem, force=args.force)
    if plot_path is not None:
        require_writable(plot_path.parent)
    if not args.json:
        print(inputs.describe())
        print(_describe_procedure(inputs, model, metric), flush=True)

    with inputs.workers():
        # This is quick, and comes first so that a model which can't be fitted stops all the rest.
        baseline = _report_on_all_features(inputs, model, metric, folds)
        path = _select_on_all_rows(inputs, selector, metric)
        if not args.json:
            _print_path(inputs, path)
        nested = _nested_report(inputs, model, selector, metric, folds)

    nested_score = headline_value(nested["scores"][path.metric])
    if args.json:
        _print_json(inputs, path, nested, baseline)
    else:
        _print_scores(path.metric, nested_score, nested, baseline)
    if table_path is not None:
        _write(args, table_path, path.write_csv)
    if plot_path is not None and can_plot():
        draw = partial(path.plot, nested_score=nested_score)
        _write(args, plot_path, partial(save_plot, draw=draw))
    elif plot_path is not None:
        warn(f"No plot was written: {NO_MATPLOTLIB}")


def _read_inputs(args: Namespace) -> tuple[Inputs, ModelSpec]:
    """Read the data file, and return it with the one model."""
    specs = [parse_spec(text) for text in dict.fromkeys(args.model or [])]
    if len(specs) > 1:
        raise ValueError(f"select takes one --model, and got {len(specs)}; run it once for each")
    data = load(args)
    if args.folds:  # the inner folds are thinned if the stored ones were
        args.undersample = read_manifest(args.folds)["undersample"]
    inputs = Inputs(args, data, is_regression=is_regression_task(specs, data))
    if len(inputs.class_counts) == 1:
        raise ValueError(f"the label {data.label!r} has only one class; name another with --label")
    return inputs, specs[0] if specs else default_spec(inputs)


def _cv_name(args: Namespace) -> str:
    """Return the kind of the outer folds, as `fastcv run` names it."""
    if args.folds:
        return "stored"
    return args.cv or args.default_cv


def _check_feature_count(inputs: Inputs) -> None:
    """Raise a ValueError unless the file has more columns of features than are to be selected."""
    args = inputs.args
    n_columns = inputs.data.X.shape[1]
    if n_columns == 1:
        raise ValueError(
            f"{args.file} has only one feature, so there is nothing to select; 'fastcv run' "
            "scores it"
        )
    if args.features is not None and args.features >= n_columns:
        encoded = "" if n_columns == inputs.data.n_features else " after one-hot encoding"
        raise ValueError(
            f"--features is {args.features:,}, and {args.file} has {n_columns:,} features"
            f"{encoded}; select at most {n_columns - 1:,}"
        )


def _check_components(args: Namespace, spec: ModelSpec, model: BuiltModel) -> None:
    """Raise a ValueError if the model has more components than the smallest subset has columns."""
    fewest_columns = 1
    if args.direction == "backward" and args.features is not None:
        fewest_columns = args.features
    for _, step in model.estimator.steps:
        n_components = getattr(step, "n_components", None)
        if isinstance(n_components, int) and n_components > fewest_columns:
            raise ValueError(
                f"{spec.text} has {n_components} components, so it needs as many features, and "
                f"this selection may try it on {fewest_columns}; use --direction backward with "
                f"--features {n_components} or more, or --model "
                f"{spec.name}:n_components={fewest_columns}"
            )


def _choose_metric(inputs: Inputs, model: BuiltModel) -> str:
    """Return the one metric. One that does not suit the label or the model is a ValueError."""
    if inputs.args.scoring and len(set(typed_metrics(inputs))) > 1:
        raise ValueError("select takes one metric in --scoring, to select by and to report")
    metric = choose_leading_metric(inputs, [model])
    metric = _LOSS_OF_SCORER.get(metric, metric)
    if metric == "press":
        raise ValueError("select has no PRESS; use --scoring mse, which selects the same features")
    target = read_target(model.estimator, inputs.y)
    reported = read_measures(model.estimator, metric, target)[SINGLE]
    response_metric(model.estimator, reported, target)
    selected_by = read_measures(model.estimator, _scoring(inputs, metric), target)[SINGLE]
    require_scorer(selected_by)
    return metric


def _scoring(inputs: Inputs, metric: str) -> str | Callable[..., float]:
    """Return the selector's `scoring`, from whose values `_natural_score` recovers the metric's."""
    if metric in ("rmse", "r2", "q2"):  # `make_scoring` would give the mean squared error
        return pooled(metric)
    return make_scoring(metric, inputs)


def _natural_score(metric: str, score: float) -> float:
    """Return the metric's value for a score of the selector, for which higher is always better."""
    if metric == "error_rate":
        return 1 - score
    if metric in NEGATED or metric.startswith("neg_"):
        return -score
    return score


def _natural_name(metric: str) -> str:
    """Return the name of the loss for a negated scorer of scikit-learn's, and else the metric's."""
    return metric.removeprefix("neg_")


def _make_selector(inputs: Inputs, model: BuiltModel, metric: str) -> SequentialFeatureSelector:
    """Return the selector. It holds the whole model, so each inner fold imputes and scales anew."""
    args = inputs.args
    rounding = _ROUNDING
    if inputs.is_regression:  # a label in small units has small losses
        rounding *= min(1.0, float(inputs.y.var()))
    return SequentialFeatureSelector(
        model.estimator,
        n_features_to_select=args.features or "auto",
        # A tie ends a forward selection and continues a backward one, so the smaller subset wins.
        tol=rounding if args.direction == "forward" else -rounding,
        direction=args.direction,
        floating=args.floating,
        scoring=_scoring(inputs, metric),
        cv=inputs.splitter(INNER_CV),
        n_jobs=args.jobs,
    )


def _describe_procedure(inputs: Inputs, model: BuiltModel, metric: str) -> str:
    """Return the model and the rule of the selection, as lines to print."""
    args = inputs.args
    title = metric_title(_natural_name(metric))
    direction = f"floating {args.direction}" if args.floating else args.direction
    if args.features is not None:
        end = f"to {count_of(args.features, 'feature')}"
    elif args.direction == "forward":
        end = "until no step improves it"
    else:
        end = "until every further step worsens it"
    lines = [
        f"Model: {model.steps}",
        f"Selection: {direction}, by {title} on {INNER_CV} inner folds, {end}",
    ]
    if rare_class_decides(inputs, metric):
        lines.append(f"A class is rare, so {title} is used; --scoring chooses another metric.")
    return printable(*lines)


def _select_on_all_rows(
    inputs: Inputs, selector: SequentialFeatureSelector, metric: str
) -> SelectionPath:
    """Fit the selector, and return its path with the file's names for the features."""
    data = inputs.data
    selector.fit(data.X, inputs.y, groups=data.groups)
    steps = []
    if selector.direction == "backward":
        score = _natural_score(metric, _inner_score_of_all_features(inputs, selector))
        steps.append(PathStep(0, "start", feature=None, n_features=data.X.shape[1], score=score))
    for line in selector.history_.itertuples():
        step = PathStep(
            step=line.Index,
            action=line.action,
            feature=data.feature_name(line.feature),
            n_features=line.n_features,
            score=_natural_score(metric, line.score),
        )
        steps.append(step)
    selected = [data.feature_name(column) for column in selector.get_support(indices=True)]
    return SelectionPath(_natural_name(metric), steps, selected)


def _inner_score_of_all_features(inputs: Inputs, selector: SequentialFeatureSelector) -> float:
    """Return the score from which a backward selection starts, which its history lacks."""
    fold_scores = score_subsets(
        selector.estimator,
        inputs.data.X,
        inputs.y,
        subsets=[slice(None)],
        cv=selector.cv,
        scoring=selector.scoring,
        groups=inputs.data.groups,
        n_jobs=selector.n_jobs,
    )
    return float(np.mean(fold_scores))


def _nested_report(
    inputs: Inputs,
    model: BuiltModel,
    selector: SequentialFeatureSelector,
    metric: str,
    folds: Folds,
) -> Report:
    """Cross-validate the model behind a copy of the fitted selector, and return the report."""
    inner_selector = for_outer_folds(clone(selector), inputs, folds)
    pipeline = Pipeline([("selector", inner_selector), *model.estimator.steps])
    # The outer folds take turns, because the selector in each of them uses all of --jobs.
    result = _evaluate(inputs, pipeline, inputs.data.X, metric, folds, n_jobs=1)
    # Nearly all the work is the selector's, so its engine is the one to name.
    reason = selector.reason_ if selector.engine_ == "refit" else None
    result = replace(result, engine=selector.engine_, reason=reason)
    procedure = BuiltModel("with selection", pipeline, steps=f"selection + {model.steps}")
    return _report(inputs, procedure, result, metric)


def _report_on_all_features(
    inputs: Inputs, model: BuiltModel, metric: str, folds: Folds
) -> Report | None:
    """Return the report of the model without selection, or None if only fewer columns fit."""
    args = inputs.args
    X = inputs.data.X
    try:
        result = _evaluate(inputs, model.estimator, X, metric, folds, n_jobs=args.jobs)
    except ValueError as error:
        if args.direction == "backward":
            raise
        # QDA, for one, fails on many columns. A model that also fails on one column raises here.
        _evaluate(inputs, model.estimator, X[:, :1], metric, folds, n_jobs=args.jobs)
        warn(f"{model.name} has no score on all features: {error}")
        return None
    return _report(inputs, replace(model, name="all features"), result, metric)


def _evaluate(
    inputs: Inputs,
    pipeline: Pipeline,
    X: FloatArray | sparse.csr_matrix,
    metric: str,
    folds: Folds,
    *,
    n_jobs: int | None,
) -> CVResult:
    """Cross-validate a pipeline on the outer folds."""
    return evaluate(
        pipeline,
        X,
        inputs.y,
        cv=folds,
        scoring=metric,
        groups=inputs.data.groups,
        pos_label=inputs.positive,
        n_jobs=n_jobs,
    )


def _report(inputs: Inputs, model: BuiltModel, result: CVResult, metric: str) -> Report:
    """Return a report as `fastcv run` makes it, with a negated scorer turned into its loss."""
    result = inputs.with_target_names(result)
    report = make_report(model, _cv_name(inputs.args), result, with_press=False, auc_leads=False)
    report["undersampled"] = inputs.args.undersample
    if metric.startswith("neg_"):
        score = report["scores"][metric]
        for part in ("mean", "pooled"):
            if score[part] is not None:
                score[part] = -score[part]
        report["scores"] = {_natural_name(metric): score}
        if report["optimism"]:
            report["optimism"] = {_natural_name(metric): _negated(report["optimism"][metric])}
        for line in report["target_scores"] or ():
            line["scores"] = _negated({_natural_name(metric): line["scores"][metric]})
    return report


def _negated(values: dict[str, float | None]) -> dict[str, float | None]:
    return {name: None if value is None else -value for name, value in values.items()}


def _print_path(inputs: Inputs, path: SelectionPath) -> None:
    """Print the path at once, since the nested score takes a selection for each fold."""
    print(f"\n{path.describe()}")
    is_at_limit = len(path.selected) == inputs.data.X.shape[1] - 1
    if is_at_limit and inputs.args.features is None:
        print("A selection always leaves out at least one feature, even if all of them help.")
    print(flush=True)


def _print_scores(
    metric: str, nested_score: float | None, nested: Report, baseline: Report | None
) -> None:
    """Print the nested score beside that of all features, and then the number to report."""
    reports = [nested] if baseline is None else [nested, baseline]
    table = replace(
        make_table(reports, has_rare_class=False),
        title="Nested cross-validation, which selects anew in each training fold",
    )
    print(printable(*str(table).rstrip().split("\n")))
    for further_table in further_tables(reports):
        print(printable("", *str(further_table).split("\n")))
    if nested_score is not None:
        print(f"\nReport the nested score: {metric_title(metric)} {number(nested_score)}")


def _print_json(
    inputs: Inputs, path: SelectionPath, nested: Report, baseline: Report | None
) -> None:
    """Print the data's facts, the path and both reports as one JSON object."""
    content = {
        "format_version": FORMAT_VERSION,
        "data": inputs.facts,
        "metric": path.metric,
        "direction": inputs.args.direction,
        "floating": inputs.args.floating,
        "path": [step._asdict() | {"score": finite_or_none(step.score)} for step in path.steps],
        "selected": path.selected,
        "nested": nested,
        "all_features": baseline,
    }
    print(to_json(content), end="")


def _write(args: Namespace, target: Path, write: Callable[[Path], None]) -> None:
    """Write a file whole or not at all, and say so unless the output is JSON."""
    with atomically(target) as staging:
        write(staging)
    if not args.json:
        print(f"Wrote {target}")
