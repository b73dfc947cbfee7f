"""``retune``: a new decision for a saved classifier, from the held-out scores that its fit kept or from recent rows."""

import copy
from dataclasses import replace
from typing import Any

import pandas as pd
from sklearn.pipeline import Pipeline

from metricfit._caller import note
from metricfit._checks import listing
from metricfit.estimators._table_model import TableModel
from metricfit.files._costs import read_costs
from metricfit.metrics import Metric, get
from metricfit.model.schema._labels import as_target
from metricfit.report._goal import Goal
from metricfit.report._results import TextTable, constraint_cells
from metricfit.tasks._labelled import check_metric_fits, in_order
from metricfit.tasks._saved import SavedClassifier
from metricfit.tasks._task import CommandOptions, Fitted
from metricfit.tasks._watch import watched


def retune(saved: Any, options: CommandOptions) -> Fitted:
    if not options.given("metric", "costs", "gains", "confidence", "prevalence") and not options.data:
        raise ValueError("Nothing would change; pass --data, --metric, --costs, --gains, --confidence or --prevalence.")
    if not options.data and (flags := options.given("target", "weight", "split_by")):
        raise ValueError(f"--{min(flags).replace('_', '-')} names a column of recent rows; pass their file as --data.")
    if not hasattr(saved[-1] if isinstance(saved, Pipeline) else saved, "retune") or hasattr(saved, "estimators_"):
        raise ValueError(
            f"{options.model_file} is no classifier of one target for a metric or costs, so it "
            "cannot be retuned; fit again."
        )
    old = SavedClassifier(saved)
    classifier = old.classifier
    encoder = copy.copy(old.encoder)
    metric: Metric | None = None
    if cost_file := options.costs or options.gains:
        is_gains = options.gains is not None
        columns = list(encoder.schema_.number_columns)
        metric = read_costs(cost_file, old.goal.classes.tolist(), options.reading, columns, is_gains)
        encoder.conventions_ = replace(encoder.conventions_, gains=is_gains)
    elif options.metric is not None:
        metric = _new_metric(old, classifier, options)
        encoder.conventions_ = replace(encoder.conventions_, gains=False)
    if options.levels is not None and not (metric and metric.is_ordered):
        raise ValueError("--levels orders the classes for --metric absolute, squared or qwk; pass one of those.")

    recent = _recent(old, metric, options) if options.data else {}
    retuned = watched(saved).retune(
        metric, confidence=options.confidence, prevalence=_prevalence(old.goal, options), **recent
    )
    pipeline = TableModel.of(encoder, retuned) if old.has_encoder else retuned
    policy, is_labelled = retuned._policy, recent.get("y") is not None
    kind = "recent" if policy.recent else "training" if policy.decided_on.n_trained else "held-out"
    rows = f"{policy.decided_on.n_rows} {kind} rows"
    if recent and not is_labelled and policy.class_ratios is not classifier._policy.class_ratios:
        note("The classes have new shares, which explains how the rows differ, so the decision follows those.")
    if policy.needs_costs and not is_labelled:
        note("The model keeps no columns of its held-out rows, so `metricfit evaluate` must tell what these costs are.")
        return Fitted(pipeline, rows, [])
    if policy.score is None:  # the decision is still that of training
        return Fitted(pipeline, rows, [])
    goal = SavedClassifier(pipeline).goal
    value = goal.sign * retuned.held_out_score_ + 0.0
    cells = constraint_cells(retuned.constraints_)
    footnote = "These rows set the decision; `metricfit evaluate` judges it on new ones."
    if policy.class_ratios is not None:
        states = {True: "if only the base rate changed", False: "unproven"}
        cells = [f"{report['value']:.4f} {states[report['met']]}" for report in retuned.constraints_]
        footnote = "These figures assume that only the base rate has changed. --data with recent labels does not."
    table = TextTable(
        [rows, goal.heading, *(report["constraint"] for report in retuned.constraints_)],
        [[options.output, f"{value:.4f}", *cells]],
        footnote,
    )
    return Fitted(pipeline, rows, [table])


def _recent(old: SavedClassifier, metric: Metric | None, options: CommandOptions) -> dict[str, Any]:
    """Return the rows of ``--data`` as arguments of ``retune``."""
    if metric is not None:  # the rows must bring the costs and the groups that the new metric needs
        old = copy.copy(old)
        old.goal = replace(old.goal, metric=metric)
        old.sensitive = list(old.classifier.groups_.index.names) if metric.needs_groups else []
    inputs, cases = old.recent(options)
    if cases.y is None and (flags := options.given("weight", "split_by")):
        raise ValueError(f"--{min(flags).replace('_', '-')} has no effect, since {options.data} has no labels.")
    if cases.y is None:
        return {"X": inputs.raw}
    told = {"sample_weight": cases.weights, "costs": inputs.costs, "sensitive_features": inputs.groups}
    return {"X": inputs.raw, "y": cases.y, "groups": cases.groups, **told}


def _new_metric(old: SavedClassifier, classifier: Any, options: CommandOptions) -> Metric:
    metric = get(str(options.metric))
    target = str(old.encoder.target)
    check_metric_fits(metric, old.goal.classes, target)
    if metric.needs_groups and classifier.groups_ is None:
        raise ValueError(f"{options.model_file} knows no groups; fit again with --sensitive and this metric.")
    if metric.is_ordered:
        return in_order(metric, options.levels, old.goal.classes, target)
    return metric.with_pos_label(old.goal.pos_label)


def _prevalence(goal: Goal, options: CommandOptions) -> dict[Any, float] | None:
    """Return each class's share, given that of the positive class or a list such as a=0.7,b=0.2,c=0.1."""
    if options.prevalence is None:
        return None
    classes = goal.classes.tolist()
    names, _, numbers = zip(*(part.rpartition("=") for part in options.prevalence.split(",")), strict=True)
    shares = pd.to_numeric(pd.Series(numbers), errors="coerce").tolist()
    labels = as_target(pd.Series(names), classes).tolist()
    if names == ("",) and len(classes) == 2:
        labels = [classes[goal.positive], classes[1 - goal.positive]]
        shares.append(1 - shares[0])
    if sorted(map(str, labels)) != sorted(map(str, classes)) or not (min(shares) > 0 and abs(sum(shares) - 1) < 1e-6):
        raise ValueError(
            f"--prevalence is {options.prevalence!r}; pass the positive class's share, such as 0.05, or shares such as "
            f"a=0.7,b=0.3 for {listing(classes)}, which add up to 1."
        )
    return dict(zip(labels, shares, strict=True))
