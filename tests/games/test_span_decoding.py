"""Span probabilities, the best spans and the best path, against a list of every labelling."""

from collections import Counter

import numpy as np
import pytest
from labellings import chain, labellings, score_of
from scipy.special import softmax

from metricfit.games.graph._decoding import Transitions, best_paths
from metricfit.games.graph._schedule import Graphs
from metricfit.games.graph._spans import MIN_PROBABILITY, Grammar, SpanSelector, span_probabilities
from metricfit.metrics._spans import spans

SCHEMES = {
    "BIO": ("bio", ["B-A", "B-B", "I-A", "I-B", "O"]),
    "BIOES": ("bioes", ["O", "B-A", "I-A", "E-A", "S-A"]),
    "BILOU": ("bioes", ["B-A", "I-A", "L-A", "O", "U-A", "U-B"]),
}
LENGTHS = np.array([5, 1, 2])


def chains(tags, seed, shared):
    """Return the scores of three chains, and each chain's start, labellings and their scores."""
    rng, k = np.random.default_rng(seed), len(tags)
    scores, tables = 1.5 * rng.normal(size=(8, k)), rng.normal(size=(1 if shared else 5, k, k))
    listed = []
    for number, (start, n) in enumerate(zip([0, 5, 6], LENGTHS, strict=True)):
        own = tables if shared else tables[start - number :][: n - 1]
        every = labellings(n, k)
        listed.append((start, every, score_of(every, scores[start : start + n], chain(n), own)))
    return scores, tables, listed


def is_allowed(every, banned):
    padded = np.pad(every, [(0, 0), (1, 1)], constant_values=-1)
    return ~banned[padded[:, :-1], padded[:, 1:]].any(axis=1)


def some_bans(tags, seed):
    banned = np.random.default_rng(seed).random((len(tags) + 1,) * 2) < 0.2
    banned[np.ix_(*[[tags.index("O"), -1]] * 2)] = False
    return banned


def as_dict(listed):
    return {("AB"[kind], start, end): p for start, end, kind, p in zip(*listed, strict=True)}


def spans_of(row, tags, offset):
    return [(kind, offset + start, offset + end) for kind, start, end in spans([tags[tag] for tag in row])]


@pytest.mark.parametrize("bans", ["none", "scheme", "random"])
@pytest.mark.parametrize("name", SCHEMES)
def test_span_probabilities_equal_enumeration(name, bans):
    scheme, tags = SCHEMES[name]
    banned = {
        "none": Transitions.all_allowed(len(tags)).banned,
        "scheme": Transitions.of(scheme, tags, ends=True).banned,
        "random": some_bans(tags, 0),
    }[bans]
    scores, tables, listed = chains(tags, seed=0, shared=bans == "none")
    expected = Counter()
    for start, every, totals in listed:
        for row, p in zip(every, softmax(np.where(is_allowed(every, banned), totals, -np.inf)), strict=True):
            expected.update(dict.fromkeys(spans_of(row, tags, start), p))
    likely = as_dict(span_probabilities(Grammar.of(tags), LENGTHS, scores, tables, banned))
    assert likely == pytest.approx({span: p for span, p in expected.items() if p >= MIN_PROBABILITY}, abs=1e-12)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", SCHEMES)
def test_the_selected_spans_gain_the_most_of_any_allowed_labelling(name, seed):
    scheme, tags = SCHEMES[name]
    grammar, well_formed = Grammar.of(tags), Transitions.of(scheme, tags, ends=True).banned
    banned = some_bans(tags, seed) if seed else np.zeros_like(well_formed)
    scores, tables, listed = chains(tags, seed, shared=True)
    candidates = span_probabilities(grammar, LENGTHS, scores, tables, np.zeros_like(banned))
    likely = as_dict(candidates)
    for threshold in (0.0, 0.05, 0.3):
        selected = SpanSelector(grammar, LENGTHS, candidates, banned).select(threshold)
        for start, every, _ in listed:
            gains = {
                tuple(row): sum(likely.get(span, -np.inf) - threshold for span in spans_of(row, tags, start))
                for row in every[is_allowed(every, banned | well_formed)]
            }
            assert gains[tuple(selected[start:][: every.shape[1]])] == pytest.approx(max(gains.values()))


@pytest.mark.parametrize("shared", [True, False])
def test_the_best_path_is_the_allowed_labelling_of_highest_score(shared):
    tags = SCHEMES["BIO"][1]
    for seed in range(5):
        (scores, tables, listed), banned = chains(tags, seed, shared), some_bans(tags, seed)
        expected = [every[np.where(is_allowed(every, banned), totals, -np.inf).argmax()] for _, every, totals in listed]
        paths = best_paths(Graphs.chains(LENGTHS, 5), np.arange(3), scores, tables, Transitions(banned))
        assert paths.tolist() == np.concatenate(expected).tolist()


def test_a_long_sure_span_keeps_its_probability_and_many_spans_all_fit():
    scores = 40.0 * np.eye(3)[[0] + [1] * 4999 + [0] * 3000]
    grammar, no_bans = Grammar.of(["B", "I", "O"]), Transitions.all_allowed(3).banned
    likely = span_probabilities(grammar, np.array([8000]), scores, np.zeros((1, 3, 3)), no_bans)
    assert (likely.end - likely.start).tolist() == [5000] + [1] * 3000
    assert likely.probability == pytest.approx(1.0)
