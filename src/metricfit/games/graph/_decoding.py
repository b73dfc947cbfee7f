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
from metricfit.games._runs import owners_of, rows_of
from metricfit.games.graph._schedule import Graphs
from metricfit.metrics._labels import locate
from metricfit.metrics._spans import marks_spans, split_tag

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

    def broken(self, graphs: Graphs, batch: Ints, actions: Ints) -> Array:
        """Return whether each graph of a batch makes a forbidden transition."""
        sizes, owners = graphs.n_nodes[batch], owners_of(graphs.n_edges[batch])
        firsts = np.cumsum(sizes) - sizes
        pairs = actions[graphs.edges[rows_of(graphs.edge_starts, batch)] + firsts[owners, None]]
        inside = np.bincount(owners, self.banned[pairs[:, 0], pairs[:, 1]], len(batch)) > 0
        return inside | self.banned[-1, actions[firsts]] | self.banned[actions[firsts + sizes - 1], -1]


def _scheme(name: str, labels: Sequence[Any]) -> Array:
    inner, unfinished = (set(prefixes) for prefixes in _SCHEMES[name])
    tags = [split_tag(label) for label in labels]
    if all(prefix == "O" for prefix, _ in tags):
        raise ValueError(f"forbidden is {name!r}, but no label has a prefix such as 'B-': {listing(labels[:-1])}.")
    return np.array(
        [
            [
                (before in unfinished or after in inner) and not (before in "BI" and after in inner and kind == other)
                for after, other in tags
            ]
            for before, kind in tags
        ]
    )


def scheme_of(y: Sequence[Sequence[Any]]) -> str | None:
    """Return the scheme whose rules the sequences of tags keep to, if they mark spans."""
    pairs = {pair for tags in y for pair in itertools.pairwise([None, *tags, None])}
    labels = [*{tag for tag, _ in pairs if tag is not None}, None]
    if not marks_spans(labels[:-1]):
        return None
    name = "bioes" if any(split_tag(label)[0] in "EL" for label in labels) else "bio"
    banned, place = _scheme(name, labels), {label: number for number, label in enumerate(labels)}
    return None if any(banned[place[before], place[after]] for before, after in pairs) else name


@kernel
def _best_on_forest(inward: Ints, ends: Ints, banned: Array, gains: Floats, actions: Ints) -> None:
    """Max-product. A root's row of ``gains`` ends as what each of its actions can earn its whole tree."""
    n_nodes, n_actions = gains.shape
    choices = np.empty((n_nodes, n_actions), np.intp)
    for step in inward:
        child, parent = ends[step], ends[step ^ 1]
        for above in range(n_actions):
            best, choices[child, above] = -math.inf, 0
            for own in range(n_actions):
                if gains[child, own] > best and not (banned[above, own] if step & 1 else banned[own, above]):
                    best, choices[child, above] = gains[child, own], own
            gains[parent, above] += best
    for node in range(n_nodes):
        actions[node] = 0
        for action in range(n_actions):
            if gains[node, action] > gains[node, actions[node]]:
                actions[node] = action
    for place in range(len(inward) - 1, -1, -1):
        child, parent = ends[inward[place]], ends[inward[place] ^ 1]
        actions[child] = choices[child, actions[parent]]


def _best_on_cycles(edges: Ints, banned: Array, gains: Floats, actions: Ints) -> None:
    """An integer program: on each edge, an action of the first node excludes all that it bans from the second."""
    n_nodes, n_actions = gains.shape
    nodes, own = sparse.eye_array(n_nodes, format="csr"), np.flatnonzero(banned.any(axis=1))
    clashes = sparse.kron(nodes[edges[:, 0]], np.eye(n_actions)[own]) + sparse.kron(
        nodes[edges[:, 1]], 1.0 * banned[own]
    )
    constraints = [LinearConstraint(sparse.kron(nodes, np.ones((1, n_actions))), 1, 1), LinearConstraint(clashes, ub=1)]
    result = milp(
        -gains.ravel(), integrality=1, bounds=Bounds(0, 1), constraints=constraints, options={"mip_rel_gap": 0}
    )
    if result.success:
        actions[:] = result.x.reshape(gains.shape).argmax(axis=1)


def decode(graphs: Graphs, batch: Ints, gains: Floats, transitions: Transitions | None) -> Ints:
    """Return the actions of a batch's nodes that gain most in all, among those that are allowed."""
    # Actions that tie must not be told apart by rounding, which differs between currencies.
    actions = np.argmax(gains >= gains.max(axis=1, keepdims=True) - 1e-12, axis=1)
    if transitions is None:
        return actions
    schedule, lasts, banned = graphs.schedule, np.cumsum(graphs.n_nodes[batch]), transitions.banned
    for slot in np.flatnonzero(transitions.broken(graphs, batch, actions)):
        graph = batch[slot]
        nodes, (base, top) = (
            slice(lasts[slot] - graphs.n_nodes[graph], lasts[slot]),
            graphs.edge_starts[graph : graph + 2],
        )
        own = gains[nodes].copy()
        own[0, banned[-1, :-1]] = own[-1, banned[:-1, -1]] = -np.inf
        if schedule.cyclic[graph]:
            _best_on_cycles(graphs.edges_of(graph), banned[:-1, :-1], own, actions[nodes])
        else:
            _best_on_forest(schedule.inward[base:top], schedule.ends[2 * base : 2 * top], banned, own, actions[nodes])
    if (broken := transitions.broken(graphs, batch, actions)).any():
        raise ValueError(
            f"Example {batch[np.argmax(broken)]} has no labelling without a forbidden transition; forbid fewer."
        )
    return actions
