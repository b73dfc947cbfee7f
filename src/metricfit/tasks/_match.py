"""``fit``, ``predict`` and ``evaluate`` for a table of candidate pairs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from metricfit._caller import note
from metricfit._checks import Array, naming
from metricfit.decisions._links import link_metric
from metricfit.estimators.matcher._matcher import Matcher
from metricfit.estimators.matcher._table import PairColumns, PairTable
from metricfit.model.schema._cells import fold
from metricfit.report._matching_holdout import LinkResult, compare_links, held_out_lines, judge_links, metric_key
from metricfit.report._results import Table, constraint_cells
from metricfit.tasks._reading import (
    find_column,
    fit_encoder,
    note_unseen,
    read_labelled,
    read_new_rows,
    read_training,
    with_ids,
)
from metricfit.tasks._target import check_seen, labelled_rows, positive_class, two_classes
from metricfit.tasks._task import CHOOSING, READING, Evaluation, Fitted, Options, evaluation_record, note_none_held_out

SAVED = (PairTable, Matcher)
TAKES = {
    "fit": READING | CHOOSING | {"group", "left", "right", "metric", "confidence", "model", "C", "smoothing", "seed"},
    "predict": READING | {"id"},
    "evaluate": READING | {"target"},
}
NEEDS = ("target", "left", "right")

_MEANS_MATCH = ("1", "true", "yes", "y", "match")
_MIN_HELD_OUT = 10


def fit(options: Options) -> Fitted:
    if options.model not in (None, "matching"):
        raise ValueError(f"--group, --left and --right are for matching; leave out --model {options.model}.")
    matcher = Matcher(**options.given("metric", "confidence", "C", "smoothing", "verbose"))
    matcher._check_parameters()

    data = options.data
    named = options.given("target", "group", "left", "right")
    table = read_training(options, named.values())
    named = {option: find_column(table, name, data, f"--{option}") for option, name in named.items()}
    if len(set(named.values())) < len(named):
        raise ValueError("--target, --group, --left and --right must each name a different column.")
    target = named["target"]
    columns = PairColumns(named.get("group"), named["left"], named["right"])
    table, y = labelled_rows(table, target, options.exact_labels)
    encoder = fit_encoder(table, target, replace(options, drop=(*options.drop, *columns.names)))
    with naming(data):
        fitted = PairTable(encoder, matcher, columns, _labels(y, target, options.positive)).fit(table, y)
    if math.isinf(matcher.unmatched_score_):
        note("One side is always matched in full, so predictions will have as many pairs as possible.")
    held_out = _held_out(fitted, table, y, options.seed or 0)
    matcher.verbose = 0
    return Fitted(fitted, held_out, f"all {len(y)} pairs")


def _labels(y: Array, target: str, positive: str | None) -> list[Any]:
    """Return the label of a wrong pair, then that of a match."""
    classes, counts = two_classes(y, target, "matching needs one label for a match and one for a wrong pair")
    usual = [label for label in classes.tolist() if fold(label) in _MEANS_MATCH]
    match = usual[0] if len(usual) == 1 and positive is None else positive_class(classes, counts, positive)
    return sorted(classes.tolist(), key=lambda label: label == match)


def _held_out(fitted: PairTable, table: pd.DataFrame, y: Array, seed: int) -> list[Table]:
    test = held_out_lines(fitted.lines(table).pairs, seed)
    try:
        results = compare_links(fitted, table, y, test) if test.sum() >= _MIN_HELD_OUT else {}
    except ValueError:  # the whole table is sound, so the rest of it leaves nothing to learn
        results = {}
    if not results:
        note_none_held_out("separate examples")
        return []
    footnote = "Accuracy is the share of left items with the right answer. It comes from one split, so it is noisy."
    return [_results_table(f"{test.sum()} held-out pairs", results, footnote)]


def _results_table(title: str, results: Mapping[str, LinkResult], footnote: str = "") -> Table:
    rows = [
        [name, *(f"{value:.4f}" for value in values.values()), *constraint_cells(constraints)]
        for name, (values, constraints) in results.items()
    ]
    values, constraints = next(iter(results.values()))
    return Table([title, *values, *(report["constraint"] for report in constraints)], rows, footnote)


def _as_table(saved: PairTable | Matcher, model: str) -> PairTable:
    if not isinstance(saved, PairTable):
        raise ValueError(
            f"{model} was saved from Python and knows no column names; use it from Python, or fit from a table with "
            "--left and --right."
        )
    return saved


def predict(saved: PairTable | Matcher, options: Options) -> Iterator[pd.DataFrame]:
    saved = _as_table(saved, options.model_file)
    [(table, ids)] = read_new_rows(saved.encoder, options, saved.columns.names, whole=True)
    with naming(options.data):
        note_unseen(saved.encoder, table)
        lines = saved.lines(table)
        labels, marginals = saved.decide(lines)
    answers = {"prediction": labels}
    if hasattr(saved.matcher, "predict_marginals"):
        answers["probability"] = marginals.round(6)
    yield with_ids(ids.assign(**lines.identifiers), answers)


def evaluate(saved: PairTable | Matcher, options: Options) -> Evaluation:
    saved = _as_table(saved, options.model_file)
    table, target = read_labelled(saved.encoder, options, saved.columns.names)
    table, y = labelled_rows(table, target, saved.encoder.conventions_.exact_labels, saved.labels)
    with naming(options.data):
        check_seen(table, target, y, saved.labels)
        note_unseen(saved.encoder, table)
        lines = saved.lines(table)
        truth = lines.partners(y == saved.labels[1])
    metric = link_metric(saved.matcher.metric)
    result = judge_links(metric, lines.pairs, truth, saved.matcher._decide(lines.candidates).partners)
    record = evaluation_record(str(metric or "accuracy"), result.values[metric_key(metric)], True, len(y))
    record |= {"n_groups": len(lines.candidates), "n_left": lines.pairs.n_rows, "constraints": result.constraints}
    record |= {name: result.values[name] for name in ("precision", "recall", "f1")}
    return Evaluation(record, [_results_table(f"{lines.pairs.n_rows} left items", {options.model_file: result})])
