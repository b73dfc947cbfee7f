"""``fit``, ``predict`` and ``evaluate`` for a table of candidate pairs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from metricfit._checks import Array
from metricfit._model_files import save
from metricfit.cli._columns import (
    check_seen,
    describe_columns,
    dropped_columns,
    find_column,
    labelled_rows,
    naming_file,
    new_encoder,
    note_unseen,
    positive_class,
    read_for,
    read_labelled,
    two_classes,
)
from metricfit.cli._messages import note, note_none_held_out, print_evaluation, print_table, verbosity
from metricfit.cli._output import check_output, write_table
from metricfit.estimators.matcher._matcher import Matcher
from metricfit.estimators.matcher._table import PairColumns, PairTable
from metricfit.report._matching_holdout import compare_links, held_out_lines, judge_links
from metricfit.tables._cells import fold
from metricfit.tables._read import ReadOptions, read_table

_MEANS_MATCH = ("1", "true", "yes", "y", "match")
_MIN_HELD_OUT = 10


def run_fit(
    data: str,
    target: str,
    output: str,
    left: str,
    right: str,
    group: str | None = None,
    positive: str | None = None,
    drop: Sequence[str] = (),
    keep: Sequence[str] = (),
    model: str = "matching",
    C: float = 1.0,
    smoothing: float | None = None,
    seed: int = 0,
    **reading: Any,
) -> None:
    if model != "matching":
        raise ValueError(f"--group, --left and --right are for matching; leave out --model {model}.")
    check_output(output, data)
    matcher = Matcher(C=C, verbose=verbosity())
    if smoothing is not None:
        matcher.smoothing = smoothing
    matcher._check_parameters()

    options = ReadOptions(**reading)
    table = read_table(data, options, [target, left, right, *filter(None, [group])], note=note)
    target = find_column(table, target, data, "--target")
    columns = PairColumns(
        None if group is None else find_column(table, group, data, "--group"),
        find_column(table, left, data, "--left"),
        find_column(table, right, data, "--right"),
    )
    if len({target, *columns.names}) <= len(columns.names):
        raise ValueError("--target, --group, --left and --right must each name a different column.")
    unused = {*dropped_columns(table, drop, data, target), *columns.names}
    table, y = labelled_rows(table, target)
    with naming_file(data):
        encoder = new_encoder(table, target, keep, data, options).fit(table.drop(columns=list(unused)))
        fitted = PairTable(encoder, matcher, columns, _labels(y, target, positive)).fit(table, y)
    describe_columns(encoder, len(y))
    if math.isinf(matcher.unmatched_score_):
        note("One side is always matched in full, so predictions will have as many pairs as possible.")
    _show_held_out(fitted, table, y, seed)
    matcher.verbose = 0
    save(fitted, output)
    note(f"Saved {output}, fitted on all {len(y)} pairs.")


def _labels(y: Array, target: str, positive: str | None) -> list[Any]:
    """Return the label of a wrong pair, then that of a match."""
    classes, counts = two_classes(y, target, "matching needs one label for a match and one for a wrong pair")
    usual = [label for label in classes.tolist() if fold(label) in _MEANS_MATCH]
    match = usual[0] if len(usual) == 1 and positive is None else positive_class(classes, counts, positive)
    return sorted(classes.tolist(), key=lambda label: label == match)


def _show_held_out(fitted: PairTable, table: pd.DataFrame, y: Array, seed: int) -> None:
    test = held_out_lines(fitted.lines(table).pairs, seed)
    try:
        results = compare_links(fitted, table, y, test) if test.sum() >= _MIN_HELD_OUT else {}
    except ValueError:  # the whole table is sound, so the rest of it leaves nothing to learn
        results = {}
    if results:
        _print_results(f"{test.sum()} held-out pairs", results)
        note("Accuracy is the share of left items with the right answer. It comes from one split, so it is noisy.")
    else:
        note_none_held_out("separate examples")


def _print_results(title: str, results: Mapping[str, Mapping[str, float]]) -> None:
    rows = [[name, *(f"{value:.4f}" for value in found.values())] for name, found in results.items()]
    print_table([title, *next(iter(results.values()))], rows)


def _as_table(saved: PairTable | Matcher, model: str) -> PairTable:
    if not isinstance(saved, PairTable):
        raise ValueError(
            f"{model} was saved from Python and knows no column names; use it from Python, or fit from a table with "
            "--left and --right."
        )
    return saved


def run_predict(saved: PairTable | Matcher, model: str, data: str, output: str = "-", **reading: Any) -> None:
    check_output(output, model, data)
    saved = _as_table(saved, model)
    table = read_for(saved.encoder, data, saved.columns.names, reading)
    with naming_file(data):
        note_unseen(saved.encoder, table)
        lines = saved.lines(table)
        labels, marginals = saved.decide(lines)
    answers = pd.DataFrame({"prediction": labels}, index=table.index)
    if hasattr(saved.matcher, "predict_marginals"):
        answers["probability"] = marginals.round(6)
    identifiers = lines.identifiers.rename(columns={name: f"{name}_id" for name in answers})
    write_table(pd.concat([identifiers, answers], axis=1), output)


def run_evaluate(
    saved: PairTable | Matcher, model: str, data: str, target: str | None = None, as_json: bool = False, **reading: Any
) -> None:
    saved = _as_table(saved, model)
    table, target = read_labelled(saved.encoder, data, target, saved.columns.names, reading)
    table, y = labelled_rows(table, target, saved.labels)
    with naming_file(data):
        check_seen(table, target, y, saved.labels)
        note_unseen(saved.encoder, table)
        lines = saved.lines(table)
        found = judge_links(lines.partners(y == saved.labels[1]), saved.matcher._decide(lines.candidates).partners)
    if as_json:
        counts = {"n_groups": len(lines.candidates), "n_left": lines.pairs.n_rows}
        print_evaluation("accuracy", found.pop("accuracy"), True, len(y), **counts, **found)
    else:
        _print_results(f"{lines.pairs.n_rows} left items", {model: found})
