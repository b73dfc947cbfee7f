"""How a tagger trains and decides when its metric judges all the tags together, as span F1 and macro F1 do.

Such a metric is trained through a table of costs for each node that stands in for it. The decision then comes from the
Gibbs distribution of the learnt scores, by a rule whose few parameters are set on held-out examples. The game's
adversary would serve less well: it gives every close call the same probability.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints, listing
from metricfit.decisions._selection import HeldOutResult, gibbs_temperature, tangent_threshold, tune_threshold
from metricfit.decisions._tangent import tangent_costs
from metricfit.games._runs import owners_of, starts_of
from metricfit.games.graph._decoding import Transitions, best_paths, check_allowed, decode
from metricfit.games.graph._game import GraphGame
from metricfit.games.graph._kernels import Play
from metricfit.games.graph._schedule import Graphs
from metricfit.games.graph._solver import preferences, solve_batch
from metricfit.games.graph._spans import Grammar, Spans, SpanSelector, span_probabilities
from metricfit.metrics._base import CostTable, Metric
from metricfit.metrics._confusion import ConfusionMetric
from metricfit.metrics._counts import Counts
from metricfit.metrics._labels import label_array
from metricfit.metrics._lookup import MetricLike, get
from metricfit.metrics._spans import SpanMetric, split_tag

# The costs of a miss and a false alarm stay within this range of their sum. Costs further apart trained worse
# models, even for F2, and the threshold makes up the difference.
_COST_RANGE = 0.3, 0.7
# The spans of a sentence, and of a document, are right or wrong together. So a confidence bound takes the held-out
# examples as this many clusters, each a run of neighbours. Fewer would show their spread too poorly, and more would
# cut through documents.
_N_RUNS = 20


def check_span_tags(classes: Sequence[Any], user: str) -> None:
    if any(split_tag(tag)[0] == "O" for tag in classes if tag != "O"):
        raise ValueError(
            f"{user} needs tags such as B-LOC, I-LOC and O, in the BIO, BIOES or BILOU scheme, "
            f"but the tags are {listing(classes)}."
        )


class Span(NamedTuple):
    """The tokens ``[start:end]`` of a sequence, and the probability that exactly they are a span of this kind."""

    kind: str
    start: int
    end: int
    probability: float


class Scored(NamedTuple):
    """A batch of graphs with a model's scores, as ``GraphGame.play`` takes them, and what else decoding needs."""

    game: GraphGame
    batch: Ints
    scores: Floats
    tables: Floats
    temperature: float  # of the game that the model was trained in
    transitions: Transitions | None

    @property
    def graphs(self) -> Graphs:
        return self.game.graphs

    @property
    def n_nodes(self) -> Ints:
        return self.graphs.n_nodes[self.batch]

    def solve(self, tol: float, max_sweeps: int) -> Play:
        return solve_batch(self.game, self.batch, self.scores, self.tables, self.temperature, tol, max_sweeps)

    def cheapest_actions(self, adversary: Floats) -> Ints:
        """Return the allowed actions of least expected cost, once the games are solved."""
        return self.decode(preferences(self.game, self.batch, self.scores, self.tables, self.temperature, adversary))

    def best_paths(self) -> Ints:
        """Return the allowed labels of highest score, for chains."""
        return best_paths(self.graphs, self.batch, self.scores, self.tables, self.transitions)

    def marginals(self) -> Floats:
        """Return each node's probabilities under the Gibbs distribution of the scores."""
        temperature = gibbs_temperature(self.temperature)
        return self.game.play(self.batch, self.scores, self.tables, temperature, 1e-4, 200, cost_scale=0).adversary

    def spans(self, grammar: Grammar) -> Spans:
        """Return the likely spans under the same distribution, given that no transition is forbidden."""
        temperature = gibbs_temperature(self.temperature)
        banned = (self.transitions or Transitions.all_allowed(self.scores.shape[1])).banned
        return span_probabilities(grammar, self.n_nodes, self.scores / temperature, self.tables / temperature, banned)

    def decode(self, gains: Floats) -> Ints:
        return decode(self.graphs, self.batch, gains, self.transitions)

    def describe_spans(self, classes: Sequence[Any], tags: Ints) -> list[list[Span]]:
        """Return the spans that the tags make in each chain, with their probabilities."""
        grammar = Grammar.of(classes)
        likely = self.spans(grammar)
        probabilities = dict(zip(likely.keys.tolist(), likely.probability.tolist(), strict=True))
        chosen = grammar.find(self.n_nodes, np.minimum(tags, len(classes)))
        chains = owners_of(self.n_nodes)[chosen.start]
        offsets = starts_of(self.n_nodes)[chains]
        columns = chains, tags[chosen.start], chosen.start - offsets, chosen.end - offsets, chosen.keys
        described: list[list[Span]] = [[] for _ in self.batch]
        for chain, tag, start, end, key in zip(*(column.tolist() for column in columns), strict=True):
            described[chain].append(Span(split_tag(classes[tag])[1], start, end, probabilities.get(key, 0.0)))
        return described


class HeldOutTags(NamedTuple):
    """Examples that the model behind their scores was not trained on."""

    scored: Scored
    labels: Ints  # numbered as the rule's classes are, and past them if unknown to the model
    sample_weight: Floats
    classes: Sequence[Any]  # what the labels stand for

    @property
    def node_weights(self) -> Floats:
        return self.sample_weight.repeat(self.scored.n_nodes)


class TagRule(ABC):
    """``costs`` is the table to train on. ``parameters`` is all that ``tune`` changes."""

    costs: CostTable
    parameters: Floats

    @property
    def threshold(self) -> float | None:
        return None

    @abstractmethod
    def decide(self, scored: Scored) -> Ints:
        """Return each node's action."""

    @abstractmethod
    def tune(self, held_out: Sequence[HeldOutTags], confidence: float | None) -> HeldOutResult: ...

    @abstractmethod
    def value(self, n_nodes: Ints, truth: Array, predicted: Array, sample_weight: Floats) -> float:
        """Return the metric of the predicted labels of examples that are laid end to end."""

    @abstractmethod
    def count_positives(self, n_nodes: Ints, labels: Ints) -> int:
        """Return how many of the items that the metric looks for these labels hold."""

    def check_labels(self, n_nodes: Ints, labels: Ints) -> None:  # noqa: B027
        """Refuse training labels that the rule could never predict."""


class _ThresholdRule(TagRule):
    """Items, be they spans or single tags, are predicted if their probability clears one threshold.

    The costs are the metric's tangent: with m the threshold at typical counts, a false alarm costs m, a miss 1 - m,
    and a wrong tag inside an item, which is both, costs 1.
    """

    def __init__(self, of_counts: ConfusionMetric, classes: Sequence[Any], outside: Any) -> None:
        self.of_counts = of_counts
        actions = [*classes] if outside in classes else [*classes, outside]
        self.outside = actions.index(outside)
        self.parameters = np.array([tangent_threshold(of_counts)])
        alarm = np.clip(self.parameters[0], *_COST_RANGE)
        costs = 1 - np.eye(len(actions))
        costs[self.outside] *= alarm
        costs[:, self.outside] *= 1 - alarm
        self.costs = CostTable(costs[: len(classes)], actions)

    @property
    def threshold(self) -> float:
        return float(self.parameters[0])

    @abstractmethod
    def _counter(self, part: HeldOutTags) -> Callable[[float], Floats]:
        """Return the function that gives tp, fp, fn and tn at a threshold, with a column for each example."""

    def _report(self, counts: Counts) -> HeldOutResult:
        return HeldOutResult.of(self.of_counts, counts)

    def tune(self, held_out: Sequence[HeldOutTags], confidence: float | None) -> HeldOutResult:
        counters = [self._counter(part) for part in held_out]
        weights = np.concatenate([part.node_weights for part in held_out])
        n_examples = sum(len(part.sample_weight) for part in held_out)
        starts = np.unique(np.arange(_N_RUNS) * n_examples // _N_RUNS)

        def counts_at(threshold: float) -> Floats:
            return np.add.reduceat(np.hstack([count(threshold) for count in counters]), starts, axis=1)

        threshold, counts = tune_threshold(self.of_counts, counts_at, weights, confidence)
        self.parameters = np.array([threshold])
        return self._report(counts)


class SpanRule(_ThresholdRule):
    """The spans that do not overlap, with the largest sum of ``probability - threshold``."""

    def __init__(self, metric: SpanMetric, classes: Sequence[Any]) -> None:
        check_span_tags(classes, f"The metric {str(metric)!r}")
        super().__init__(metric.of_counts, classes, "O")
        self.metric = metric
        self.grammar = Grammar.of(classes)

    def _selector(self, scored: Scored, spans: Spans) -> SpanSelector:
        banned = (scored.transitions or Transitions.all_allowed(len(self.costs.actions))).banned
        return SpanSelector(self.grammar, scored.n_nodes, spans, banned)

    def decide(self, scored: Scored) -> Ints:
        tags = self._selector(scored, scored.spans(self.grammar)).select(self.threshold)
        if scored.transitions is not None:
            check_allowed(scored.graphs, scored.batch, tags, scored.transitions)
        return tags

    def _counter(self, part: HeldOutTags) -> Callable[[float], Floats]:
        lengths, owners = part.scored.n_nodes, owners_of(part.scored.n_nodes)
        selector = self._selector(part.scored, part.scored.spans(self.grammar))
        # Held-out tags may be of kinds that the model lacks, so both sides are read by the held-out grammar.
        grammar = Grammar.of(part.classes)
        renumbered = np.append(np.arange(len(self.grammar.kinds)), len(part.classes))
        truth = grammar.find(lengths, part.labels)
        true_keys, n_true = truth.keys, np.bincount(owners[truth.start], minlength=len(lengths))

        def count(threshold: float) -> Floats:
            predicted = grammar.find(lengths, renumbered[selector.select(threshold)])
            right = np.isin(predicted.keys, true_keys, assume_unique=True)
            tp, fp = (np.bincount(owners[predicted.start[mask]], minlength=len(lengths)) for mask in (right, ~right))
            return np.array([tp, fp, n_true - tp, lengths]) * part.sample_weight

        return count

    def _report(self, counts: Counts) -> HeldOutResult:
        return super()._report(counts)._replace(constraints=self.metric.report_constraints(counts))

    def value(self, n_nodes: Ints, truth: Array, predicted: Array, sample_weight: Floats) -> float:
        ends = np.cumsum(n_nodes)[:-1]
        return self.metric(np.split(truth, ends), np.split(predicted, ends), sample_weight)

    def count_positives(self, n_nodes: Ints, labels: Ints) -> int:
        return len(self.grammar.find(n_nodes, labels).start)

    def check_labels(self, n_nodes: Ints, labels: Ints) -> None:
        spans = self.grammar.find(n_nodes, labels)
        single, first, _, last = self.grammar.spelling[spans.kind].T
        unwritable = np.where(spans.end - spans.start == 1, single < 0, (first < 0) | (last < 0))
        if unwritable.any():
            tag = self.costs.actions[labels[spans.start[np.argmax(unwritable)]]]
            raise ValueError(
                f"A span starts with {tag!r}, and the tags lack those that would mark its ends; "
                "convert them to the BIO, BIOES or BILOU scheme."
            )


class TokenRule(_ThresholdRule):
    """A metric of counts over single nodes, where every class but one is positive. Only the right class is a hit."""

    def _decide(self, scored: Scored, marginals: Floats, threshold: float) -> Ints:
        gains = marginals - threshold
        gains[:, self.outside] = 0.0
        return scored.decode(gains)

    def decide(self, scored: Scored) -> Ints:
        return self._decide(scored, scored.marginals(), self.threshold)

    @staticmethod
    def _cells(truth: Array, predicted: Array, negative: Any) -> Floats:
        """Return tp, fp, fn and tn, with a column for each node."""
        right = truth == predicted
        positive, called = truth != negative, predicted != negative
        return np.array([right & positive, ~right & called, ~right & positive, right & ~positive], np.float64)

    def _counter(self, part: HeldOutTags) -> Callable[[float], Floats]:
        marginals, starts = part.scored.marginals(), starts_of(part.scored.n_nodes)[:-1]

        def count(threshold: float) -> Floats:
            cells = self._cells(part.labels, self._decide(part.scored, marginals, threshold), self.outside)
            return np.add.reduceat(cells, starts, axis=1) * part.sample_weight

        return count

    def value(self, n_nodes: Ints, truth: Array, predicted: Array, sample_weight: Floats) -> float:
        counts = self._cells(truth, predicted, self.costs.actions[self.outside]) @ sample_weight.repeat(n_nodes)
        return float(self.of_counts.value(Counts(*counts))[0])

    def count_positives(self, n_nodes: Ints, labels: Ints) -> int:
        return int(np.count_nonzero(labels != self.outside))


class TangentRule(TagRule):
    """A metric of many classes, such as macro F1. It trains on zero-one cost, and decides by the metric's tangent.

    ``parameters`` is the table of costs that the metric acts as near its held-out optimum.
    """

    def __init__(self, metric: Metric, classes: Sequence[Any]) -> None:
        self.metric = metric
        self.costs = CostTable(1 - np.eye(len(classes)), classes)
        self.parameters = self.costs.costs

    def decide(self, scored: Scored) -> Ints:
        return scored.decode(-scored.marginals() @ self.parameters)

    def tune(self, held_out: Sequence[HeldOutTags], confidence: float | None) -> HeldOutResult:
        marginals = np.concatenate([part.scored.marginals() for part in held_out])
        labels = np.concatenate([part.labels for part in held_out])
        weights = np.concatenate([part.node_weights for part in held_out])
        classes = label_array(self.costs.actions)
        known = labels < len(classes)
        if not known.any():
            raise ValueError("The held-out examples have none of the labels of the training data.")
        costs = tangent_costs(self.metric, classes, marginals[known], labels[known], weights[known])
        self.parameters = costs / (np.abs(costs).max() or 1.0)
        actions = np.concatenate([self.decide(part.scored) for part in held_out])
        return HeldOutResult(self.metric(label_array(held_out[0].classes)[labels], classes[actions], weights), [])

    def value(self, n_nodes: Ints, truth: Array, predicted: Array, sample_weight: Floats) -> float:
        return float(self.metric(truth, predicted, sample_weight.repeat(n_nodes)))

    def count_positives(self, n_nodes: Ints, labels: Ints) -> int:
        counts = np.bincount(labels)
        return int(counts[counts > 0].min())


def tagger_metric(spec: MetricLike, chains: bool) -> Metric:
    """Return the metric, if a tagger of sequences, or of any graphs, can be trained for it."""
    metric = get(spec)
    if isinstance(metric, SpanMetric):
        if not chains:
            raise ValueError(f"The metric {str(metric)!r} counts spans, which only sequences have; use 'f1'.")
    elif (
        metric.takes_scores
        or metric.takes_outcomes
        or metric.needs_groups
        or metric.per_output()
        or (metric.constraints and not metric.is_binary)
    ):
        raise ValueError(
            f"Sequences and graphs cannot be trained for the metric {str(metric)!r}. They take a cost for each node, "
            "such as 'accuracy' or a table of costs; a metric of counts, such as 'f1' or 'macro_f1'; or 'span_f1'."
        )
    return metric


def rule_for(metric: Metric, classes: Sequence[Any]) -> TagRule | None:
    """Return the untuned rule of a tagger's metric, or None for a cost, which the game itself decides."""
    if metric.is_cost:
        return None
    if isinstance(metric, SpanMetric):
        return SpanRule(metric, classes)
    if not metric.is_binary:
        return TangentRule(metric, classes)
    return TokenRule(metric.as_confusion(), classes, _negative_class(metric, classes))


def _negative_class(metric: Metric, classes: Sequence[Any]) -> Any:
    if metric.pos_label is None and "O" in classes:
        return "O"
    if len(classes) > 2:
        raise ValueError(
            f"The metric {str(metric)!r} needs two classes, or else no pos_label and a class 'O' that is the only "
            f"negative one, but the classes are {listing(classes)}; use 'macro_f1' or a table of costs."
        )
    positive = metric.for_target(None, classes).pos_label
    return classes[0] if classes[1] == positive else classes[1]
