"""How a fitted model turns its scores into labels and probabilities. Each row is decided alone."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from metricfit._checks import Array, Floats
from metricfit.games._losses import class_scores
from metricfit.games.cost._game import CostGame, RowCostGame
from metricfit.metrics._base import CostTable


@dataclass(frozen=True)
class CutRule:
    """The rule of a confusion metric: the sign of the score.

    ``link`` holds knots of the second class's log-odds against the score. Outside them, the odds follow the score
    at the slope ``1 / temperature``.
    """

    actions: Array
    temperature: float
    link: Floats

    def decide(self, scores: Floats) -> Array:
        return self.actions[(scores[:, 0] > 0).astype(np.intp)]

    def probabilities(self, scores: Floats) -> Floats:
        knots, odds = self.link
        inside = np.clip(scores[:, 0], knots[0], knots[-1])
        found = np.interp(inside, knots, odds) + (scores[:, 0] - inside) / self.temperature
        return np.column_stack([expit(-found), expit(found)])


@dataclass(frozen=True)
class GameRule:
    """The rule of a cost metric: the predictor's likeliest action, which is among the cheapest for the adversary.

    A two-class model's score is its game's score less ``shift``, so that its sign tells the cheaper class. If the model
    was trained on costs ``per_row``, ``costs`` is their mean.
    """

    actions: Array
    temperature: float
    costs: Floats
    positions: Floats | None
    shift: float
    per_row: bool

    def game(self) -> CostGame:
        return CostGame(CostTable(self.costs, [], self.positions))

    def decide(self, scores: Floats) -> Array:
        game = self.game()
        if self.costs.shape == (2, 2) and has_crossing(game):
            return self.actions[(scores[:, 0] > 0).astype(np.intp)]
        return self.actions[game.decide(class_scores(scores + self.shift), self.temperature)]

    def decide_each(self, scores: Floats, costs: Floats) -> Array:
        """Decide by each row's own costs."""
        if self.per_row:
            return self.actions[RowCostGame(costs).decide(class_scores(scores + self.shift), self.temperature)]
        if self.temperature == 0:
            raise ValueError("At smoothing=0 the scores suit only the costs of training; pass costs to fit as well.")
        return self.actions[np.einsum("ij,ija->ia", self.probabilities(scores), costs).argmin(axis=1)]

    def probabilities(self, scores: Floats) -> Floats:
        game = self.game()
        rows = game.play(class_scores(scores + self.shift), 1 - self.temperature, self.temperature)
        if game.is_zero_one:
            # The adversary levels the leading classes; a trace of the predictor puts them in the order of `decide`.
            return rows.adversary + 1e-9 * (1 - self.temperature) * (rows.predictor - rows.adversary)
        return rows.adversary


@dataclass(frozen=True)
class LargestRule:
    """The class of the largest score, or the sign of a single one. Such scores estimate no probabilities."""

    actions: Array
    temperature: float = 0.0

    def decide(self, scores: Floats) -> Array:
        return self.actions[class_scores(scores).argmax(axis=1)]

    def probabilities(self, scores: Floats) -> Floats:
        raise ValueError("The scores of this model do not estimate probabilities; use decision_function.")


Rule = CutRule | GameRule | LargestRule


def _regrets(game: CostGame, first: int, second: int) -> tuple[float, float]:
    """Return what each of two classes loses by being taken for the other."""
    return float(game.costs[second, 0] - game.costs[first, 0]), float(game.costs[first, 1] - game.costs[second, 1])


def has_crossing(game: CostGame, first: int = 0, second: int = 1) -> bool:
    return min(_regrets(game, first, second)) > 0


def crossing(game: CostGame, temperature: float, first: int, second: int) -> float:
    """Return the score at which a two-class predictor is torn evenly between the actions that name the classes."""
    if not has_crossing(game, first, second):
        return 0.0
    false_alarm, miss = _regrets(game, first, second)
    mean = (game.costs[first] + game.costs[second]) / 2
    return float(temperature * np.log(false_alarm / miss) - (1 - temperature) * (mean[1] - mean[0]))
