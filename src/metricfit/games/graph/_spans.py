"""The exact probabilities of the spans of a chain, and the best set of spans that do not overlap."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Array, Floats, Ints
from metricfit.games._jit import kernel
from metricfit.games._runs import starts_of
from metricfit.metrics._spans import continues_span, split_tag

# Spans that are less likely than this are left out.
MIN_PROBABILITY = 1e-4


class Grammar(NamedTuple):
    """How tags make spans."""

    kinds: Ints  # each tag's kind of span, or -1 for a tag outside spans
    continues: Array  # continues[a, b] says that tag b, coming after tag a, is in the same span
    # A row for each kind: the tag of a span of one token, then the first, inner and last tag of a longer span.
    # -1 marks a tag that the model lacks.
    spelling: Ints
    outside: int  # the tag of a token in no span

    @classmethod
    def of(cls, labels: Sequence[Any]) -> "Grammar":
        """Read BIO, BIOES or BILOU tags. If O is not among them, it is numbered as one more tag."""
        parts = [split_tag(label) for label in labels]
        tags = {part: tag for tag, part in enumerate(parts)}
        kinds = sorted({kind for prefix, kind in parts if prefix != "O"})
        marks_ends = any(prefix in "EL" for prefix, _ in parts)
        marks_singles = marks_ends or any(prefix in "SU" for prefix, _ in parts)
        prefixes = "SU" if marks_singles else "B", "B", "I", "EL" if marks_ends else "I"
        spelling = [[max(tags.get((prefix, kind), -1) for prefix in options) for options in prefixes] for kind in kinds]
        return cls(
            kinds=np.array([-1 if prefix == "O" else kinds.index(kind) for prefix, kind in parts], np.intp),
            continues=np.array([[continues_span(before, after) for after in labels] for before in labels]),
            spelling=np.array(spelling, np.intp),
            outside=tags.get(("O", ""), len(labels)),
        )

    def find(self, lengths: Ints, tags: Ints) -> "Spans":
        """Return the spans that the tags of chains make. A number past the last tag is outside spans."""
        kinds = np.append(self.kinds, -1)[tags]
        continued = np.zeros(len(tags) + 1, dtype=bool)
        continued[1:-1] = np.pad(self.continues, (0, 1))[tags[:-1], tags[1:]]
        continued[starts_of(lengths)] = False
        start = np.flatnonzero((kinds >= 0) & ~continued[:-1])
        end = np.flatnonzero((kinds >= 0) & ~continued[1:]) + 1
        return Spans(start, end, kinds[start], np.ones(len(start)))


class Spans(NamedTuple):
    """Spans of chains that are laid end to end, in rising order of ``start``. ``end`` is one past the last token."""

    start: Ints
    end: Ints
    kind: Ints
    probability: Floats

    @property
    def keys(self) -> Array:
        """A number for each span, by which to find it among others. There are fewer than 2^10 kinds."""
        return (self.start << 34) + ((self.end - self.start) << 10) + self.kind


@kernel
def _normalise(row: Floats) -> float:
    """Turn log-potentials into probabilities, or into zeros if all are ``-inf``, and return the log of their sum."""
    largest = -math.inf
    for entry in row:
        largest = max(largest, entry)
    if largest == -math.inf:
        row.fill(0.0)
        return largest
    total = 0.0
    for tag in range(len(row)):
        row[tag] = math.exp(row[tag] - largest)
        total += row[tag]
    for tag in range(len(row)):
        row[tag] /= total
    return largest + math.log(total)


@kernel
def _to_markov_chain(scores: Floats, tables: Floats, conditionals: Floats) -> Floats:
    """Return the probabilities of a chain's first tag, and set those of each later tag given the one before.

    This is the backward half of the forward-backward algorithm. Scores are log-potentials, and may be ``-inf``.
    """
    n_tokens, n_tags = scores.shape
    backward = scores.copy()  # the log of the mass of the rest of the chain, from a token with a given tag
    for edge in range(n_tokens - 2, -1, -1):
        table = tables[edge if len(tables) > 1 else 0]
        for before in range(n_tags):
            for after in range(n_tags):
                conditionals[edge, before, after] = table[before, after] + backward[edge + 1, after]
            backward[edge, before] += _normalise(conditionals[edge, before])
    _normalise(backward[0])
    return backward[0]


@kernel
def _advance(mass: Floats, conditional: Floats, steps: Array) -> Floats:
    """Return the mass on each tag of the next token that arrives by one of the marked steps."""
    following = np.zeros(len(mass))
    for before in range(len(mass)):
        if mass[before] > 0:
            for after in range(len(mass)):
                if steps[before, after]:
                    following[after] += mass[before] * conditional[before, after]
    return following


@kernel
def _list_spans(grammar: Grammar, breaks: Array, first: Floats, conditionals: Floats, out: Floats) -> int:
    """Write a row of start, end, kind and probability for each likely span of one chain, and return their number.

    A span's probability is that of a break before its first token, continuation through it, and a break after it.
    Rows that do not fit in ``out`` are only counted.
    """
    n_tokens, n_tags = len(conditionals) + 1, len(first)
    marginal = first
    opening = first  # the probability of each tag at `start` together with a break before it
    n_spans = 0
    for start in range(n_tokens):
        for kind in range(len(grammar.spelling)):
            mass = 0.0
            for tag in range(n_tags):
                mass += opening[tag] if grammar.kinds[tag] == kind else 0.0
            if mass < MIN_PROBABILITY:
                continue
            inside = opening.copy()
            for tag in range(n_tags):
                inside[tag] *= grammar.kinds[tag] == kind
            end = start + 1
            while mass >= MIN_PROBABILITY:
                continuing = 0.0
                if end < n_tokens:
                    inside = _advance(inside, conditionals[end - 1], grammar.continues)
                    continuing = inside.sum()
                if mass - continuing >= MIN_PROBABILITY:
                    if n_spans < len(out):
                        out[n_spans, 0], out[n_spans, 1] = start, end
                        out[n_spans, 2] = kind
                        out[n_spans, 3] = min(mass - continuing, 1.0)
                    n_spans += 1
                mass = continuing
                end += 1
        if start + 1 < n_tokens:
            opening = _advance(marginal, conditionals[start], breaks)
            marginal = _advance(marginal, conditionals[start], grammar.continues)
            for tag in range(n_tags):
                marginal[tag] += opening[tag]
    return n_spans


def span_probabilities(grammar: Grammar, lengths: Ints, scores: Floats, tables: Floats, banned: Array) -> Spans:
    """Return the likely spans under ``P(tags) = exp(scores of tokens + scores of edges) / Z``, over allowed tags.

    ``tables`` has one for each edge, or one for them all. ``banned`` has a last row and column for the two ends.
    """
    n_tags = scores.shape[1]
    starts = starts_of(lengths)
    scores = scores.copy()
    scores[starts[:-1]] += np.where(banned[-1, :n_tags], -np.inf, 0.0)
    scores[starts[1:] - 1] += np.where(banned[:n_tags, -1], -np.inf, 0.0)
    tables = np.where(banned[:n_tags, :n_tags], -np.inf, tables)
    breaks = ~grammar.continues
    rows = np.empty((1024, 4))
    parts = []
    for chain, (start, length) in enumerate(zip(starts[:-1].tolist(), lengths.tolist(), strict=True)):
        own_tables = tables if len(tables) == 1 else tables[start - chain :][: length - 1]
        conditionals = np.empty((length - 1, n_tags, n_tags))
        first = _to_markov_chain(scores[start : start + length], own_tables, conditionals)
        while (n_spans := _list_spans(grammar, breaks, first, conditionals, rows)) > len(rows):
            rows = np.empty((n_spans, 4))
        parts.append(rows[:n_spans] + np.array([start, start, 0, 0]))
    *places, probability = np.concatenate(parts).T
    first_tokens, ends, kinds = (column.astype(np.intp) for column in places)
    return Spans(first_tokens, ends, kinds, probability.copy())


def _end_tags(grammar: Grammar, spans: Spans, banned: Array) -> tuple[Ints, Ints, Array]:
    """Return each span's first and last tag, and whether the model has its tags and may put them in a row."""
    single, first, inner, last = grammar.spelling[spans.kind].T
    lengths = spans.end - spans.start
    allowed_inside = np.where(
        lengths == 2,
        ~banned[first, last],
        (inner >= 0) & ~banned[first, inner] & ~banned[inner, last] & ((lengths == 3) | ~banned[inner, inner]),
    )
    first, last = np.where(lengths == 1, single, first), np.where(lengths == 1, single, last)
    return first, last, (first >= 0) & (last >= 0) & ((lengths == 1) | allowed_inside)


class _Segments(NamedTuple):
    """What may cover tokens, in rising order of ``start``: a span, or a single token outside spans."""

    start: Ints
    end: Ints
    first_tag: Ints
    inner_tag: Ints
    last_tag: Ints
    gain: Floats


@kernel
def _best_segmentation(starts: Ints, segments: _Segments, banned: Array, tags: Ints) -> None:
    """Semi-Markov Viterbi: see Sarawagi and Cohen, "Semi-Markov Conditional Random Fields" (NeurIPS 2004).

    ``best[t, tag]`` is the most that a chain's first t tokens can gain if the last of them has that tag.
    """
    boundary = len(banned) - 1  # the tag that stands for the start and the end
    segment = 0
    for chain in range(len(starts) - 1):
        offset = starts[chain]
        length = starts[chain + 1] - offset
        best = np.full((length + 1, boundary + 1), -math.inf)
        best[0, boundary] = 0.0
        last_segment = np.empty(best.shape, np.intp)
        tag_before = np.empty(best.shape, np.intp)
        while segment < len(segments.start) and segments.start[segment] < offset + length:
            start, end = segments.start[segment] - offset, segments.end[segment] - offset
            first, last = segments.first_tag[segment], segments.last_tag[segment]
            for before in range(boundary + 1):
                gain = best[start, before] + segments.gain[segment]
                if gain > best[end, last] and not banned[before, first]:
                    best[end, last] = gain
                    last_segment[end, last] = segment
                    tag_before[end, last] = before
            segment += 1

        tag, best_gain = boundary, -math.inf
        for last in range(boundary):
            if best[length, last] > best_gain and not banned[last, boundary]:
                tag, best_gain = last, best[length, last]
        end = length
        while tag != boundary:
            chosen = last_segment[end, tag]
            for token in range(segments.start[chosen], segments.end[chosen]):
                tags[token] = segments.inner_tag[chosen]
            tags[segments.start[chosen]] = segments.first_tag[chosen]
            tags[segments.end[chosen] - 1] = tag
            tag = tag_before[end, tag]
            end = segments.start[chosen] - offset


class SpanSelector:
    """Chooses among the candidate spans of some chains, at any threshold."""

    def __init__(self, grammar: Grammar, lengths: Ints, spans: Spans, banned: Array) -> None:
        self._starts = starts_of(lengths)
        self._outside = grammar.outside
        self._banned = banned
        first, last, allowed = _end_tags(grammar, spans, banned)
        _, _, inner, _ = grammar.spelling[spans.kind].T
        candidates = _Segments(spans.start, spans.end, first, inner, last, spans.probability)
        tokens = np.arange(lengths.sum())
        outside = np.full(len(tokens), grammar.outside)
        gaps = _Segments(tokens, tokens + 1, outside, outside, outside, np.zeros(len(tokens)))
        # A token outside comes first among the segments that start with it, so that it wins a tie.
        order = np.argsort(np.concatenate([tokens, spans.start[allowed]]), kind="stable")
        columns: list[Array] = [np.append(gap, span[allowed]) for gap, span in zip(gaps, candidates, strict=True)]
        self._segments = _Segments(*(column[order] for column in columns))
        self._is_span = order >= len(tokens)

    def select(self, threshold: float) -> Ints:
        """Return the allowed tags whose spans have the largest sum of ``probability - threshold``.

        A chain that has no such tags is left outside spans throughout.
        """
        segments = self._segments._replace(gain=self._segments.gain - threshold * self._is_span)
        tags = np.full(self._starts[-1], self._outside, np.intp)
        _best_segmentation(self._starts, segments, self._banned, tags)
        return tags
