"""Solving the games of a batch of graphs at any temperature, each to its own gap.

Tours alone are coordinate descent. That is quick when the game is warm and its nodes are loosely tied. Momentum
serves tightly tied nodes, and proximal steps serve cold games.
"""

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games._runs import owners_of, rows_of, starts_of
from metricfit.games.graph._game import GraphGame, Play

# Temperatures, for costs of about 1. Below the first, tours need proximal steps to start them; below the second,
# they cannot finish either.
_COLD, _FROZEN = 0.05, 1e-3
# The temperature of each proximal step, and how much of the messages' drift it carries over.
_PROXIMITY, _CARRY = 0.3, 0.97
# The tours before momentum is first used, and those between two of its steps.
_PLAIN, _STRIDE = 11, 2
# How much the second choice counts beside the first, and the lowest temperature at which it is made.
_TIE_BREAK, _TIE_TEMPERATURE = 1e-3, 0.2


def solve_batch(
    game: GraphGame, batch: Ints, scores: Floats, tables: Floats, temperature: float, tol: float, tours: int
) -> Play:
    """Solve afresh to a gap of ``tol`` a node, in at most so many tours. The game's weights should be about 1."""
    if not game.costs.is_zero_one:
        # Exchanges drop one action at a time, so they start best from a single one.
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        first = np.einsum("ij,aj->ia", odds, game.costs.costs).argmin(axis=1)
        game.predictor[rows_of(game.graphs.node_starts, batch)] = np.eye(len(game.costs.costs))[first]
    whole = _Part(game, batch, scores, tables)
    if temperature >= _COLD:
        found = game.play(batch, scores, tables, temperature, tol, used := min(tours, _PLAIN))
    else:
        used = tours if temperature < _FROZEN else min(tours, int(5 * _PROXIMITY / temperature))
        found = _take_proximal_steps(whole, temperature, tol, used)
    if (found.gap > tol * whole.n_nodes).any():
        _add_momentum(whole, found, temperature, tol, tours - used)
    return found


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
    first = np.where(game.predictor[rows_of(game.graphs.node_starts, batch)] > 0, 0.0, regrets(adversary))
    plain = game.play(batch, scores, tables, max(temperature, _TIE_TEMPERATURE), 1e-3, 3 * _PLAIN, stake=0)
    return -first - _TIE_BREAK * regrets(plain.adversary)


class _Part:
    """Some graphs with their scores. ``rows`` and ``steps`` are their places in the game's predictor and messages."""

    def __init__(self, game: GraphGame, batch: Ints, scores: Floats, tables: Floats) -> None:
        self.game, self.batch, self.scores, self.tables = game, batch, scores, tables
        self.n_nodes, self.n_tables = game.graphs.n_nodes[batch], np.diff(game.table_starts)[batch]
        relaxed = game.graphs.relaxed[batch]  # only these keep their messages
        self.n_steps = 2 * game.graphs.n_edges[batch] * relaxed
        self.rows = rows_of(game.graphs.node_starts, batch)
        self.steps = rows_of(2 * game.graphs.edge_starts, batch[relaxed])

    def select(self, slots: Ints) -> tuple["_Part", Ints, Ints, Ints]:
        """Return the part that some of the graphs make, and the places here of its nodes, tables and steps."""
        nodes, pairs, steps = (rows_of(starts_of(n), slots) for n in (self.n_nodes, self.n_tables, self.n_steps))
        tables = self.tables if self.game.shared else self.tables[pairs]
        return _Part(self.game, self.batch[slots], self.scores[nodes], tables), nodes, pairs, steps


def _sums(terms: Floats, sizes: Ints) -> Floats:
    """Add up each run of rows. A run may be empty."""
    owners, rows = owners_of(sizes), terms.sum(axis=tuple(range(1, terms.ndim)))
    return np.bincount(owners, rows, len(sizes)).astype(np.float64)


def _add_momentum(whole: _Part, found: Play, temperature: float, tol: float, tours: int) -> None:
    """Go on with the unsolved graphs by Nesterov's method, which restarts for a graph whose value rises."""
    game, runs = whole.game, np.zeros(len(whole.batch))
    last_predictor, last_messages = game.predictor[whole.rows], game.messages[whole.steps]
    while tours > 0 and len(slots := np.flatnonzero(found.gap > tol * whole.n_nodes)):
        (part, nodes, pairs, steps), values = whole.select(slots), found.value[slots]
        while True:
            momentum = runs[slots] / (runs[slots] + 3)
            predictor, messages = game.predictor[part.rows], game.messages[part.steps]
            ahead = predictor + np.repeat(momentum, part.n_nodes)[:, None] * (predictor - last_predictor[nodes])
            game.predictor[part.rows] = (ahead := np.maximum(ahead, 0)) / ahead.sum(axis=1, keepdims=True)
            game.messages[part.steps] += np.repeat(momentum, part.n_steps)[:, None] * (messages - last_messages[steps])
            last_predictor[nodes], last_messages[steps] = predictor, messages
            latest = game.play(part.batch, part.scores, part.tables, temperature, tol, min(_STRIDE, tours))
            runs[slots] = np.where(latest.value > values + 1e-14 * np.abs(values), 0, runs[slots] + 1)
            values, tours = latest.value, tours - _STRIDE
            if tours <= 0 or not (latest.gap > tol * part.n_nodes).all():
                break
        found.adversary[nodes], found.pairs[pairs], found.totals[slots] = latest.adversary, latest.pairs, latest.totals


def _take_proximal_steps(whole: _Part, target: float, tol: float, tours: int) -> Play:
    """Take steps that each hold the adversary near its last strategy in relative entropy.

    Such a step is itself a game: colder than the last, in which the predictor stakes only a share of its weight and
    the rest stays with the mean of its earlier strategies. Both that mean and the latest strategy bound the value.
    The messages of a relaxed graph are a mean too, and each step starts them on the course that they last took.
    """
    game, size = whole.game, len(whole.batch)
    tables = np.zeros((whole.n_tables.sum(), game.n_classes, game.n_classes))
    best = Play(np.zeros_like(whole.scores), tables, np.zeros((size, 4)))
    upper, lower = np.full(size, np.inf), np.full(size, -np.inf)
    mean, predictor = game.predictor[whole.rows], game.predictor[whole.rows]
    messages, drifts = game.messages[whole.steps], np.zeros((len(whole.steps), game.messages.shape[1]))
    slots, coldness, done = np.arange(size), 0.0, 0
    while len(slots) and done < tours:
        part, nodes, pairs, steps = whole.select(slots)
        held, weights, sent, drift = mean[nodes], game.weights[part.rows, None], messages[steps], drifts[steps]
        for _ in range(stint := min(4 + done // 4, tours - done)):
            coldness = (_PROXIMITY * coldness + 1) / (target + _PROXIMITY)
            stake = 1 / (coldness * (target + _PROXIMITY))
            charges = 1 - held if game.costs.is_zero_one else np.einsum("ia,aj->ij", held, game.costs.costs)
            scores = part.scores + (1 - stake) * weights * charges
            game.messages[part.steps] = sent + stake * _CARRY * drift
            found = game.play(part.batch, scores, part.tables, 1 / coldness, 0.0, 1, stake)
            drift, sent = (game.messages[part.steps] - sent) * (1 / stake - 1), game.messages[part.steps]
            held += stake * (game.predictor[part.rows] - held)
        mean[nodes], messages[steps], drifts[steps], done = held, sent, drift, done + stint

        found.cost[:] /= stake
        proven = _sums(part.scores * found.adversary, part.n_nodes) + _sums(part.tables * found.pairs, part.n_tables)
        proven += found.cost + target * found.entropy
        better = proven > lower[slots]
        at_nodes, at_pairs = np.repeat(better, part.n_nodes), np.repeat(better, part.n_tables)
        lower[slots[better]], best.totals[slots[better]] = proven[better], found.totals[better]
        best.adversary[nodes[at_nodes]], best.pairs[pairs[at_pairs]] = found.adversary[at_nodes], found.pairs[at_pairs]
        for strategy in (held, game.predictor[part.rows]):
            game.predictor[part.rows] = strategy
            conceded = game.value(part.batch, part.scores, part.tables, target)
            at_nodes = np.repeat(conceded < upper[slots], part.n_nodes)
            upper[slots], predictor[nodes[at_nodes]] = np.minimum(upper[slots], conceded), strategy[at_nodes]
        slots = slots[upper[slots] - lower[slots] > tol * part.n_nodes]
    game.predictor[whole.rows] = predictor
    best.value[:], best.gap[:] = upper, np.maximum(upper - lower, 0)
    return best
