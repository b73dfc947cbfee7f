"""The matching game under Hamming loss, solved by following its central path.

    value = max_Q min_P  cost_scale * (rows - <P, Q>) + <scores, Q> + temperature * entropy(Q)

or with a price for each missed link and each false one, where the first term counts only the pairs:

    cost_scale * (miss * sum(Q) + alarm * sum(P) - (miss + alarm) * <P, Q>)

P and Q are mixtures of matchings, given by the probability of each choice. The game is a monotone complementarity
problem at any temperature, so one interior point method serves for all of them: the predictor-corrector method of
Mehrotra, "On the Implementation of a Primal-Dual Interior Point Method" (1992).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit._warnings import warn_unsolved
from metricfit.games._runs import starts_of
from metricfit.games.matching import _kernels as kernels
from metricfit.games.matching._coupling import Coupling
from metricfit.games.matching._network import Network

# Flows that miss a constraint by more than this prove nothing.
_FEASIBLE = 1e-9
# As fractions of a value: the least gap worth trying for, and the largest that rounding excuses.
_ROUNDING = 1e-12
_HARMLESS = 1e-9
_MAX_STEPS = 200
# How much of the way to the nearest bound a step may go.
_FRACTION_TO_BOUNDARY = 0.99
# About a quarter of a second, in table entries updated.
_WORK = 5e8
_LARGEST_SCORE = 1e50


class ValueBounds(NamedTuple):
    """For each block, a payoff, and how far above and below it the value may be: infinitely, if nothing is proven."""

    payoff: Floats
    above: Floats
    below: Floats


class LinkPrices(NamedTuple):
    miss: float
    alarm: float


class CentralPath:
    """Both players' flows in every block of a network, on their way to an equilibrium.

    Call ``measure``, then ``step``, in turn. Both players begin with the positive ``flow``, which need not meet the
    constraints. ``start`` is the first value of mu in each block, and should be generous. Without
    ``prices``, each wrong row costs 1.
    """

    def __init__(
        self,
        network: Network,
        cost_scale: float,
        temperature: float,
        flow: Floats,
        start: Floats,
        prices: LinkPrices | None = None,
    ) -> None:
        self.network = network
        self.temperature = float(temperature)
        if prices is None:
            self._costs, self._misses = np.outer([cost_scale, 0.0], network.paid), np.zeros(())
            self._constants = cost_scale * network.heights
        else:
            links = cost_scale * (network.choices < len(network.pairs.rows))
            self._costs, self._misses = np.outer([sum(prices), prices.alarm], links), prices.miss * links
            self._constants = np.zeros(network.n_blocks)
        n_edges, n_nodes = len(network.paid), len(network.supply)
        self._widths = network.node_starts[1:] - network.middles
        cells = 4 * np.diff(network.node_starts) * self._widths
        self._work = cells * (self._widths + 100.0)
        breaks = (np.diff(network.tails) != 0) | (np.diff(network.heads) != 1)
        runs = np.concatenate([[0], np.flatnonzero(breaks) + 1, [n_edges]])
        self._layout = kernels.Layout(
            network.edge_starts.astype(np.uint64),
            network.node_starts,
            network.middles,
            starts_of(cells),
            np.searchsorted(runs, network.edge_starts),
            runs.astype(np.uint64),
            network.tails,
            network.heads,
            network.paid,
            network.supply,
        )
        slack = np.repeat(start, network.sizes) / flow
        self._point = kernels.Point(
            variables=np.array([flow, flow, slack, slack]),
            potentials=np.zeros((n_nodes, 2)),
            implied_slacks=np.zeros((2, n_edges)),
            surplus=np.zeros((n_nodes, 2)),
        )
        self._system = kernels.System(np.zeros((3, n_edges)), np.empty(cells.sum()), np.zeros((n_nodes, 3)))
        self._step = kernels.NewtonStep(np.zeros((4, n_edges)), np.zeros((n_nodes, 2)), np.zeros((n_nodes, 2)))
        self._measured = np.zeros((5, network.n_blocks))
        self.select(np.arange(network.n_blocks))

    @property
    def adversary(self) -> Floats:
        return self._point.variables[0]

    @property
    def predictor(self) -> Floats:
        return self._point.variables[1]

    @property
    def complementarity(self) -> Floats:
        """For each block, the sum of q z + p s: the gap that is due to staying inside the polytope."""
        return self._measured[3]

    def select(self, active: Ints) -> None:
        """Choose the blocks that move, and batch them so that kernels return often."""
        self._batches = np.split(active, np.flatnonzero(np.diff(np.cumsum(self._work[active]) // _WORK)) + 1)

    def _run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        for blocks in self._batches:
            kernel(blocks, self._layout, *arguments)

    def measure(self, scores: Floats) -> ValueBounds:
        """Bound the value of each block at the given scores of the edges."""
        with np.errstate(all="ignore"):
            logs = np.log(self.adversary) if self.temperature else scores
        self._run(
            kernels.measure, scores + self._misses, logs, self._costs, self.temperature, self._point, self._measured
        )
        payoff, above, below, _, surplus = self._measured
        proven = (surplus <= _FEASIBLE) & np.isfinite(above + below)
        above, below = (np.where(proven, np.maximum(side, 0), np.inf) for side in (above, below))
        return ValueBounds(payoff + self._constants, above, below)

    def _factorise(self, coupling: Coupling | None) -> None:
        self._run(kernels.assemble, self._costs, self.temperature, self._point, self._system)
        for blocks in self._batches:
            widest = int(self._widths[blocks].max())
            stride = max(1, int(widest * 2 * _WORK / self._work[blocks].sum()))
            for start in range(0, widest, stride):
                kernels.eliminate(blocks, self._layout, start, start + stride, self._system)
        if coupling is not None:
            products = np.zeros((len(coupling.coef) + 2,) * 2)
            outputs = coupling.rhs, coupling.solution, products
            self._run(kernels.eliminate_features, coupling.features, self._system, coupling.block_weight, *outputs)
            coupling.factorise(products[:-2, :-2])

    def _direction(self, targets: Floats, corrections: Floats, coupling: Coupling | None) -> Floats:
        """Find a step. Return each block's largest relative decrease, and its complementarity's second-order term."""
        step = self._step
        self._run(kernels.begin_step, targets, corrections, self._point, self._system, step)
        if coupling is None:
            changes = np.zeros(len(self.adversary))
        else:
            changes = coupling.respond(step.moves[0], step.rhs.reshape(-1), step.solution.reshape(-1))
        out = np.zeros((2, self.network.n_blocks))
        self._run(kernels.finish_step, changes, self._point, self._system, step, out)
        return out

    def step(self, coupling: Coupling | None = None) -> None:
        """Take a predictor-corrector step. Blocks move on their own, unless a ``coupling`` moves their scores."""
        self._factorise(coupling)
        zeros = np.zeros(self.network.n_blocks)
        # Coupled blocks share one mu and one step length.
        total = np.asarray if coupling is None else np.add.reduce
        limiting = np.asarray if coupling is None else coupling.limiting
        with np.errstate(all="ignore"):
            complementarity = total(self.complementarity)
            # The affine step aims at mu = 0. The fraction of complementarity that it would leave, cubed, sets mu.
            shrinkage, second_order = self._direction(zeros, zeros, coupling)
            affine_length = 1 / np.maximum(limiting(shrinkage), 1)
            left = np.minimum(np.abs(1 - affine_length + affine_length**2 * total(second_order) / complementarity), 1)
            mu = left**3 * complementarity / total(2 * self.network.sizes)
            shrinkage, _ = self._direction(zeros + mu, zeros + np.sqrt(affine_length), coupling)
            common_length = _FRACTION_TO_BOUNDARY / np.maximum(limiting(shrinkage), _FRACTION_TO_BOUNDARY)
            lengths = np.minimum(common_length, _FRACTION_TO_BOUNDARY / shrinkage)
        self._run(kernels.advance, lengths, self._step, self._point)
        if coupling is not None:
            coupling.advance(float(common_length))


def inner_flow(network: Network) -> Floats:
    """Return a positive flow that meets every constraint."""
    flow = network.even_flow()
    if np.abs(network.spare(flow)).max() <= _FEASIBLE:
        return flow
    path = CentralPath(network, 0.0, 1.0, flow, np.ones(network.n_blocks))
    for _ in range(_MAX_STEPS):
        unmet = np.flatnonzero(np.isinf(path.measure(np.zeros(len(flow))).above))
        if not len(unmet):
            break
        path.select(unmet)
        path.step()
    return path.adversary


@dataclass(frozen=True)
class Solution:
    """A value and its gap for each block, and both strategies over the choices."""

    value: Floats
    gap: Floats
    adversary: Floats
    predictor: Floats

    def warn_above(self, wanted: Floats | float) -> None:
        """Warn of a gap that is larger than wanted, and than the rounding of the value itself."""
        if not (self.gap <= np.maximum(wanted, _HARMLESS * np.abs(self.value))).all():
            warn_unsolved(float(self.gap.max()))


def play(network: Network, scores: Floats, cost_scale: float, temperature: float, tol: float) -> Solution:
    """Solve each block, at the given scores of the choices, to a gap of ``tol`` for each of its rows."""
    largest = np.abs(scores).max(initial=0.0)
    if not largest <= _LARGEST_SCORE:
        raise ValueError(f"The scores are as large as {largest:g}, too large to compute with; scale them down.")
    starts = network.edge_starts[:-1]
    sizes, heights = network.sizes, network.heights
    # Each row makes one choice, so its best score can be set aside, which saves digits.
    choosers = network.pairs.choosers
    possible = network.on_choices(network.paid) > 0
    tops = np.full(network.pairs.n_rows, -np.inf)
    np.maximum.at(tops, choosers[possible], scores[possible])
    lowered = network.on_edges(scores - tops[choosers])
    offsets = np.bincount(network.row_blocks, tops, network.n_blocks)
    spreads = cost_scale + temperature - np.add.reduceat(lowered, starts) / sizes
    first_mu = spreads * np.maximum(heights, 1) / sizes
    path = CentralPath(network, cost_scale, temperature, network.even_flow(), first_mu)

    value, gap = np.zeros(network.n_blocks), np.full(network.n_blocks, np.inf)
    flows = np.zeros((2, len(lowered)))
    for _ in range(_MAX_STEPS):
        payoff, above, below = path.measure(lowered)
        better = (above + below < gap) | (np.isinf(gap) & np.isfinite(payoff))
        value[better], gap[better] = (payoff + offsets)[better], (above + below)[better]
        np.copyto(flows, [path.adversary, path.predictor], where=np.repeat(better, sizes))
        wanted = np.maximum(tol * np.maximum(heights, 1), _ROUNDING * np.abs(payoff))
        # Once complementarity is far below the gap wanted, what remains is rounding, and further steps cannot help.
        active = np.flatnonzero((gap > wanted) & (path.complementarity > 1e-4 * wanted) & np.isfinite(payoff))
        if not len(active):
            break
        path.select(active)
        path.step()
    adversary, predictor = (network.on_choices(np.minimum(flow, 1)) for flow in flows)
    return Solution(value, gap, adversary, predictor)
