"""``fit``, ``predict`` and ``evaluate`` for sentences in CoNLL columns or CoNLL-U."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import click
import numpy as np
import pandas as pd
from sklearn.base import clone

from metricfit._checks import Ints, listing
from metricfit._model_files import save
from metricfit.cli._messages import note, note_none_held_out, print_evaluation, print_table, verbosity
from metricfit.cli._output import check_output, write_output, write_table
from metricfit.estimators.taggers._taggers import GraphTagger, SequenceTagger
from metricfit.estimators.taggers._text import TextTagger
from metricfit.games.graph._decoding import scheme_of
from metricfit.metrics import Metric, Ordinal
from metricfit.metrics._labels import label_array
from metricfit.metrics._spans import SpanCounts, count_spans, marks_spans
from metricfit.report._holdout import metric_heading, metric_name
from metricfit.tables._conll import Corpus, has_conll_name, read_corpus
from metricfit.tables._costs import read_costs

Tags = list[list[Any]]
_HELD_OUT, _MIN_HELD_OUT = 0.2, 5
_FORM, _UPOS = 1, 3


def run_fit(
    data: str,
    output: str,
    target: str | None = None,
    metric: str | None = None,
    costs: str | None = None,
    drop: Sequence[str] = (),
    model: str = "sequence",
    format: str | None = None,
    C: float | None = None,
    smoothing: float | None = None,
    seed: int = 0,
) -> None:
    if format == "table" or model not in ("sequence", "tree"):
        raise ValueError(f"--model {model} does not read --format {format}; sequence and tree read conll and conllu.")
    check_output(output, data, costs)
    tagger = (GraphTagger if model == "tree" else SequenceTagger)(metric or "accuracy", random_state=seed)
    tagger.set_params(**{name: value for name, value in (("C", C), ("smoothing", smoothing)) if value is not None})
    judged = tagger.set_params(verbose=verbosity())._check_parameters()

    corpus = read_corpus(data, format, note)
    text = TextTagger(tagger, corpus.format, *_choose_columns(corpus, target, drop))
    sentences, heads = _inputs(text, corpus)
    y = _tags(corpus, text.target, judged)
    classes = sorted({tag for tags in y for tag in tags})
    note(
        f"Read {len(y)} sentences with {corpus.n_tokens} tokens. Predicting the {len(classes)} tags of "
        f"{corpus.name(text.target)} from {' and '.join(map(corpus.name, text.inputs))}."
    )
    if costs is not None:
        tagger.metric = read_costs(costs, classes)[0]
    if model == "sequence" and (scheme := scheme_of(y)):
        tagger.forbidden = scheme
        note(f"The tags mark spans in the {scheme.upper()} scheme, so predictions will keep to it.")

    text.fit(sentences, y, heads)
    _show_held_out(text, sentences, y, heads, seed)
    tagger.verbose = 0
    save(text, output)
    note(f"Saved {output}, fitted on all {len(y)} sentences to a duality gap of {tagger.dual_gap_:.1e}.")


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
    for tags, places in zip(y, corpus.places, strict=True) if isinstance(metric, Ordinal) else ():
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


def _show_held_out(text: TextTagger, sentences: list[Any], y: Tags, heads: list[list[int]] | None, seed: int) -> None:
    order, size = np.random.default_rng(seed).permutation(len(y)), int(_HELD_OUT * len(y))

    def pick(numbers: Ints) -> list[Any]:
        return [part and [part[number] for number in numbers] for part in (sentences, y, heads)]

    test, train = pick(order[:size]), pick(order[size:])
    if size < _MIN_HELD_OUT or len({tag for tags in train[1] for tag in tags}) < 2:
        note_none_held_out("sentences")
        return
    trial = clone(text).set_params(tagger__metric=text.tagger._metric)
    predicted = trial.fit(*train).predict(test[0], test[2])
    _print_scores(f"{size} held-out sentences", text, test[1], predicted)


def _value(text: TextTagger, y: Tags, predicted: Tags) -> float:
    return text.tagger._metric(*(label_array(tag for tags in part for tag in tags) for part in (y, predicted)))


def _spans(text: TextTagger, y: Tags, predicted: Tags) -> tuple[SpanCounts, dict[str, SpanCounts]] | None:
    return count_spans(y, predicted) if marks_spans(text.tagger.classes_.tolist()) else None


def _print_scores(title: str, text: TextTagger, y: Tags, predicted: Tags) -> None:
    rows = {f"token {metric_heading(text.tagger._metric)}": _value(text, y, predicted)}
    if spans := _spans(text, y, predicted):
        rows |= {"span precision": spans[0].precision, "span recall": spans[0].recall, "span F1": spans[0].f1}
    print_table([title, "value"], [[name, f"{value:.4f}"] for name, value in rows.items()])


def _read_for(saved: Any, model: str, data: str) -> Corpus:
    if not isinstance(saved, TextTagger):
        raise ValueError(
            f"{model} holds a {type(saved).__name__} whose features were made in Python; "
            "open it there with metricfit.load."
        )
    return read_corpus(data, note=note)


def run_predict(saved: Any, model: str, data: str, output: str = "-") -> None:
    check_output(output, model, data)
    corpus = _read_for(saved, model, data)
    sentences, heads = _inputs(saved, corpus)
    predicted = saved.predict(sentences, heads)
    if has_conll_name(output):
        if corpus.format == "conllu" != saved.format:
            raise ValueError(f"{model} was not fitted on CoNLL-U, so its tags have no column there; write a CSV file.")
        write_output(corpus.tagged(predicted, saved.target).encode(), output, f"{len(predicted)} tagged sentences")
        return
    columns = {
        "sentence": np.repeat(np.arange(1, len(predicted) + 1), [len(tags) for tags in predicted]),
        "word": [token[0] for sentence in sentences for token in sentence],
        "prediction": [tag for tags in predicted for tag in tags],
    }
    write_table(pd.DataFrame(columns), output)


def run_evaluate(saved: Any, model: str, data: str, target: str | None = None, as_json: bool = False) -> None:
    corpus = _read_for(saved, model, data)
    if target is None and corpus.format != saved.format:
        raise ValueError(f"{data} is not in the format of the training file; name its column of tags with --target.")
    column = corpus.column(target or str(saved.target + 1), "the true tags; --target names another")
    metric, known = saved.tagger._metric, set(saved.tagger.classes_.tolist())
    y = _tags(corpus, column, metric)
    if unseen := Counter(tag for tags in y for tag in tags if tag not in known):
        note(f"{unseen.total()} token(s) have a tag that training did not see, so they are missed: {listing(unseen)}.")
    predicted = saved.predict(*_inputs(saved, corpus))
    spans = _spans(saved, y, predicted)
    if as_json:
        details = {
            "n_sentences": len(y),
            **{f"span_{name}": spans and getattr(spans[0], name) for name in ("precision", "recall", "f1")},
            "spans": spans and {kind: counts._asdict() for kind, counts in spans[1].items()},
            "unseen_tags": {str(tag): count for tag, count in unseen.items()},
        }
        value = _value(saved, y, predicted)
        print_evaluation(metric_name(metric), value, metric.greater_is_better, corpus.n_tokens, **details)
        return
    _print_scores(f"{len(y)} sentences, {corpus.n_tokens} tokens", saved, y, predicted)
    if spans and len(spans[1]) > 1:
        click.echo()
        rows = [
            [kind, str(counts.actual), *(f"{share:.4f}" for share in (counts.precision, counts.recall, counts.f1))]
            for kind, counts in spans[1].items()
        ]
        print_table(["kind", "spans", "precision", "recall", "F1"], rows)
