"""The free-count game by a primal-dual interior point method, for the batches on which pivoting is slow.

Those are batches of close scores, where both players mix over nearly every row. Here each player is held as
marginals: ``size_proba[k]``, its probability of choosing k rows, and ``joint[i, k]``, that of k rows with row i among
them. Marginals come from a distribution exactly when

    0 <= joint[i, k] <= size_proba[k],    sum_i joint[i, k] = k * size_proba[k],    sum_k size_proba[k] = 1.

The payoff is bilinear in them, so an equilibrium is a linear program's optimum. It is found by the predictor-corrector
method of Mehrotra, "On the Implementation of a Primal-Dual Interior Point Method" (1992).

A Newton step has about 2 n^2 unknowns, but ``joint`` can be eliminated row by row. Within a row, the players meet only
through the table of slopes, whose rank is low: 1 for MCC, and in effect about 6 for F-beta. That leaves one dense
system, the Schur complement, in about 4 n unknowns.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgetrf, dgetrs

from metricfit._checks import Floats
from metricfit.games.free_count._simplex import Adversary, Certificate, SortedGame, lower_bound

_MAX_STEPS = 300
# The method gives up after this many steps without progress.
_PATIENCE = 25
# The path is weighted: this fraction of each size's mu is proportional to its probability. Few sizes matter, and an
# even mu lets those come so near their bounds that they cut every step short.
_UNEVEN = 0.75
# How much of the way to the nearest bound a step may go.
_FRACTION_TO_BOUNDARY = 0.95


class _Pair(NamedTuple):
    """Variables that stay positive, and their multipliers. On the central path, each product is mu."""

    primal: Floats
    dual: Floats

    def moved(self, change: "_Pair", primal_step: float, dual_step: float) -> "_Pair":
        return _Pair(self.primal + primal_step * change.primal, self.dual + dual_step * change.dual)

    def shrinkage(self, change: "_Pair") -> list[float]:
        """Return the largest relative decrease that a change makes in each side."""
        return [-(move / now).min(initial=0) for move, now in zip(change, self, strict=True)]


@dataclass
class _Player:
    """A strategy and its multipliers, or a change of them.

    ``bounds.primal`` stacks ``joint`` and ``size_proba - joint``. ``thresholds`` are the multipliers of
    ``joint.sum(axis=0) = sizes * size_proba``, and ``value`` that of ``size_proba.sum() = 1``.
    """

    bounds: _Pair
    size_proba: Floats
    thresholds: Floats
    value: float

    @classmethod
    def uniform(cls, n: int, sizes: Floats, mu: float) -> "_Player":
        primal = np.stack([sizes / n, 1 - sizes / n])[:, None, :].repeat(n, axis=1) / len(sizes)
        dual = mu / primal
        size_proba = np.full(len(sizes), 1 / len(sizes))
        return cls(_Pair(primal, dual), size_proba, thresholds=dual[0, 0] - dual[1, 0], value=mu * n * len(sizes))

    @property
    def joint(self) -> Floats:
        return self.bounds.primal[0]

    def moved(self, change: "_Player", primal_step: float, dual_step: float) -> "_Player":
        return _Player(
            self.bounds.moved(change.bounds, primal_step, dual_step),
            self.size_proba + primal_step * change.size_proba,
            self.thresholds + dual_step * change.thresholds,
            self.value + dual_step * change.value,
        )

    def mu_factors(self) -> Floats:
        return 1 - _UNEVEN + _UNEVEN * self.size_proba / self.size_proba.mean()

    def strategy(self) -> tuple[Floats, Floats]:
        """Return ``size_proba`` and the transposed ``joint``, with any drift from a true distribution removed."""
        n, sizes = len(self.joint), np.arange(len(self.size_proba))
        given_size = self.joint / self.bounds.primal.sum(axis=0)
        total = given_size.sum(axis=0)
        shrunk, grown = given_size * (sizes / total), 1 - (1 - given_size) * ((n - sizes) / (n - total))
        size_proba = self.size_proba / self.size_proba.sum()
        return size_proba, np.ascontiguousarray((np.where(total > sizes, shrunk, grown) * size_proba).T)


class _PrimalDual(NamedTuple):
    """An iterate, or a change of one: the predictor p, the adversary q, and the constraints' prices and slacks."""

    p: _Player
    q: _Player
    prices: _Pair

    @property
    def pairs(self) -> tuple[_Pair, _Pair, _Pair]:
        return self.p.bounds, self.q.bounds, self.prices

    def complementarity(self) -> float:
        return sum(float(np.vdot(*pair)) for pair in self.pairs)

    def shrinkage(self, change: "_PrimalDual") -> tuple[float, float]:
        """Return the largest relative decrease in the predictor's linear program, and in the adversary's.

        The two programs are each other's duals, so a player's multipliers are variables of the other's program.
        """
        p, p_dual = self.p.bounds.shrinkage(change.p.bounds)
        q, q_dual = self.q.bounds.shrinkage(change.q.bounds)
        prices, slacks = self.prices.shrinkage(change.prices)
        return max(p, q_dual, slacks), max(q, p_dual, prices)

    def moved(self, change: "_PrimalDual", p_step: float, q_step: float) -> "_PrimalDual":
        return _PrimalDual(
            self.p.moved(change.p, p_step, q_step),
            self.q.moved(change.q, q_step, p_step),
            self.prices.moved(change.prices, q_step, p_step),
        )


class _Program:
    """The game's data in the form that the steps use."""

    def __init__(self, game: SortedGame) -> None:
        self.game = game
        n = len(game.scores)
        # Choosing none or all leaves no choice of rows. Those sizes get marginals that touch nothing.
        every = np.arange(n + 1)
        self.sizes = np.where(every % n == 0, n / 2, every)
        self.joint_scores = np.outer(game.scores, every % n > 0)
        self.size_scores = game.scores.sum() * (every == n)
        roots = np.sqrt(self.sizes)[:, None]
        left, self._singular_values, right = np.linalg.svd(game.slopes.T * roots * roots.T)
        self._factors = left * self._singular_values / roots, right.T / roots

    def first_point(self) -> _PrimalDual:
        n = len(self.game.scores)
        player = _Player.uniform(n, self.sizes, mu=1 / (n * n + n))
        return _PrimalDual(player, player, _Pair(*np.full((2, len(self.game.rates)), 0.3)))

    def slope_factors(self, accuracy: float) -> list[Floats]:
        """Return a truncated SVD of the slopes, as a factor for each player. Residuals use the exact slopes."""
        rank = max(1, int(np.count_nonzero(self._singular_values > accuracy * self._singular_values[0])))
        return [factor[:, :rank] for factor in self._factors]


class _Linearised:
    """One player's optimality conditions at a point, given its payoff's gradient by ``joint`` and by ``size_proba``.

    Its *unknowns* are the changes of ``size_proba``, ``thresholds`` and ``value``, end to end. Eliminating the bounds'
    multipliers leaves the change of ``joint`` as

        inverse_hessian * (residual - change of thresholds) + tracking * change of size_proba,

    where ``inverse_hessian`` is that of the barrier, a diagonal.
    """

    def __init__(self, player: _Player, sizes: Floats, joint_gradient: Floats, size_gradient: Floats) -> None:
        self.player = player
        self.sizes = sizes
        self.ratios = player.bounds.dual / player.bounds.primal
        self.inverse_hessian = 1 / (self.ratios[0] + self.ratios[1])
        self.root = np.sqrt(self.inverse_hessian)
        self.tracking = self.ratios[1] * self.inverse_hessian
        self.joint_residual = joint_gradient - player.thresholds
        self.size_residual = size_gradient + sizes * player.thresholds - player.value
        self.surplus = player.joint.sum(axis=0) - sizes * player.size_proba

    def add_own_equations(self, block: Floats, sign: float) -> None:
        """Add the equations of the unknowns, as they would be if the other player stood still."""
        of_sizes, of_thresholds = np.arange(2 * len(self.sizes)).reshape(2, -1)
        block[of_sizes, of_sizes] -= sign * (self.ratios[0] * self.tracking).sum(axis=0)
        block[of_thresholds, of_thresholds] += sign * self.inverse_hessian.sum(axis=0)
        cross = sign * (self.sizes - self.tracking.sum(axis=0))
        block[of_sizes, of_thresholds] += cross
        block[of_thresholds, of_sizes] += cross
        block[of_sizes, -1] -= sign
        block[-1, of_sizes] -= sign

    def jacobian(self, basis: Floats, factors: Floats) -> Floats:
        """Return the derivative, by the unknowns, of each row's ``joint / root`` along its basis, times the factors."""
        n, rank, size = basis.shape
        scaled = basis * factors[:, :, None]
        jacobian = np.zeros((n, rank, 2 * size + 1))
        np.multiply(scaled, (self.tracking / self.root)[:, None], out=jacobian[:, :, :size])
        np.multiply(scaled, -self.root[:, None], out=jacobian[:, :, size:-1])
        return jacobian.reshape(n * rank, -1)

    def residual(self, targets: Floats) -> Floats:
        """Return the residual of ``joint``'s equations, given the values that the multipliers should reach."""
        return self.joint_residual + targets[0] - targets[1]

    def right_hand_side(self, residual: Floats, targets: Floats) -> Floats:
        """Return the residuals of the unknowns' equations, once ``joint`` has answered its own."""
        of_sizes = self.size_residual + (targets[1] + residual * self.tracking).sum(axis=0)
        surplus = self.surplus + (residual * self.inverse_hessian).sum(axis=0)
        return np.concatenate([of_sizes, -surplus, [1 - self.player.size_proba.sum()]])

    def joint_change(self, residual: Floats, unknowns: Floats) -> Floats:
        size_proba, thresholds = unknowns[:-1].reshape(2, -1)
        return (residual - thresholds) * self.inverse_hessian + self.tracking * size_proba

    def change(self, joint: Floats, unknowns: Floats, targets: Floats) -> _Player:
        """Complete a step by back substitution for the multipliers."""
        size_proba, thresholds = unknowns[:-1].reshape(2, -1)
        primal = np.stack([joint, size_proba - joint])
        dual = targets - self.player.bounds.dual - self.ratios * primal
        return _Player(_Pair(primal, dual), size_proba, thresholds, unknowns[-1])


class _NewtonSystem:
    """Newton's system at a point, factored. Its unknowns are the adversary's, the predictor's, and then the prices.

    For each row, an SVD of ``diag(p.root) slopes' diag(q.root)`` gives each player an orthonormal basis, in which
    only vectors of the same number act on each other, by their singular value. So a row is eliminated in closed form.
    """

    def __init__(self, program: _Program, point: _PrimalDual, accuracy: float) -> None:
        self.game = game = program.game
        self.point = point
        p, q, (prices, _) = point
        joint_gradient = q.joint @ game.slopes + np.outer(game.truth, prices @ game.rates)
        size_gradient = q.size_proba @ game.offsets + prices @ game.slacks
        self.p = _Linearised(p, program.sizes, joint_gradient, size_gradient)
        joint_gradient = program.joint_scores - p.joint @ game.slopes.T
        size_gradient = program.size_scores - game.offsets @ p.size_proba
        self.q = _Linearised(q, program.sizes, joint_gradient, size_gradient)

        p_factor, q_factor = program.slope_factors(accuracy)
        p_basis, p_triangle = np.linalg.qr(self.p.root[:, :, None] * p_factor)
        q_basis, q_triangle = np.linalg.qr(self.q.root[:, :, None] * q_factor)
        left, self.singular_values, right = np.linalg.svd(p_triangle @ q_triangle.mT)
        self.p_basis, self.q_basis = left.mT @ p_basis.mT, right @ q_basis.mT

        matrix = self._schur_complement()
        self.scale = 1 / np.sqrt(np.abs(matrix).max(axis=0))
        self.lu = dgetrf((matrix * self.scale * self.scale[:, None]).T, overwrite_a=True)[:2]

    def _schur_complement(self) -> Floats:
        game, p, q = self.game, self.p, self.q
        prices, slacks = self.point.prices
        factors = self.singular_values / np.sqrt(1 + self.singular_values**2)
        p_jacobian, q_jacobian = p.jacobian(self.p_basis, factors), q.jacobian(self.q_basis, factors)
        if len(prices):  # they act through the predictor
            by_prices = (self.p_basis * (p.root * game.truth[:, None])[:, None]) @ game.rates.T
            p_jacobian = np.hstack([p_jacobian, (by_prices * factors[:, :, None]).reshape(len(p_jacobian), -1)])

        size, n_sizes = q_jacobian.shape[1], len(p.sizes)
        of_q, of_p, of_prices = slice(size), slice(size, 2 * size), slice(2 * size, None)
        matrix = np.empty((2 * size + len(prices),) * 2)
        matrix[of_q, of_q] = q_jacobian.T @ q_jacobian
        matrix[size:, size:] = -(p_jacobian.T @ p_jacobian)
        q_jacobian /= np.maximum(self.singular_values, 1e-100).reshape(-1, 1)
        matrix[size:, of_q] = p_jacobian.T @ q_jacobian
        matrix[size : size + n_sizes, :n_sizes] += game.offsets.T
        matrix[of_q, size:] = matrix[size:, of_q].T
        p.add_own_equations(matrix[of_p, of_p], 1.0)
        q.add_own_equations(matrix[of_q, of_q], -1.0)

        by_thresholds = game.rates * (game.truth @ p.inverse_hessian)
        border = np.hstack([game.rates * (game.truth @ p.tracking) + game.slacks, -by_thresholds])
        matrix[of_prices, size : 2 * size - 1] += border
        matrix[size : 2 * size - 1, of_prices] += border.T
        matrix[of_prices, of_prices] += by_thresholds @ game.rates.T + np.diag(slacks / prices)
        return matrix

    def _interaction(self, p_joint: Floats, q_joint: Floats) -> tuple[Floats, Floats]:
        """Return what each player adds to the other's residual, given how their ``joint`` would change alone."""
        sigma = self.singular_values
        p_part = np.matmul(self.p_basis, (p_joint / self.p.root)[:, :, None])[:, :, 0]
        q_part = np.matmul(self.q_basis, (q_joint / self.q.root)[:, :, None])[:, :, 0]
        # For each pair of basis vectors, this inverts the matrix [[1, -sigma], [sigma, 1]].
        factor = sigma / (1 + sigma**2)
        on_p = factor * (q_part - sigma * p_part)
        on_q = -factor * (p_part + sigma * q_part)
        return (on_p[:, None] @ self.p_basis)[:, 0] / self.p.root, (on_q[:, None] @ self.q_basis)[:, 0] / self.q.root

    def solve(self, p_targets: Floats, q_targets: Floats, slack_targets: Floats) -> _PrimalDual:
        """Return the step that would bring the multipliers to these targets if their variables stayed."""
        game, p, q = self.game, self.p, self.q
        prices, slacks = self.point.prices
        p_residual, q_residual = p.residual(p_targets), q.residual(q_targets)
        on_p, on_q = self._interaction(p_residual * p.inverse_hessian, q_residual * q.inverse_hessian)
        p_side, q_side = (
            p.right_hand_side(p_residual + on_p, p_targets),
            q.right_hand_side(q_residual + on_q, q_targets),
        )
        p_joint = p.player.joint + (p_residual + on_p) * p.inverse_hessian
        price_side = game.rates @ (game.truth @ p_joint) + game.slacks @ p.player.size_proba - slack_targets

        unknowns = self.scale * dgetrs(*self.lu, -self.scale * np.concatenate([-q_side, p_side, price_side]))[0]
        of_q, of_p, of_prices = np.split(unknowns, [len(q_side), 2 * len(q_side)])
        p_joint = p.joint_change(p_residual + np.outer(game.truth, of_prices @ game.rates), of_p)
        q_joint = q.joint_change(q_residual, of_q)
        on_p, on_q = self._interaction(p_joint, q_joint)
        return _PrimalDual(
            p.change(p_joint + on_p * p.inverse_hessian, of_p, p_targets),
            q.change(q_joint + on_q * q.inverse_hessian, of_q, q_targets),
            _Pair(of_prices, slack_targets - slacks - slacks / prices * of_prices),
        )


def _step(program: _Program, point: _PrimalDual, accuracy: float) -> _PrimalDual:
    """Take one predictor-corrector step, with the slopes truncated to the given relative accuracy."""
    newton = _NewtonSystem(program, point, accuracy)
    # The affine step aims at mu = 0. The fraction of complementarity that it would leave, squared, sets mu.
    affine = newton.solve(*(np.zeros_like(pair.primal) for pair in point.pairs))
    length = 1 / max(1.0, *point.shrinkage(affine))
    total = point.complementarity()
    left = (1 - length) + length**2 * affine.complementarity() / total
    mu = min(max(left, 0), 1) ** 2 * total / sum(pair.primal.size for pair in point.pairs)

    # The corrector aims at that mu, and allows for the affine step's second-order error.
    mus = mu * point.p.mu_factors(), mu * point.q.mu_factors(), np.full(1, mu)
    targets = [
        (aim - length * move.primal * move.dual) / pair.primal
        for aim, move, pair in zip(mus, affine.pairs, point.pairs, strict=True)
    ]
    change = newton.solve(*targets)
    p_step, q_step = (_FRACTION_TO_BOUNDARY / max(side, _FRACTION_TO_BOUNDARY) for side in point.shrinkage(change))
    return point.moved(change, p_step, q_step)


def _certify(game: SortedGame, point: _PrimalDual, certificate: Certificate) -> float:
    """Enter both strategies in the certificate, and return the gap between them."""
    n = len(game.scores)
    adversary = Adversary(*point.q.strategy(), point.prices.primal)
    lower = lower_bound(game, adversary, certificate, np.empty(n + 1), np.empty((n + 1, n)))

    # The adversary's best reply of each size takes the rows that gain it most.
    size_proba, joint = point.p.strategy()
    gains = np.sort(game.scores - game.slopes @ joint, axis=1)
    upper = ((gains * np.tri(n + 1, n, -1)[:, ::-1]).sum(axis=1) - game.offsets @ size_proba).max()
    feasible = (game.rates @ (joint @ game.truth) + game.slacks @ size_proba >= -1e-9).all()
    if feasible and upper < certificate.bounds[1]:
        certificate.bounds[1] = upper
        certificate.predictor[:] = joint.sum(axis=0)
    return abs(upper - lower)


def interior_point(game: SortedGame, tol: float, certificate: Certificate) -> None:
    """Improve the certificate until its bounds are within ``tol``, or rounding stops the steps."""
    program = _Program(game)
    point = program.first_point()
    least_gap, n_stalled = np.inf, 0
    for _ in range(_MAX_STEPS):
        try:
            with np.errstate(divide="raise", invalid="raise", over="raise"):
                # The slopes get more accurate as the gap falls, and whenever progress stalls.
                point = _step(program, point, accuracy=min(1e-3, 100 * least_gap) / 2**n_stalled)
                gap = _certify(game, point, certificate)
        except (np.linalg.LinAlgError, FloatingPointError):
            return
        least_gap, n_stalled = (gap, 0) if gap < 0.9 * least_gap else (least_gap, n_stalled + 1)
        if certificate.bounds[1] - certificate.bounds[0] <= tol or n_stalled > _PATIENCE:
            return
