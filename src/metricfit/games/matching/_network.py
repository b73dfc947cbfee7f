"""Candidate pairs as a flow network, cut into blocks that are separate games.

Each row and each column is a node that passes one unit. An edge is a pair, a row left unmatched, or a column left
unmatched; the last two run to their block's ground, a node with no constraint.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching

from metricfit._checks import Array, Floats, Ints
from metricfit.games._runs import starts_of

# The most rows times columns of one block. Its Newton system takes up to 64 bytes for each.
MAX_CELLS = 4_000_000


@dataclass(frozen=True)
class Pairs:
    """The allowed pairs of any number of examples, whose rows and columns are numbered in one sequence each.

    A row's *choices* are its pairs and staying unmatched. Arrays over choices hold every pair, then every row.
    """

    rows: Ints
    columns: Ints
    n_rows: int
    n_columns: int

    @property
    def choosers(self) -> Ints:
        """The row that makes each choice."""
        return np.concatenate([self.rows, np.arange(self.n_rows)])

    def largest_matching(self) -> Ints:
        """Return each row's column, or -1, in a matching with as many pairs as possible."""
        graph = _graph(self.rows, self.columns, (self.n_rows, self.n_columns))
        return maximum_bipartite_matching(graph, perm_type="column")

    def indicator(self, partners: Ints) -> Floats:
        """Return 1 for the choices of a matching, given as each row's column or -1, and 0 for the others."""
        return np.concatenate([partners[self.rows] == self.columns, partners < 0]).astype(np.float64)

    def find_fault(self, partners: Ints, obey: bool = True) -> tuple[int, str] | None:
        """Return a row whose column is taken twice or, with ``obey``, forbidden, and the end of a message about it."""
        matched = np.flatnonzero(partners >= 0)
        twice = matched[np.bincount(partners[matched])[partners[matched]] > 1]
        if len(twice):
            return int(twice[-1]), "which is then matched twice; each column takes one row at most"
        forbidden = np.setdiff1d(matched, self.rows[partners[self.rows] == self.columns], assume_unique=True)
        if obey and len(forbidden):
            return int(forbidden[0]), "a forbidden pair; allow the pair, or leave the row unmatched with -1"
        return None

    def shortfalls(self, partners: Ints, owners: Ints) -> Array:
        """Return by how many pairs each example's matching is short of a largest one, given each row's example."""
        return np.bincount(owners, (self.largest_matching() >= 0) * 1.0 - (partners >= 0))


class TooLargeError(ValueError):
    """A block is past the limit. ``row`` is one of its rows, by which the caller can name the example."""

    def __init__(self, n_rows: int, n_columns: int, row: int) -> None:
        super().__init__(
            f"{n_rows} rows and {n_columns} columns are linked by allowed pairs, but rows times columns may be at "
            f"most {MAX_CELLS:,}; forbid unlikely pairs until the problem falls into smaller parts."
        )
        self.row = row


def _graph(tails: Ints, heads: Ints, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(tails)), (tails.astype(np.int32), heads.astype(np.int32))), shape=shape)


def _in_largest_matchings(pairs: Pairs) -> tuple[Array, Array, Array]:
    """Return which pairs some largest matching uses, and which rows and columns one leaves unmatched.

    These are the choices of one largest matching, and those on a cycle of its residual graph (Regin, 1994).
    """
    partners = pairs.largest_matching()
    n_nodes = pairs.n_rows + pairs.n_columns
    source, sink = n_nodes, n_nodes + 1
    matched = np.zeros(n_nodes, dtype=bool)
    matched[: pairs.n_rows] = partners >= 0
    matched[pairs.n_rows + partners[partners >= 0]] = True
    used = np.concatenate([partners[pairs.rows] == pairs.columns, matched])
    tails = np.concatenate([pairs.rows, np.full(pairs.n_rows, source), np.arange(pairs.n_rows, n_nodes)])
    heads = np.concatenate([pairs.n_rows + pairs.columns, np.arange(pairs.n_rows), np.full(pairs.n_columns, sink)])
    residual = _graph(np.where(used, heads, tails), np.where(used, tails, heads), (n_nodes + 2, n_nodes + 2))
    parts = connected_components(residual, connection="strong")[1]
    on_cycle = parts[tails] == parts[heads]
    n_pairs = len(pairs.rows)
    idle = on_cycle[n_pairs:] | ~matched
    return on_cycle[:n_pairs] | used[:n_pairs], idle[: pairs.n_rows], idle[pairs.n_rows :]


class Network:
    """The choices that a matching can make: any matching if ``partial``, else one with as many pairs as possible.

    A block's nodes are its larger side, then its smaller side, then its ground. Edges run from the larger side or
    the ground, to the smaller side or the ground. Every edge can carry flow, so the polytope has an interior.

    Attributes
    ----------
    choices : for each edge, its position among the choices of ``pairs``; one past them for an unmatched column
    paid : for each edge, 1 if it is a row's choice, else 0
    tails, heads : for each edge, its nodes, by which the edges are sorted
    supply : for each node, the flow out of it less the flow into it
    edge_starts, node_starts : where each block begins, followed by the total
    middles : where each block's smaller side begins
    row_blocks : for each row, its block
    heights, sizes : for each block, its numbers of rows and of edges
    """

    def __init__(self, pairs: Pairs, partial: bool) -> None:
        self.pairs, self.partial = pairs, partial
        n_rows = pairs.n_rows
        n_items = pairs.n_rows + pairs.n_columns
        n_pairs = len(pairs.rows)
        usable = np.ones(n_pairs + n_items, dtype=bool) if partial else np.concatenate(_in_largest_matchings(pairs))
        rows, columns = pairs.rows[usable[:n_pairs]], n_rows + pairs.columns[usable[:n_pairs]]
        self.n_blocks, blocks = connected_components(_graph(rows, columns, (n_items, n_items)), directed=False)
        self.row_blocks = blocks[:n_rows]
        self.heights = np.bincount(self.row_blocks, minlength=self.n_blocks)
        widths = np.bincount(blocks[n_rows:], minlength=self.n_blocks)
        if (self.heights * widths > MAX_CELLS).any():
            block = np.argmax(self.heights * widths)
            raise TooLargeError(self.heights[block], widths[block], int(np.argmax(self.row_blocks == block)))

        loose = np.flatnonzero(usable[n_pairs:])  # the items that may stay unmatched
        on_smaller_side = (np.arange(n_items) < n_rows) == (self.heights < widths)[blocks]
        nodes = self._number_nodes(blocks, widths, on_smaller_side, loose)
        grounds = self.node_starts[1:] - 1

        # An edge joins a row to its column, or a loose item to its ground.
        items = np.concatenate([rows, loose])
        near = nodes[items]
        far = np.concatenate([nodes[columns], grounds[blocks[loose]]])
        turned = on_smaller_side[items]
        tails, heads = np.where(turned, far, near), np.where(turned, near, far)
        order = np.argsort(tails * len(self.supply) + heads, kind="stable")
        self.tails, self.heads = tails[order].astype(np.uint32), heads[order].astype(np.uint32)
        self.choices = np.minimum(np.flatnonzero(usable)[order], n_pairs + n_rows)
        self.paid = (self.choices < n_pairs + n_rows).astype(np.float64)
        self.sizes = np.bincount(blocks[items], minlength=self.n_blocks)
        self.edge_starts = starts_of(self.sizes)

    def _number_nodes(self, blocks: Ints, widths: Ints, on_smaller_side: Array, loose: Ints) -> Ints:
        """Lay out the nodes and their supply, and return the node of each item: every row, then every column."""
        # Where every item must be matched, one constraint follows from the rest, so its node serves as the ground.
        has_ground = np.bincount(blocks[loose], minlength=self.n_blocks) > 0
        self.node_starts = starts_of(self.heights + widths + has_ground)
        self.middles = self.node_starts[:-1] + np.maximum(self.heights, widths)
        order = np.argsort(2 * blocks + on_smaller_side, kind="stable")
        nodes = np.empty(len(blocks), dtype=np.intp)
        nodes[order] = np.arange(len(blocks)) + (np.cumsum(has_ground) - has_ground)[blocks[order]]
        self.supply = np.zeros(self.node_starts[-1])
        self.supply[nodes] = np.where(on_smaller_side, -1.0, 1.0)
        self.supply[self.node_starts[1:] - 1] = 0.0
        return nodes

    def on_edges(self, values: Floats) -> Floats:
        """Turn an array over choices into one over edges, with zeros for unmatched columns."""
        return np.append(values, 0.0)[self.choices]

    def on_choices(self, values: Floats, absent: float = 0.0) -> Floats:
        """Turn an array over edges into one over choices, with ``absent`` for those that no matching makes."""
        moved = np.full(len(self.pairs.rows) + self.pairs.n_rows + 1, absent)
        moved[self.choices] = values
        return moved[:-1]

    def spare(self, flow: Floats) -> Array:
        """Return what each row or column lacks of passing one unit, and 0 for each ground."""
        n_nodes = len(self.supply)
        return (self.supply != 0) * (
            1 - np.bincount(self.tails, flow, n_nodes) - np.bincount(self.heads, flow, n_nodes)
        )

    def even_flow(self) -> Floats:
        """Return a positive flow that meets every constraint if the block is complete or ``partial``."""
        n_nodes = len(self.supply)
        bound = self.supply != 0
        degrees = bound * (np.bincount(self.tails, minlength=n_nodes) + np.bincount(self.heads, minlength=n_nodes))
        flow = 1 / np.maximum(degrees[self.tails], degrees[self.heads])
        spare = self.spare(flow)
        loose = np.flatnonzero(self.choices >= len(self.pairs.rows))
        flow[loose] += spare[self.tails[loose]] + spare[self.heads[loose]]
        return flow
