"""Spans of tags such as ``B-LOC``, ``I-LOC`` and ``O``, counted as the CoNLL shared tasks count them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from metricfit._checks import Floats, check_weights, listing
from metricfit.metrics._base import ConstraintReport, Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import Counts, evaluate
from metricfit.metrics._formula import Constraint
from metricfit.metrics._lookup import register

_NAME = r"(?:precision|recall|f[0-9]+(?:\.[0-9]+)?)\b"
_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?", re.DOTALL)


@lru_cache(maxsize=4096)
def split_tag(tag: Any) -> tuple[str, str]:
    """Return a tag's prefix and its kind of span. Whatever has no prefix lies outside spans, as ``O`` does."""
    match = _TAG.fullmatch(tag) if isinstance(tag, str) else None
    return (match[1], match[2] or "") if match else ("O", "")


def continues_span(before: Any, after: Any) -> bool:
    """Return whether two tags in a row are in the same span."""
    (prefix, kind), (next_prefix, next_kind) = split_tag(before), split_tag(after)
    return prefix in "BI" and next_prefix in "IEL" and kind == next_kind


def marks_spans(tags: Iterable[Any]) -> bool:
    """Return whether there are tags with prefixes, and none without but ``O``."""
    inside = set(tags) - {"O"}
    return all(split_tag(tag)[0] != "O" for tag in inside) and any(split_tag(tag)[0] in "BI" for tag in inside)


def spans(tags: Sequence[Any]) -> Iterator[tuple[str, int, int]]:
    """Yield each span's kind, start and end. A tag that continues no span starts one."""
    start = 0
    before = "O"
    for place, tag in enumerate([*tags, "O"]):
        if not continues_span(before, tag):
            prefix, kind = split_tag(before)
            if prefix != "O":
                yield kind, start, place
            start = place
        before = tag


class SpanCounts(NamedTuple):
    right: int
    predicted: int
    actual: int

    @property
    def precision(self) -> float:
        return self.right / max(self.predicted, 1)

    @property
    def recall(self) -> float:
        return self.right / max(self.actual, 1)

    @property
    def f1(self) -> float:
        return 2 * self.right / max(self.predicted + self.actual, 1)


def count_spans(
    y_true: Iterable[Sequence[Any]], y_pred: Iterable[Sequence[Any]]
) -> tuple[SpanCounts, dict[str, SpanCounts]]:
    """Return the counts over all sequences, in total and for each kind. A span is right if its ends and kind are."""
    counters: list[Counter[str]] = [Counter(), Counter(), Counter()]
    for truth, predicted in zip(y_true, y_pred, strict=True):
        true_spans, predicted_spans = set(spans(truth)), set(spans(predicted))
        groups = true_spans & predicted_spans, predicted_spans, true_spans
        for counter, some in zip(counters, groups, strict=True):
            counter.update(kind for kind, _, _ in some)
    kinds = {kind: SpanCounts(*(counter[kind] for counter in counters)) for kind in sorted(counters[1] | counters[2])}
    return SpanCounts(*(counter.total() for counter in counters)), kinds


def _as_sequences(y: Any) -> list[Any]:
    items = list(y)
    return [items] if items and isinstance(items[0], str) else items


@register
class SpanMetric(Metric):
    """Precision, recall or F-beta over the spans of tagged sequences, perhaps with constraints on them.

    It is called on lists of sequences of tags, or on one sequence. ``of_counts`` is the same metric of plain counts.
    """

    greater_is_better = True

    def __init__(self, text: str) -> None:
        for word in re.findall(r"(?<![\w.])[a-z_][\w.]*", text):
            if word not in ("given", "and", "sqrt") and not re.fullmatch(f"span_{_NAME}", word):
                raise ValueError(
                    f"The metric {text!r} counts spans, so it cannot use {word!r}; "
                    "write span_precision, span_recall, or an F-beta such as span_f1 or span_f0.5."
                )
        self.text = text
        self.of_counts = ConfusionMetric(text.replace("span_", ""))

    @classmethod
    def parse(cls, spec: Any) -> Metric | None:
        return cls(spec) if isinstance(spec, str) and re.search(r"\bspan_", spec) else None

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        return tuple(replace(c, text=re.sub(_NAME, r"span_\g<0>", c.text)) for c in self.of_counts.constraints)

    @property
    def objective(self) -> "SpanMetric":
        return SpanMetric(re.split(r"\bgiven\b", self.text)[0].strip())

    def __call__(self, y_true: ArrayLike, y_pred: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the metric over all the sequences; a weight counts as that many sequences."""
        return float(self.of_counts.value(self.counts(y_true, y_pred, sample_weight))[0])

    def counts(self, y_true: Any, y_pred: Any, sample_weight: ArrayLike | None = None) -> Counts:
        """Count the spans. Tokens stand in for the true negatives, which these metrics do not depend on."""
        truths, predictions = _as_sequences(y_true), _as_sequences(y_pred)
        if list(map(len, truths)) != list(map(len, predictions)):
            raise ValueError("y_true and y_pred must hold the same number of sequences, of the same lengths.")
        tags = {tag for sequence in truths + predictions for tag in sequence}
        if strays := [tag for tag in tags if tag != "O" and split_tag(tag)[0] == "O"]:
            raise ValueError(f"The metric {self.text!r} needs tags such as B-LOC, I-LOC and O, not {listing(strays)}.")
        rows = [count_spans([truth], [predicted])[0] for truth, predicted in zip(truths, predictions, strict=True)]
        weights = check_weights(1.0 if sample_weight is None else sample_weight, len(truths), what="example")
        right, predicted, actual = weights @ np.array(rows)
        return Counts(right, predicted - right, actual - right, max(sum(map(len, truths)), 1))

    def check_constraints(
        self, truth: Any, predicted: Any, weights: Floats | None = None, groups: Any = None
    ) -> list[ConstraintReport]:
        return self.report_constraints(self.counts(truth, predicted, weights))

    def report_constraints(self, counts: Counts) -> list[ConstraintReport]:
        return [one.report(float(evaluate(one.formula, counts)[0])) for one in self.constraints]

    def _key(self) -> Hashable:
        return self.of_counts

    def __repr__(self) -> str:
        return self.text
