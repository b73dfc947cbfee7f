"""Junction trees: an order in which to eliminate a graph's nodes, and the tables that it leaves."""

import heapq
import itertools
from typing import NamedTuple

import numpy as np

from metricfit._checks import Ints


class Junction(NamedTuple):
    """A table for each node, over that node (which varies fastest) and its neighbours when it is eliminated.

    Tables that share nodes are joined by ``links``, which form a forest. A row of strides turns an entry of a table
    into an entry of something smaller: of a link's message, or of an edge's scores.
    """

    widths: Ints  # how many nodes each table spans
    table_starts: Ints
    links: Ints  # (n_links, 2)
    link_strides: Ints  # (2 * n_links, most nodes in a table): one row for each end of a link
    message_starts: Ints
    homes: Ints  # the table that holds each edge
    edge_strides: Ints


def eliminate(n_nodes: int, edges: Ints, max_width: int) -> dict[int, list[int]] | None:
    """Return the neighbours that each node has when it is eliminated, in order, or None past ``max_width``.

    This is the min-fill heuristic: the next node is the one that adds the fewest edges among its neighbours.
    """
    neighbours: list[set[int]] = [set() for _ in range(n_nodes)]
    for first, second in edges.tolist():
        neighbours[first].add(second)
        neighbours[second].add(first)

    def rank(node: int) -> tuple[int, int, int]:
        fill_in = sum(b not in neighbours[a] for a, b in itertools.combinations(neighbours[node], 2))
        return fill_in, len(neighbours[node]), node

    eliminated: dict[int, list[int]] = {}
    queue = sorted(rank(node) for node in range(n_nodes) if len(neighbours[node]) <= max_width)
    while queue:
        entry = heapq.heappop(queue)
        node = entry[-1]
        if node in eliminated or len(neighbours[node]) > max_width or rank(node) > entry:
            continue
        eliminated[node] = sorted(neighbours[node])
        for other in eliminated[node]:
            neighbours[other] |= neighbours[node]
            neighbours[other] -= {other, node}
        for other in eliminated[node]:
            if len(neighbours[other]) <= max_width:
                heapq.heappush(queue, rank(other))
    return eliminated if len(eliminated) == n_nodes else None


def build_junction(eliminated: dict[int, list[int]], edges: Ints, n_classes: int) -> Junction:
    """Link each node's table to that of its neighbour that is eliminated next."""
    rank = {node: place for place, node in enumerate(eliminated)}
    spans = [[node, *eliminated[node]] for node in range(len(eliminated))]
    widths = np.array([len(span) for span in spans], dtype=np.intp)
    max_width = int(widths.max())

    def strides(table: int, part: list[int]) -> list[int]:
        steps = {node: n_classes**place for place, node in enumerate(part)}
        return [steps.get(node, 0) for node in spans[table]] + [0] * (max_width - len(spans[table]))

    def matrix(rows: list[list[int]], n_columns: int) -> Ints:
        return np.array(rows, dtype=np.intp).reshape(-1, n_columns)

    links = [[node, min(rest, key=rank.__getitem__)] for node, rest in eliminated.items() if rest]
    pairs = edges.tolist()
    homes = [min(pair, key=rank.__getitem__) for pair in pairs]
    return Junction(
        widths=widths,
        table_starts=np.cumsum([0, *(n_classes**widths)], dtype=np.intp),
        links=matrix(links, 2),
        link_strides=matrix([strides(end, eliminated[link[0]]) for link in links for end in link], max_width),
        message_starts=np.cumsum([0, *(n_classes ** len(eliminated[child]) for child, _ in links)], dtype=np.intp),
        homes=np.array(homes, dtype=np.intp),
        edge_strides=matrix([strides(home, pair[::-1]) for home, pair in zip(homes, pairs, strict=True)], max_width),
    )
