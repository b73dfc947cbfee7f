"""The free-count game by a primal-dual interior point method, for the batches on which pivoting is slow.

Those are batches of close scores, where both players mix over nearly every row. Here each player is held as
marginals: ``shares[k]``, its chance of choosing k rows, and ``joint[i, k]``, that of k rows with row i among them.

Given a few numbers for each size, the rows of the batch decouple. Within a row, the players meet only through the
table of slopes, whose rank is low: 1 for MCC, and in effect about 6 for F-beta. So a Newton step is a few rotations
for each row, and one dense system in the numbers of the sizes.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from metricfit._checks import Floats
from metricfit.games.free_count._simplex import Problem, Proof, challenge

_MAX_STEPS, _PATIENCE = 300, 25
# The share of the barrier that is dealt out by each size's chance. Few sizes matter, and an even barrier lets those
# come so near their bounds that they cut every step short.
_UNEVEN = 0.75
# How much of the way to the nearest bound a step may go.
_INSIDE = 0.95


@dataclass
class _Player:
    """A strategy and its multipliers, or a change of them.

    ``bounded`` stacks ``joint`` and ``shares - joint``, which stay positive, as do their ``multipliers``.
    ``thresholds`` go with ``joint.sum(axis=0) = sizes * shares``, and ``value`` with ``shares.sum() = 1``.
    """

    bounded: Floats
    multipliers: Floats
    shares: Floats
    thresholds: Floats
    value: float

    @classmethod
    def uniform(cls, n: int, sizes: Floats, barrier: float) -> "_Player":
        bounded = np.stack([sizes / n, 1 - sizes / n])[:, None, :].repeat(n, axis=1) / len(sizes)
        multipliers = barrier / bounded
        thresholds = multipliers[0, 0] - multipliers[1, 0]
        return cls(bounded, multipliers, np.full(len(sizes), 1 / len(sizes)), thresholds, barrier * n * len(sizes))

    def advance(self, change: "_Player", own: float, other: float) -> None:
        """Move the strategy by this player's step. Its multipliers are in the other's program, and take its step."""
        for name, amount in vars(change).items():
            setattr(self, name, getattr(self, name) + (own if name in ("bounded", "shares") else other) * amount)

    def emphasis(self) -> Floats:
        return 1 - _UNEVEN + _UNEVEN * self.shares / self.shares.mean()


class _Linearised:
    """One player's optimality conditions at a point, given its marginal gains from ``joint`` and from ``shares``.

    Its unknowns are the changes of ``shares``, ``thresholds`` and ``value``. Alone, ``joint`` would move by ``give``
    times its pull, and by ``follow`` times the change of its share.
    """

    def __init__(self, player: _Player, sizes: Floats, by_joint: Floats, by_shares: Floats) -> None:
        self.player, self.sizes = player, sizes
        self.ratios = player.multipliers / player.bounded
        self.give = 1 / (self.ratios[0] + self.ratios[1])
        self.root, self.follow = np.sqrt(self.give), self.ratios[1] * self.give
        self.by_joint = by_joint - player.thresholds
        self.by_shares = by_shares + sizes * player.thresholds - player.value
        self.surplus = player.bounded[0].sum(axis=0) - sizes * player.shares

    def fill(self, block: Floats, sign: float) -> None:
        """Add the equations of the unknowns, as they would be if the other player stood still."""
        first, second = np.arange(2 * len(self.sizes)).reshape(2, -1)
        block[first, first] -= sign * (self.ratios[0] * self.follow).sum(axis=0)
        block[second, second] += sign * self.give.sum(axis=0)
        cross = sign * (self.sizes - self.follow.sum(axis=0))
        block[first, second] += cross
        block[second, first] += cross
        block[first, -1] -= sign
        block[-1, first] -= sign

    def links(self, directions: Floats, weights: Floats) -> Floats:
        """Return how the unknowns move each row's ``joint`` along some weighted directions, in units of ``root``."""
        (n, rank, size), weighted = directions.shape, directions * weights[:, :, None]
        links = np.zeros((n, rank, 2 * size + 1))
        np.multiply(weighted, (self.follow / self.root)[:, None], out=links[:, :, :size])
        np.multiply(weighted, -self.root[:, None], out=links[:, :, size:-1])
        return links.reshape(n * rank, -1)

    def pulls(self, targets: Floats) -> tuple[Floats, Floats]:
        """Return the pull on ``joint``, and the residuals of the unknowns' equations once it has given way."""
        pull = self.by_joint + targets[0] - targets[1]
        by_shares = self.by_shares + (targets[1] + pull * self.follow).sum(axis=0)
        surplus = self.surplus + (pull * self.give).sum(axis=0)
        return pull, np.concatenate([by_shares, -surplus, [1 - self.player.shares.sum()]])

    def moved(self, pull: Floats, unknowns: Floats) -> Floats:
        shares, thresholds = unknowns[:-1].reshape(2, -1)
        return (pull - thresholds) * self.give + self.follow * shares

    def change(self, joint: Floats, unknowns: Floats, targets: Floats) -> _Player:
        shares, thresholds = unknowns[:-1].reshape(2, -1)
        bounded = np.stack([joint, shares - joint])
        multipliers = targets - self.player.multipliers - self.ratios * bounded
        return _Player(bounded, multipliers, shares, thresholds, unknowns[-1])


def _along(directions: Floats, values: Floats) -> Floats:
    return (directions @ values[:, :, None])[:, :, 0]


def _across(directions: Floats, amounts: Floats) -> Floats:
    return (amounts[:, None] @ directions)[:, 0]


class _Newton:
    """The factored system at a point. Its unknowns are the predictor's, the adversary's, and the prices.

    Each row has pairs of orthonormal directions, one for each player, and only those of a pair act on each other.
    """

    def __init__(self, path: "_Path", accuracy: float) -> None:
        self.path, game, (prices, spare) = path, path.game, path.priced
        by_prices = np.outer(game.truth, prices @ game.rates), prices @ game.slacks
        by_joint, by_shares = path.q.bounded[0] @ game.slopes, path.q.shares @ game.offsets
        self.p = p = _Linearised(path.p, path.sizes, by_joint + by_prices[0], by_shares + by_prices[1])
        by_joint, by_shares = path.p.bounded[0] @ game.slopes.T, game.offsets @ path.p.shares
        self.q = q = _Linearised(path.q, path.sizes, path.by_joint - by_joint, path.by_shares - by_shares)

        (p_basis, p_factor), (q_basis, q_factor) = (
            np.linalg.qr(side.root[:, :, None] * factor)
            for side, factor in zip((p, q), path.factors(accuracy), strict=True)
        )
        left, self.strengths, right = np.linalg.svd(p_factor @ q_factor.mT)
        self.directions = left.mT @ p_basis.mT, right @ q_basis.mT
        weights = self.strengths / np.sqrt(1 + self.strengths**2)
        p_links, q_links = p.links(self.directions[0], weights), q.links(self.directions[1], weights)
        if len(prices):
            pushes = (self.directions[0] * (p.root * game.truth[:, None])[:, None]) @ game.rates.T
            p_links = np.hstack([p_links, (pushes * weights[:, :, None]).reshape(len(p_links), -1)])

        size, n_sizes = q_links.shape[1], len(path.sizes)
        matrix = np.empty((2 * size + len(prices),) * 2)
        # The order is the adversary's unknowns, the predictor's, then the prices, which act through the predictor.
        of_q, of_p, of_prices = slice(size), slice(size, 2 * size), slice(2 * size, None)
        matrix[of_q, of_q], matrix[size:, size:] = q_links.T @ q_links, -(p_links.T @ p_links)
        q_links /= np.maximum(self.strengths, 1e-100).reshape(-1, 1)
        matrix[size:, of_q] = p_links.T @ q_links
        matrix[size : size + n_sizes, :n_sizes] += game.offsets.T
        matrix[of_q, size:] = matrix[size:, of_q].T
        p.fill(matrix[of_p, of_p], 1.0)
        q.fill(matrix[of_q, of_q], -1.0)
        give = game.rates * (game.truth @ p.give)
        border = np.hstack([game.rates * (game.truth @ p.follow) + game.slacks, -give])
        matrix[of_prices, size : 2 * size - 1] += border
        matrix[size : 2 * size - 1, of_prices] += border.T
        matrix[of_prices, of_prices] += give @ game.rates.T + np.diag(spare / prices)
        self.scale = 1 / np.sqrt(np.abs(matrix).max(axis=0))
        self.factors = dgetrf((matrix * self.scale * self.scale[:, None]).T, overwrite_a=True)[:2]

    def _replies(self, p_joint: Floats, q_joint: Floats) -> tuple[Floats, Floats]:
        """Return the pull that each player feels from the other, given how they would move alone."""
        (p_side, q_side), strengths, p, q = self.directions, self.strengths, self.p, self.q
        first, second = _along(p_side, p_joint / p.root), _along(q_side, q_joint / q.root)
        share = strengths / (1 + strengths**2)
        on_p, on_q = share * (second - strengths * first), -share * (first + strengths * second)
        return _across(p_side, on_p) / p.root, _across(q_side, on_q) / q.root

    def __call__(self, p_targets: Floats, q_targets: Floats, targets: Floats) -> tuple[_Player, _Player, Floats]:
        """Return the changes that bring the multipliers to these targets."""
        p, q, game, (prices, spare) = self.p, self.q, self.path.game, self.path.priced
        (p_pull, p_rest), (q_pull, q_rest) = p.pulls(p_targets), q.pulls(q_targets)
        on_p, on_q = self._replies(p_pull * p.give, q_pull * q.give)
        for side, rest, pull in ((p, p_rest, on_p), (q, q_rest, on_q)):
            rest[:-1] += np.append((pull * side.follow).sum(axis=0), -(pull * side.give).sum(axis=0))
        slacks = self.path.slacks() - targets + game.rates @ (game.truth @ ((p_pull + on_p) * p.give))
        found = self.scale * dgetrs(*self.factors, -self.scale * np.concatenate([-q_rest, p_rest, slacks]))[0]
        of_q, of_p, of_prices = np.split(found, [len(q_rest), 2 * len(q_rest)])
        p_joint, q_joint = p.moved(p_pull + np.outer(game.truth, of_prices @ game.rates), of_p), q.moved(q_pull, of_q)
        on_p, on_q = self._replies(p_joint, q_joint)
        return (
            p.change(p_joint + on_p * p.give, of_p, p_targets),
            q.change(q_joint + on_q * q.give, of_q, q_targets),
            np.stack([of_prices, targets - spare - spare / prices * of_prices]),
        )


def _pairs(p: _Player, q: _Player, priced: Floats) -> list[tuple[Floats, Floats]]:
    """Return the amounts that stay positive, each with its multipliers."""
    return [(p.bounded, p.multipliers), (q.bounded, q.multipliers), (priced[0], priced[1])]


class _Path:
    """The predictor p, the adversary q, and the constraints' prices and slacks, on their way to an equilibrium."""

    def __init__(self, game: Problem) -> None:
        self.game, n = game, len(game.scores)
        # Choosing none or all leaves no choice of rows. Those sizes get marginals that touch nothing.
        every = np.arange(n + 1)
        self.sizes = np.where(every % n == 0, n / 2, every)
        self.by_joint, self.by_shares = np.outer(game.scores, every % n > 0), game.scores.sum() * (every == n)
        self.p, self.q = (_Player.uniform(n, self.sizes, 1 / (n * n + n)) for _ in range(2))
        self.priced = np.full((2, len(game.rates)), 0.3)
        roots = np.sqrt(self.sizes)[:, None]
        left, self._values, right = np.linalg.svd(game.slopes.T * roots * roots.T)
        self._factors = left * self._values / roots, right.T / roots

    def factors(self, accuracy: float) -> list[Floats]:
        """Return thin factors of the slopes. A step's residuals use the exact slopes, so these can be rough."""
        rank = max(1, int(np.count_nonzero(self._values > accuracy * self._values[0])))
        return [factor[:, :rank] for factor in self._factors]

    def slacks(self) -> Floats:
        return self.game.rates @ (self.game.truth @ self.p.bounded[0]) + self.game.slacks @ self.p.shares

    def step(self, accuracy: float) -> None:
        """Take one predictor-corrector step of Mehrotra's method."""
        solve, here = _Newton(self, accuracy), _pairs(self.p, self.q, self.priced)

        def falls(moves: list[tuple[Floats, Floats]]) -> tuple[float, float]:
            """Return the fastest relative fall in the predictor's program, and in the adversary's."""
            (p, p_dual), (q, q_dual), (prices, spare) = (
                [-(move / now).min(initial=0) for move, now in zip(*both, strict=True)]
                for both in zip(moves, here, strict=True)
            )
            return max(p, q_dual, spare), max(q, p_dual, prices)

        moves = _pairs(*solve(*(np.zeros_like(amounts) for amounts, _ in here)))
        step, total = 1 / max(1.0, *falls(moves)), sum(np.vdot(*pair) for pair in here)
        left = (1 - step) + step**2 * sum(np.vdot(*pair) for pair in moves) / total
        barrier = min(max(left, 0), 1) ** 2 * total / sum(amounts.size for amounts, _ in here)
        parts = zip((self.p.emphasis(), self.q.emphasis(), np.ones(1)), moves, here, strict=True)
        changes = solve(*((barrier * share - step * a * b) / amounts for share, (a, b), (amounts, _) in parts))
        p_step, q_step = (_INSIDE / max(fall, _INSIDE) for fall in falls(_pairs(*changes)))
        self.p.advance(changes[0], p_step, q_step)
        self.q.advance(changes[1], q_step, p_step)
        self.priced = self.priced + np.array([[q_step], [p_step]]) * changes[2]

    def prove(self, proof: Proof) -> float:
        """Enter both strategies in the proof, and return the gap between them."""
        game, n = self.game, len(self.game.scores)
        shares, joint = _strategy(self.q)
        lower = challenge(game, joint, shares, self.priced[0].copy(), proof, np.empty(n + 1), np.empty((n + 1, n)))
        shares, joint = _strategy(self.p)
        gains = np.sort(game.scores - game.slopes @ joint, axis=1)
        upper = ((gains * np.tri(n + 1, n, -1)[:, ::-1]).sum(axis=1) - game.offsets @ shares).max()
        if upper < proof.bounds[1] and (game.rates @ (joint @ game.truth) + game.slacks @ shares >= -1e-9).all():
            proof.bounds[1], proof.predictor[:] = upper, joint.sum(axis=0)
        return abs(upper - lower)


def _strategy(player: _Player) -> tuple[Floats, Floats]:
    """Return a player's shares and joint marginals, by size, with any drift from a true distribution removed."""
    n, sizes = player.bounded.shape[1], np.arange(len(player.shares))
    chances = player.bounded[0] / (player.bounded[0] + player.bounded[1])
    held = chances.sum(axis=0)
    chances = np.where(held > sizes, chances * (sizes / held), 1 - (1 - chances) * ((n - sizes) / (n - held)))
    shares = player.shares / player.shares.sum()
    return shares, np.ascontiguousarray((chances * shares).T)


def interior_point(game: Problem, tol: float, proof: Proof) -> None:
    """Improve the proof until its bounds are within ``tol``, or rounding stops the steps."""
    path, least, stalled = _Path(game), np.inf, 0
    for _ in range(_MAX_STEPS):
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                path.step(min(1e-3, 100 * least) / 2**stalled)
                gap = path.prove(proof)
        except (np.linalg.LinAlgError, FloatingPointError):
            return
        least, stalled = (gap, 0) if gap < 0.9 * least else (least, stalled + 1)
        if proof.bounds[1] - proof.bounds[0] <= tol or stalled > _PATIENCE:
            return
