"""``fit``, ``predict`` and ``evaluate`` for a table of candidate pairs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone

from metricfit._caller import note
from metricfit._checks import Array, Floats, Ints, naming
from metricfit.decisions._constraints import shortfall
from metricfit.decisions._links import link_metric
from metricfit.estimators.matcher._matcher import Matcher
from metricfit.estimators.matcher._table import PairColumns, PairLines, PairTable
from metricfit.games.matching._decoding import assign
from metricfit.games.matching._network import Network
from metricfit.metrics import get
from metricfit.metrics._shares import for_share
from metricfit.model.schema._cells import fold
from metricfit.report._cases import Cases
from metricfit.report._classifiers import logistic_regression
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import MIN_UNITS, LabelJudge
from metricfit.report._results import TextTable
from metricfit.report._validation import OURS, Answerer, Dataset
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
from metricfit.tasks._task import CHOOSING, READING, CommandOptions, Evaluated, Fitted
from metricfit.tasks._validation import cross_validate, evaluation, results_of

TAKES = {
    "fit": READING | CHOOSING | {"group", "left", "right", "metric", "confidence", "model", "C", "smoothing", "seed"},
    "predict": READING | {"id"},
    "evaluate": READING | {"target"},
}
NEEDS = ("target", "left", "right")

_MEANS_MATCH = ("1", "true", "yes", "y", "match")


class LinkJudge(LabelJudge):
    """Judges whether each pair is a link. Accuracy is the share of left items whose pairs are all right."""

    unit = "pairs"

    @classmethod
    def of(cls, model: PairTable, lines: PairLines, y: Array, seed: int = 0) -> "LinkJudge":
        linked = (y == model.labels[1]).astype(np.intp)
        lines.partners(linked == 1)  # it refuses an item that is matched twice
        goal = Goal(link_metric(model.matcher.metric) or get("accuracy"), np.arange(2))
        return cls(goal, Cases(linked, groups=_separate_parts(lines), items=lines.pairs.rows), seed)

    @property
    def is_mean(self) -> bool:
        return not self.goal.metric.is_binary

    def row_values(self, answers: Answers) -> tuple[Floats, Floats]:
        left = np.asarray(self.cases.items)
        return (np.bincount(left, answers.actions != self.cases.y) == 0)[left] * 1.0, 1 / np.bincount(left)[left]

    def details(self, answers: Answers) -> dict[str, float]:
        return self.figures(
            answers, [name for name in ("accuracy", "precision", "recall", "f1") if name != self.goal.heading]
        )

    def figures(self, answers: Answers, names: Sequence[str]) -> dict[str, float]:
        return {name: replace(self, goal=Goal(get(name), np.arange(2))).value(answers) for name in names}

    def constant_rules(self) -> dict[str, Answers]:
        return {}


def _separate_parts(lines: PairLines) -> Ints:
    """Number the parts that a fold keeps whole: the examples or, if those are few, the sets that share no item.

    If most pairs hang together, a model of the others would say nothing, so each left item is a part.
    """
    pairs = lines.pairs
    if len(lines.candidates) >= MIN_UNITS:
        return lines.candidates.owners[pairs.rows]
    n_items = pairs.n_rows + pairs.n_columns
    graph = sparse.csr_array((np.ones(len(pairs.rows)), (pairs.rows, pairs.n_rows + pairs.columns)), (n_items, n_items))
    parts = connected_components(graph, directed=False)[1][pairs.rows]
    return parts if np.bincount(parts).max() < len(parts) / 2 else pairs.rows


def _links(lines: PairLines, partners: Ints) -> Answers:
    return Answers((partners[lines.pairs.rows] == lines.pairs.columns).astype(np.intp))


def fit(options: CommandOptions) -> Fitted:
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
    matcher.verbose = 0
    return Fitted(fitted, f"all {len(y)} pairs", *_validate(fitted, table, y, options))


def _labels(y: Array, target: str, positive: str | None) -> list[Any]:
    """Return the label of a wrong pair, then that of a match."""
    classes, counts = two_classes(y, target, "matching needs one label for a match and one for a wrong pair")
    usual = [label for label in classes.tolist() if fold(label) in _MEANS_MATCH]
    match = usual[0] if len(usual) == 1 and positive is None else positive_class(classes, counts, positive)
    return sorted(classes.tolist(), key=lambda label: label == match)


def _validate(
    model: PairTable, table: pd.DataFrame, y: Array, options: CommandOptions
) -> tuple[list[TextTable], str | None]:
    every_line, matcher = model.lines(table), model.matcher
    judge = LinkJudge.of(model, every_line, y, options.seed or 0)
    # Left items that are parted from their competitors may have to stay unmatched.
    partial = bool(np.isfinite(matcher.unmatched_score_)) or judge.cases.groups is judge.cases.items

    def lines_of(rows: Dataset) -> PairLines:
        return PairLines(every_line.identifiers.iloc[rows.numbers], model.columns, rows.matrix)

    def ours(training: Dataset) -> Answerer:
        twin = clone(matcher).set_params(metric=for_share(get(matcher.metric), training.share), allow_unmatched=partial)
        known = lines_of(training)
        twin._fit(known.candidates, known.partners(training.cases.y == 1))
        return lambda new: _links(lines := lines_of(new), twin._decide(lines.candidates).partners)

    def rival(training: Dataset) -> Answerer:
        logistic = logistic_regression(matcher.C).fit(training.matrix, training.cases.y)
        known, own = lines_of(training), judge[training.numbers]

        def assigned(rows: Dataset, lines: PairLines, threshold: float) -> Answers:
            scores = np.append(logistic.decision_function(rows.matrix), np.full(lines.pairs.n_rows, threshold))
            return _links(lines, assign(Network(lines.pairs, partial), scores))

        def merit(threshold: float) -> tuple[float, float]:
            """Rank a threshold by the training pairs: by how far it misses the constraints, then by the metric."""
            answers = assigned(training, known, threshold)
            return -shortfall(own.constraints(answers)), own.goal.sign * own.value(answers)

        threshold = max(np.arange(-5, 5.1, 0.5), key=merit) if partial else 0
        return lambda new: assigned(new, lines_of(new), threshold)

    rows = Dataset(judge.cases, model.encoder.read(table), model.encoder)
    contenders = {OURS: ours, "logistic regression, then assignment": rival}
    return results_of(cross_validate(contenders, rows, judge, options), rows, options)


def _as_table(saved: PairTable | Matcher, model: str) -> PairTable:
    if not isinstance(saved, PairTable):
        raise ValueError(
            f"{model} was saved from Python and knows no column names; use it from Python, or fit from a table with "
            "--left and --right."
        )
    return saved


def predict(saved: PairTable | Matcher, options: CommandOptions) -> Iterator[pd.DataFrame]:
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


def evaluate(saved: PairTable | Matcher, options: CommandOptions) -> Evaluated:
    saved = _as_table(saved, options.model_file)
    table, target = read_labelled(saved.encoder, options, saved.columns.names)
    table, y = labelled_rows(table, target, saved.encoder.conventions_.exact_labels, saved.labels)
    with naming(options.data):
        check_seen(table, target, y, saved.labels)
        note_unseen(saved.encoder, table)
        lines = saved.lines(table)
        judge = LinkJudge.of(saved, lines, y)
    answers = _links(lines, saved.matcher._decide(lines.candidates).partners)
    result = evaluation(judge, answers, options.model_file)
    result.record.update(judge.figures(answers, ("precision", "recall", "f1")))
    result.record.update(n_groups=len(lines.candidates), n_left=lines.pairs.n_rows)
    return result
