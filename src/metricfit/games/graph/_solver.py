"""Solving the games of a batch of graphs at any temperature, each to its own gap.

Sweeps alone are coordinate descent. That is quick at a high temperature, when nodes are loosely coupled. Momentum
serves tightly coupled nodes, and proximal steps serve low temperatures.
"""

from typing import NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games._runs import owners_of, rows_of, starts_of
from metricfit.games.graph._game import GraphGame
from metricfit.games.graph._kernels import Play

# Temperatures, for costs of about 1. Below the first, sweeps need proximal steps to start them; below the second,
# they cannot finish either.
_PROXIMAL_START_BELOW = 0.05
_PROXIMAL_ONLY_BELOW = 1e-3
# The weight of the relative entropy in each proximal step, and how much of the messages' drift a step carries over.
_PROXIMAL_WEIGHT = 0.3
_MESSAGE_MOMENTUM = 0.97
_SWEEPS_BEFORE_MOMENTUM = 11
_SWEEPS_PER_MOMENTUM_STEP = 2
# How much the distribution that breaks ties counts beside the adversary, and its lowest temperature.
_TIE_BREAK = 1e-3
_TIE_TEMPERATURE = 0.2


def solve_batch(
    game: GraphGame, batch: Ints, scores: Floats, tables: Floats, temperature: float, tol: float, max_sweeps: int
) -> Play:
    """Solve afresh to a gap of ``tol`` a node, in at most so many sweeps. The node weights should be about 1."""
    if not game.costs.is_zero_one:
        # Pairwise Frank-Wolfe steps drop one action at a time, so they start best from a single one.
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        cheapest = np.einsum("ij,aj->ia", odds, game.costs.costs).argmin(axis=1)
        game.predictor[rows_of(game.graphs.node_starts, batch)] = np.eye(len(game.costs.costs))[cheapest]
    whole = _Part(game, batch, scores, tables)
    if temperature >= _PROXIMAL_START_BELOW:
        n_sweeps = min(max_sweeps, _SWEEPS_BEFORE_MOMENTUM)
        play = game.play(batch, scores, tables, temperature, tol, n_sweeps)
    else:
        n_sweeps = max_sweeps
        if temperature >= _PROXIMAL_ONLY_BELOW:
            n_sweeps = min(max_sweeps, int(5 * _PROXIMAL_WEIGHT / temperature))
        play = _take_proximal_steps(whole, temperature, tol, n_sweeps)
    if (play.gap > tol * whole.n_nodes).any():
        _add_momentum(whole, play, temperature, tol, max_sweeps - n_sweeps)
    return play


def preferences(
    game: GraphGame, batch: Ints, scores: Floats, tables: Floats, temperature: float, adversary: Floats
) -> Floats:
    """Return what each node of a solved batch gains by each action. The game's strategies are used up.

    The cheapest actions under the adversary come first. It makes them tie wherever the predictor mixes, and there
    the cheapest under the scores' own Gibbs distribution comes first.
    """

    def regrets(q: Floats) -> Floats:
        risks = -q if game.costs.is_zero_one else np.einsum("ij,aj->ia", q, game.costs.costs)
        return risks - risks.min(axis=1, keepdims=True)

    if temperature == 1:
        return -regrets(adversary)
    # At the equilibrium every action that the predictor takes is a cheapest one, whatever error the solver left.
    taken = game.predictor[rows_of(game.graphs.node_starts, batch)] > 0
    tie_temperature = max(temperature, _TIE_TEMPERATURE)
    gibbs = game.play(batch, scores, tables, tie_temperature, 1e-3, 3 * _SWEEPS_BEFORE_MOMENTUM, cost_scale=0)
    return -np.where(taken, 0.0, regrets(adversary)) - _TIE_BREAK * regrets(gibbs.adversary)


class _Subset(NamedTuple):
    """Where the nodes, tables and steps of some graphs lie among those of a larger part."""

    nodes: Ints
    tables: Ints
    steps: Ints


class _Part:
    """Some graphs with their scores. ``rows`` and ``steps`` are their places in the game's predictor and messages."""

    def __init__(self, game: GraphGame, batch: Ints, scores: Floats, tables: Floats) -> None:
        self.game = game
        self.batch = batch
        self.scores, self.tables = scores, tables
        self.n_nodes = game.graphs.n_nodes[batch]
        self.n_tables = game.n_tables[batch]
        relaxed = game.graphs.relaxed[batch]  # only these keep their messages
        self.n_steps = 2 * game.graphs.n_edges[batch] * relaxed
        self.rows = rows_of(game.graphs.node_starts, batch)
        self.steps = rows_of(2 * game.graphs.edge_starts, batch[relaxed])

    def select(self, slots: Ints) -> tuple["_Part", _Subset]:
        """Return the part that some of the graphs make, and where it lies in this one."""
        places = _Subset(*(rows_of(starts_of(sizes), slots) for sizes in (self.n_nodes, self.n_tables, self.n_steps)))
        tables = self.tables if self.game.shared else self.tables[places.tables]
        return _Part(self.game, self.batch[slots], self.scores[places.nodes], tables), places

    def expected_scores(self, play: Play) -> Floats:
        """Return the adversary's expected score in each graph."""
        of_nodes = _sum_runs(self.scores * play.adversary, self.n_nodes)
        return of_nodes + _sum_runs(self.tables * play.pairs, self.n_tables)


def _sum_runs(terms: Floats, sizes: Ints) -> Floats:
    """Add up each run of rows. A run may be empty."""
    row_sums = terms.sum(axis=tuple(range(1, terms.ndim)))
    return np.bincount(owners_of(sizes), row_sums, len(sizes)).astype(np.float64)


def _add_momentum(whole: _Part, play: Play, temperature: float, tol: float, max_sweeps: int) -> None:
    """Go on with the unsolved graphs by Nesterov's method, and update ``play``.

    Step k starts from ``x + k / (k + 3) * (x - previous x)``, and k returns to 0 for a graph whose value rises: see
    O'Donoghue and Candes, "Adaptive Restart for Accelerated Gradient Schemes" (2015).
    """
    game = whole.game
    n_steps = np.zeros(len(whole.batch))
    previous_predictor = game.predictor[whole.rows]
    previous_messages = game.messages[whole.steps]
    while max_sweeps > 0 and len(slots := np.flatnonzero(play.gap > tol * whole.n_nodes)):
        part, places = whole.select(slots)
        values = play.value[slots]
        while True:  # until one of these graphs is solved
            momentum = n_steps[slots] / (n_steps[slots] + 3)
            predictor = game.predictor[part.rows]
            change = predictor - previous_predictor[places.nodes]
            ahead = np.maximum(predictor + np.repeat(momentum, part.n_nodes)[:, None] * change, 0)
            game.predictor[part.rows] = ahead / ahead.sum(axis=1, keepdims=True)
            previous_predictor[places.nodes] = predictor

            messages = game.messages[part.steps]
            change = messages - previous_messages[places.steps]
            game.messages[part.steps] += np.repeat(momentum, part.n_steps)[:, None] * change
            previous_messages[places.steps] = messages

            n_sweeps = min(_SWEEPS_PER_MOMENTUM_STEP, max_sweeps)
            latest = game.play(part.batch, part.scores, part.tables, temperature, tol, n_sweeps)
            max_sweeps -= n_sweeps
            rose = latest.value > values + 1e-14 * np.abs(values)
            n_steps[slots] = np.where(rose, 0, n_steps[slots] + 1)
            values = latest.value
            if max_sweeps <= 0 or not (latest.gap > tol * part.n_nodes).all():
                break
        play.adversary[places.nodes] = latest.adversary
        play.pairs[places.tables] = latest.pairs
        play.totals[slots] = latest.totals


class _ProximalPath:
    """The entropic proximal point method, for a batch whose target temperature T is too low for sweeps.

    Each step solves the game with the penalty ``r * KL(q | last q)`` on the adversary. That is itself a game, at the
    inverse temperature ``b' = (r b + 1) / (T + r)``. In it the predictor controls only ``1 / (b' (T + r))`` of each
    node's costs, and the rest stays with the mean of its earlier strategies. One sweep stands in for solving it.
    The messages of a relaxed graph are a mean too, and each step starts them on the course that they last took.
    """

    def __init__(self, whole: _Part, temperature: float) -> None:
        game = whole.game
        self.temperature = temperature
        self.inverse_temperature = 0.0
        self.mean_predictor = game.predictor[whole.rows]
        self.messages = game.messages[whole.steps]
        self.drift = np.zeros_like(self.messages)

    def advance(self, part: _Part, places: _Subset, n_steps: int) -> Play:
        """Take steps with some of the graphs, and return the last play, with its cost at full scale."""
        game = part.game
        node_weights = game.node_weights[part.rows, None]
        mean = self.mean_predictor[places.nodes]
        messages, drift = self.messages[places.steps], self.drift[places.steps]
        step_temperature = self.temperature + _PROXIMAL_WEIGHT
        for _ in range(n_steps):
            self.inverse_temperature = (_PROXIMAL_WEIGHT * self.inverse_temperature + 1) / step_temperature
            cost_scale = 1 / (self.inverse_temperature * step_temperature)
            mean_costs = 1 - mean if game.costs.is_zero_one else np.einsum("ia,aj->ij", mean, game.costs.costs)
            scores = part.scores + (1 - cost_scale) * node_weights * mean_costs
            game.messages[part.steps] = messages + cost_scale * _MESSAGE_MOMENTUM * drift
            play = game.play(part.batch, scores, part.tables, 1 / self.inverse_temperature, 0.0, 1, cost_scale)
            drift = (game.messages[part.steps] - messages) * (1 / cost_scale - 1)
            messages = game.messages[part.steps]
            mean += cost_scale * (game.predictor[part.rows] - mean)
        self.mean_predictor[places.nodes] = mean
        self.messages[places.steps], self.drift[places.steps] = messages, drift
        play.cost[:] /= cost_scale
        return play


def _take_proximal_steps(whole: _Part, temperature: float, tol: float, max_sweeps: int) -> Play:
    """Follow the proximal path, and keep each graph's best strategy for either player, whose bounds give its gap."""
    game = whole.game
    n_graphs = len(whole.batch)
    path = _ProximalPath(whole, temperature)
    best_predictor = game.predictor[whole.rows]
    pairs = np.zeros((whole.n_tables.sum(), game.n_classes, game.n_classes))
    best = Play(np.zeros_like(whole.scores), pairs, np.zeros((n_graphs, 4)))
    lower, upper = np.full(n_graphs, -np.inf), np.full(n_graphs, np.inf)
    slots = np.arange(n_graphs)
    n_sweeps = 0
    while len(slots) and n_sweeps < max_sweeps:
        part, places = whole.select(slots)
        n_steps = min(4 + n_sweeps // 4, max_sweeps - n_sweeps)
        play = path.advance(part, places, n_steps)
        n_sweeps += n_steps

        proven = part.expected_scores(play) + (play.cost + temperature * play.entropy)
        better = proven > lower[slots]
        lower[slots[better]] = proven[better]
        best.totals[slots[better]] = play.totals[better]
        better_nodes = np.repeat(better, part.n_nodes)
        best.adversary[places.nodes[better_nodes]] = play.adversary[better_nodes]
        better_tables = np.repeat(better, part.n_tables)
        best.pairs[places.tables[better_tables]] = play.pairs[better_tables]

        for predictor in (path.mean_predictor[places.nodes], game.predictor[part.rows]):
            game.predictor[part.rows] = predictor
            conceded = game.value(part.batch, part.scores, part.tables, temperature)
            better_nodes = np.repeat(conceded < upper[slots], part.n_nodes)
            best_predictor[places.nodes[better_nodes]] = predictor[better_nodes]
            upper[slots] = np.minimum(upper[slots], conceded)
        slots = slots[upper[slots] - lower[slots] > tol * part.n_nodes]
    game.predictor[whole.rows] = best_predictor
    best.value[:] = upper
    best.gap[:] = np.maximum(upper - lower, 0)
    return best
