"""``fit``, ``predict`` and ``evaluate`` for sentences in CoNLL columns or CoNLL-U."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from metricfit._caller import note
from metricfit._checks import Array, listing
from metricfit.decisions._tags import rule_for
from metricfit.estimators.taggers._taggers import GraphTagger, SequenceTagger
from metricfit.estimators.taggers._text import TextTagger
from metricfit.files._conll import Corpus, has_conll_name, read_corpus
from metricfit.files._costs import read_costs
from metricfit.games.graph._decoding import scheme_of
from metricfit.metrics import Metric
from metricfit.metrics._labels import label_array
from metricfit.metrics._shares import for_share
from metricfit.metrics._spans import SpanCounts, SpanMetric, count_spans, marks_spans
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers, Goal
from metricfit.report._judges import LabelJudge
from metricfit.report._results import TextTable, figure
from metricfit.report._validation import OURS, Answerer, Contender, Dataset
from metricfit.tasks._task import CommandOptions, Evaluated, Fitted
from metricfit.tasks._validation import cross_validate, evaluation, results_of

TAKES = {
    "fit": frozenset(
        {"target", "metric", "costs", "confidence", "drop", "model", "format", "C", "smoothing", "seed", "encoding"}
    ),
    "predict": frozenset({"encoding"}),
    "evaluate": frozenset({"target", "encoding"}),
}
NEEDS = ()

Tags = list[list[Any]]
_FORM, _UPOS = 1, 3
_OF_SPANS = ("precision", "recall", "f1")


class TagJudge(LabelJudge):
    """Judges a tag for each token. A sentence's tokens lie together, and share their number in ``cases.items``."""

    unit = "tokens"

    @classmethod
    def of(cls, text: TextTagger, sentences: list[Any], y: Tags, seed: int = 0) -> "TagJudge":
        """Copies of a sentence are one group."""
        items = np.repeat(np.arange(len(y)), [len(tags) for tags in y])
        copies = pd.factorize(pd.Series([repr(sentence) for sentence in sentences]))[0]
        cases = Cases(_flat(y), groups=copies[items], items=items)
        return cls(Goal(text.tagger._metric, text.tagger.classes_), cases, seed)

    @property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(np.asarray(self.cases.items), prepend=-1))

    def _sentences(self, answers: Answers) -> list[Tags]:
        """Return the true tags and the predicted ones, by sentence."""
        ends = self.starts[1:]
        return [[tags.tolist() for tags in np.split(side, ends)] for side in (self.cases.y, answers.actions)]

    def spans(self, answers: Answers) -> tuple[SpanCounts, dict[str, SpanCounts]] | None:
        return count_spans(*self._sentences(answers)) if marks_spans(self.goal.classes.tolist()) else None

    def cells(self, answers: Answers) -> Array | None:
        """A sentence's spans count at its first token. Of single tokens, only the right tag is a hit."""
        if isinstance(self.goal.metric, SpanMetric):
            sentences = zip(*self._sentences(answers), strict=True)
            right, predicted, actual = np.array([count_spans([truth], [tags])[0] for truth, tags in sentences]).T
            cells = np.zeros((4, len(self.cases)))
            cells[:, self.starts] = right, predicted - right, actual - right, np.ones(len(right))
            return cells
        if not self.goal.metric.is_binary:
            return None
        rule: Any = rule_for(self.goal.metric, self.goal.classes.tolist())
        negative = rule.costs.actions[rule.outside]
        right, actual, called = self.cases.y == answers.actions, self.cases.y != negative, answers.actions != negative
        return np.array([right & actual, ~right & called, ~right & actual, right & ~actual])

    def details(self, answers: Answers) -> dict[str, float]:
        spans = self.spans(answers)
        figures = {f"span_{name}": getattr(spans[0], name) for name in _OF_SPANS} if spans else {}
        return {name: value for name, value in figures.items() if name != self.goal.heading}

    def constant_rules(self) -> dict[str, Answers]:
        return {}


def _flat(y: Tags) -> Array:
    return label_array(tag for tags in y for tag in tags)


def fit(options: CommandOptions) -> Fitted:
    model = options.model or "sequence"
    if options.format == "table" or model not in ("sequence", "tree"):
        raise ValueError(
            f"--model {model} does not read --format {options.format}; sequence and tree read conll and conllu."
        )
    seed = options.seed or 0
    kind = GraphTagger if model == "tree" else SequenceTagger
    tagger = kind(random_state=seed, **options.given("metric", "confidence", "C", "smoothing", "verbose"))
    judged = tagger._check_parameters()

    corpus = read_corpus(options.data, options.format, options.reading.encoding)
    text = TextTagger(tagger, corpus.format, *_choose_columns(corpus, options.target, options.drop))
    sentences, heads = _inputs(text, corpus)
    y = _tags(corpus, text.target, judged)
    classes = sorted({tag for tags in y for tag in tags})
    note(
        f"Read {len(y)} sentences with {corpus.n_tokens} tokens. Predicting the {len(classes)} tags of "
        f"{corpus.name(text.target)} from {' and '.join(map(corpus.name, text.inputs))}."
    )
    if options.costs is not None:
        costs = read_costs(options.costs, classes, options.reading)
        if costs.own_actions:
            raise ValueError(
                f"{options.costs} has {listing(costs.own_actions)} along the top, but a tagger needs the tags."
            )
        tagger.metric = costs
    if model == "sequence" and (scheme := scheme_of(y)):
        tagger.forbidden = scheme
        note(f"The tags mark spans in the {scheme.upper()} scheme, so predictions will keep to it.")

    text.fit(sentences, y, heads)
    tagger.verbose = 0
    contenders = {
        name: _contender(clone(text).set_params(tagger__smoothing=smoothing), tagger._metric, (sentences, y, heads))
        for name, smoothing in ((OURS, tagger.smoothing), ("CRF, with the same decoding", math.inf))
    }
    judge = TagJudge.of(text, sentences, y, seed)
    rows, options = Dataset(judge.cases), replace(options, model=model)
    results = results_of(cross_validate(contenders, rows, judge, options), rows, options)
    return Fitted(text, f"all {len(y)} sentences to a duality gap of {tagger.dual_gap_:.1e}", *results)


def _contender(text: TextTagger, metric: Metric, corpus: tuple[list[Any], Tags, list[list[int]] | None]) -> Contender:
    def pick(rows: Dataset) -> list[Any]:
        """Return the sentences, tags and heads that some tokens make."""
        numbers = pd.unique(rows.cases.items)
        return [part and [part[number] for number in numbers] for part in corpus]

    def learn(training: Dataset) -> Answerer:
        twin = clone(text).set_params(tagger__metric=for_share(metric, training.share)).fit(*pick(training))

        def answer(new: Dataset) -> Answers:
            sentences, _, heads = pick(new)
            return Answers(_flat(twin.predict(sentences, heads)))

        return answer

    return learn


def _choose_columns(corpus: Corpus, target: str | None, drop: Sequence[str]) -> tuple[list[int], int]:
    """Return the input columns and the target. Later columns, and CoNLL-U's other ones, would give the tag away."""
    if corpus.width < 2:
        raise ValueError(f"{corpus.path} has one column only; each line needs a word and its tag, parted by blanks.")
    conllu = corpus.format == "conllu"
    column = (_UPOS if conllu else corpus.width - 1) if target is None else corpus.column(target, "--target")
    dropped = {corpus.column(part, "--drop") for name in drop for part in name.split(",")}
    if conllu or all(cells == [str(n) for n in range(1, len(cells) + 1)] for cells in corpus.cells(0)):
        dropped.add(0)  # it only numbers the tokens
    inputs = [other for other in range(min(column, _FORM + 1) if conllu else column) if other not in dropped]
    if not inputs:
        raise ValueError(f"No column of words is left before {corpus.name(column)}; change --target or --drop.")
    return inputs, column


def _inputs(text: TextTagger, corpus: Corpus) -> tuple[list[list[list[str]]], list[list[int]] | None]:
    columns = text.inputs
    if corpus.format != text.format and len(columns) == 1:  # words alone can come from either format
        columns = [_FORM if corpus.format == "conllu" else 0]
    elif corpus.format != text.format or max(columns) >= corpus.width:
        raise ValueError(
            f"The model reads the CoNLL columns {listing(column + 1 for column in columns)}, but {corpus.path} "
            f"{'is CoNLL-U' if corpus.format == 'conllu' else f'has only {corpus.width}'}; lay it out as in training."
        )
    sentences = [[[token[column] for column in columns] for token in sentence] for sentence in corpus.sentences]
    return sentences, corpus.heads() if isinstance(text.tagger, GraphTagger) else None


def _tags(corpus: Corpus, column: int, metric: Metric) -> Tags:
    """Return a column's tags, as numbers if the metric measures distances between them."""
    y: Tags = corpus.cells(column)
    if all(tag == "_" for tags in y for tag in tags):
        raise ValueError(f"{corpus.path} has only '_' in {corpus.name(column)}; name the column of tags with --target.")
    if not metric.is_ordered:
        return y
    for tags, places in zip(y, corpus.places, strict=True):
        for number, tag in enumerate(tags):
            try:
                level = float(tag)
            except ValueError:
                level = math.nan
            if not math.isfinite(level):
                raise ValueError(
                    f"{corpus.path}, line {places[number] + 1}: the tag {tag!r} is not a number, "
                    f"which the metric {str(metric)!r} needs; use --metric accuracy or --costs."
                )
            tags[number] = int(level) if level.is_integer() else level
    return y


def _read_for(saved: Any, options: CommandOptions) -> Corpus:
    if not isinstance(saved, TextTagger):
        raise ValueError(
            f"{options.model_file} holds a {type(saved).__name__} whose features were made in Python; "
            "open it there with metricfit.load."
        )
    return read_corpus(options.data, encoding=options.reading.encoding)


def predict(saved: Any, options: CommandOptions) -> Iterator[pd.DataFrame] | str:
    corpus = _read_for(saved, options)
    sentences, heads = _inputs(saved, corpus)
    predicted = saved.predict(sentences, heads)
    if has_conll_name(options.output):
        if corpus.format == "conllu" != saved.format:
            raise ValueError(
                f"{options.model_file} was not fitted on CoNLL-U, so its tags have no column there; write a CSV file."
            )
        return corpus.tagged(predicted, saved.target)
    columns = {
        "sentence": np.repeat(np.arange(1, len(predicted) + 1), [len(tags) for tags in predicted]),
        "word": [token[0] for sentence in sentences for token in sentence],
        "prediction": [tag for tags in predicted for tag in tags],
    }
    return iter([pd.DataFrame(columns)])


def evaluate(saved: Any, options: CommandOptions) -> Evaluated:
    corpus = _read_for(saved, options)
    if options.target is None and corpus.format != saved.format:
        raise ValueError(
            f"{options.data} is not in the format of the training file; name its column of tags with --target."
        )
    column = corpus.column(options.target or str(saved.target + 1), "the true tags; --target names another")
    y = _tags(corpus, column, saved.tagger._metric)
    known = set(saved.tagger.classes_.tolist())
    if unseen := Counter(tag for tags in y for tag in tags if tag not in known):
        note(f"{unseen.total()} token(s) have a tag that training did not see, so they are missed: {listing(unseen)}.")
    sentences, heads = _inputs(saved, corpus)
    judge, answers = TagJudge.of(saved, sentences, y), Answers(_flat(saved.predict(sentences, heads)))
    record, tables, _ = evaluation(judge, answers, options.model_file)
    spans = judge.spans(answers)
    record |= {
        "n_sentences": len(y),
        **{f"span_{name}": spans and getattr(spans[0], name) for name in _OF_SPANS},
        "spans": spans and {kind: counts._asdict() for kind, counts in spans[1].items()},
        "unseen_tags": {str(tag): count for tag, count in unseen.items()},
    }
    if spans and len(spans[1]) > 1:
        rows = [
            [kind, str(counts.actual), *map(figure, (counts.precision, counts.recall, counts.f1))]
            for kind, counts in spans[1].items()
        ]
        tables.append(TextTable(["kind", "spans", "precision", "recall", "F1"], rows))
    return Evaluated(record, tables)
