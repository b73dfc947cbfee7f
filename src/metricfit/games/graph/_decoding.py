"""The best labelling that makes no forbidden transition."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from metricfit._checks import Array, Floats, Ints, check_choice, listing, plain
from metricfit.games._jit import kernel
from metricfit.games._runs import owners_of, rows_of, starts_of
from metricfit.games.graph._schedule import Graphs
from metricfit.metrics._labels import locate
from metricfit.metrics._spans import continues_span, marks_spans, split_tag

Forbidden = str | Iterable[tuple[Any, Any]] | None
# For each scheme, the prefixes of tags that must continue a span, and of those that must be continued.
_SCHEMES = {"bio": ("I", ""), "bioes": ("IEL", "BI")}


@dataclass(frozen=True)
class Transitions:
    """``banned[a, b]`` says that an edge may not lead from action a to b. The last row and column stand for the
    start and the end of a sequence.
    """

    banned: Array

    @classmethod
    def of(cls, forbidden: Forbidden, actions: Sequence[Any], ends: bool) -> "Transitions | None":
        """Read a scheme's name or a list of pairs. ``ends`` says whether the graphs are sequences."""
        if forbidden is None:
            return None
        labels = [*actions, None]
        if isinstance(forbidden, str):
            if not ends:
                raise ValueError(f"forbidden is {forbidden!r}, but only sequences take a scheme; list pairs of labels.")
            return cls(_scheme(check_choice(forbidden.lower(), "forbidden", tuple(_SCHEMES)), labels))
        banned = np.zeros((len(labels), len(labels)), dtype=bool)
        for pair in forbidden if isinstance(forbidden, Iterable) else [forbidden]:
            if isinstance(pair, str) or not isinstance(pair, Sequence | np.ndarray) or len(pair) != 2:
                raise ValueError(f"forbidden holds {pair!r}; pass pairs of labels, as in [('O', 'I-LOC')].")
            both = tuple(map(plain, pair))
            if None in both and not ends:
                raise ValueError(f"forbidden holds {both!r}, but a graph has no start or end for None to mean.")
            banned[tuple(locate(both, labels, "the labels that forbidden may name"))] = True
        return cls(banned)

    @classmethod
    def all_allowed(cls, n_actions: int) -> "Transitions":
        return cls(np.zeros((n_actions + 1, n_actions + 1), dtype=bool))

    def broken(self, graphs: Graphs, batch: Ints, actions: Ints) -> Array:
        """Return whether each graph of a batch makes a forbidden transition."""
        node_starts = starts_of(graphs.n_nodes[batch])
        edge_owners = owners_of(graphs.n_edges[batch])
        pairs = actions[graphs.edges[rows_of(graphs.edge_starts, batch)] + node_starts[edge_owners, None]]
        inside = np.bincount(edge_owners, self.banned[pairs[:, 0], pairs[:, 1]], len(batch)) > 0
        return inside | self.banned[-1, actions[node_starts[:-1]]] | self.banned[actions[node_starts[1:] - 1], -1]


def _scheme(name: str, labels: Sequence[Any]) -> Array:
    """Return which pairs of labels a scheme bans."""
    continuing, unfinished = (set(prefixes) for prefixes in _SCHEMES[name])
    if all(split_tag(label)[0] == "O" for label in labels):
        raise ValueError(f"forbidden is {name!r}, but no label has a prefix such as 'B-': {listing(labels[:-1])}.")

    def is_banned(before: Any, after: Any) -> bool:
        must_continue = split_tag(before)[0] in unfinished or split_tag(after)[0] in continuing
        return must_continue and not (split_tag(after)[0] in continuing and continues_span(before, after))

    return np.array([[is_banned(before, after) for after in labels] for before in labels])


def scheme_of(y: Sequence[Sequence[Any]]) -> str | None:
    """Return the scheme whose rules the sequences of tags keep to, if they mark spans."""
    pairs = {pair for tags in y for pair in itertools.pairwise([None, *tags, None])}
    labels = [*{tag for tag, _ in pairs if tag is not None}, None]
    if not marks_spans(labels[:-1]):
        return None
    name = "bioes" if any(split_tag(label)[0] in "EL" for label in labels) else "bio"
    banned = _scheme(name, labels)
    place = {label: number for number, label in enumerate(labels)}
    return None if any(banned[place[before], place[after]] for before, after in pairs) else name


@kernel
def _best_on_forest(inward: Ints, ends: Ints, tables: Floats, gains: Floats, actions: Ints) -> None:
    """Set the actions with the largest sum of node gains and edge scores, by max-product (Viterbi's, on a chain).

    There is a table for each edge, or one for them all. ``gains`` is overwritten.
    """
    n_nodes, n_actions = gains.shape
    best_given_parent = np.zeros((n_nodes, n_actions), np.intp)
    for step in inward:
        child, parent = ends[step], ends[step ^ 1]
        table = tables[step >> 1 if len(tables) > 1 else 0]
        for parent_action in range(n_actions):
            best = -math.inf
            for action in range(n_actions):
                edge_score = table[parent_action, action] if step & 1 else table[action, parent_action]
                if gains[child, action] + edge_score > best:
                    best = gains[child, action] + edge_score
                    best_given_parent[child, parent_action] = action
            gains[parent, parent_action] += best
    for node in range(n_nodes):  # this settles the roots
        actions[node] = 0
        for action in range(n_actions):
            if gains[node, action] > gains[node, actions[node]]:
                actions[node] = action
    for place in range(len(inward) - 1, -1, -1):
        child, parent = ends[inward[place]], ends[inward[place] ^ 1]
        actions[child] = best_given_parent[child, actions[parent]]


def _best_on_cycles(edges: Ints, banned: Array, gains: Floats, actions: Ints) -> None:
    """An integer program: on each edge, an action of the first node excludes all that it bans from the second."""
    n_nodes, n_actions = gains.shape
    nodes = sparse.eye_array(n_nodes, format="csr")
    banning = np.flatnonzero(banned.any(axis=1))
    firsts = sparse.kron(nodes[edges[:, 0]], np.eye(n_actions)[banning])
    seconds = sparse.kron(nodes[edges[:, 1]], 1.0 * banned[banning])
    one_action_each = LinearConstraint(sparse.kron(nodes, np.ones((1, n_actions))), 1, 1)
    constraints = [one_action_each, LinearConstraint(firsts + seconds, ub=1)]
    result = milp(
        -gains.ravel(), integrality=1, bounds=Bounds(0, 1), constraints=constraints, options={"mip_rel_gap": 0}
    )
    if result.success:
        actions[:] = result.x.reshape(gains.shape).argmax(axis=1)


def _best_allowed(graphs: Graphs, graph: int, gains: Floats, tables: Floats, banned: Array, actions: Ints) -> None:
    """Set one graph's actions. Only a forest may have edge scores in ``tables``."""
    gains = gains.copy()
    gains[0, banned[-1, :-1]] = -np.inf
    gains[-1, banned[:-1, -1]] = -np.inf
    schedule = graphs.schedule
    if schedule.cyclic[graph]:
        _best_on_cycles(graphs.edges_of(graph), banned[:-1, :-1], gains, actions)
    else:
        start, end = graphs.edge_starts[graph : graph + 2]
        allowed = np.where(banned[:-1, :-1], -np.inf, tables)
        _best_on_forest(schedule.inward[start:end], schedule.ends[2 * start : 2 * end], allowed, gains, actions)


def check_allowed(graphs: Graphs, batch: Ints, actions: Ints, transitions: Transitions) -> Ints:
    """Return a decoder's actions, which break a ban only if every labelling does."""
    broken = transitions.broken(graphs, batch, actions)
    if broken.any():
        name = graphs.name(batch[np.argmax(broken)])
        raise ValueError(f"{name} has no labelling without a forbidden transition; forbid fewer.")
    return actions


def decode(graphs: Graphs, batch: Ints, gains: Floats, transitions: Transitions | None) -> Ints:
    """Return the actions of a batch's nodes that gain most in all, among those that are allowed."""
    # Actions that tie must not be told apart by rounding, which differs between currencies.
    actions = np.argmax(gains >= gains.max(axis=1, keepdims=True) - 1e-12, axis=1)
    if transitions is None:
        return actions
    node_starts = starts_of(graphs.n_nodes[batch])
    no_edge_scores = np.zeros((1, 1, 1))
    for slot in np.flatnonzero(transitions.broken(graphs, batch, actions)):
        nodes = slice(*node_starts[slot : slot + 2])
        _best_allowed(graphs, batch[slot], gains[nodes], no_edge_scores, transitions.banned, actions[nodes])
    return check_allowed(graphs, batch, actions, transitions)


def best_paths(chains: Graphs, batch: Ints, scores: Floats, tables: Floats, transitions: Transitions | None) -> Ints:
    """Return each chain's allowed labelling of highest score. ``tables`` has one for each edge, or one in all."""
    n_classes = scores.shape[1]
    transitions = transitions or Transitions.all_allowed(n_classes)
    classes_and_ends = [*range(n_classes), -1]  # leaves out any action that is no class, such as abstaining
    banned = transitions.banned[np.ix_(classes_and_ends, classes_and_ends)]
    node_starts, edge_starts = starts_of(chains.n_nodes[batch]), starts_of(chains.n_edges[batch])
    labels = np.empty(len(scores), np.intp)
    for slot, chain in enumerate(batch):
        nodes = slice(*node_starts[slot : slot + 2])
        own_tables = tables if len(tables) == 1 else tables[slice(*edge_starts[slot : slot + 2])]
        _best_allowed(chains, chain, scores[nodes], own_tables, banned, labels[nodes])
    return check_allowed(chains, batch, labels, transitions)
