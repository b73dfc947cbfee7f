"""How a fitted model turns its scores into actions and probabilities. Each row is decided alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, softmax

from metricfit._checks import Array, Floats, Ints
from metricfit.games._losses import class_scores
from metricfit.games.cost._game import CostGame, RowCostGame
from metricfit.games.tangent._losses import cheapest_class
from metricfit.metrics._base import CostTable
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class Decision(ABC):
    """From scores to actions. Scores are (n_samples, n_classes); two classes may share one, the second's lead.

    ``temperature`` is that of the loss that trained the scores. At 0 they estimate no probabilities.
    """

    kind: ClassVar[str]
    actions: Array
    temperature: float

    def check(self, n_classes: int) -> None:
        """Refuse a rule that does not suit this many classes, as a damaged file may hold."""
        is_sound = 0 <= self.temperature <= 1 and self.actions.ndim == 1 and 2 <= n_classes <= len(self.actions)
        check_arrays(
            *self._arrays(n_classes), sound=is_sound and (self.kind == "game" or len(self.actions) == n_classes)
        )

    def _arrays(self, n_classes: int) -> list[tuple[Any, tuple[int, ...]]]:
        """Return the rule's arrays, each with the shape that it must have."""
        return []

    def cost_table(self) -> Floats | None:
        """Return the ``costs[class, action]`` whose cheapest action the rule takes, if it has any."""
        return None

    @abstractmethod
    def choose(self, scores: Floats) -> Ints:
        """Return the position of each row's action."""

    def choose_by_costs(self, scores: Floats, costs: Floats) -> Ints:
        """Choose by each row's own table, ``costs[row, class, action]``."""
        raise ValueError("costs do not apply to this model, which was not trained on costs; pass them to fit as well.")

    def predict(self, scores: Floats, costs: Floats | None = None) -> Array:
        return self.actions[self.choose(scores) if costs is None else self.choose_by_costs(scores, costs)]

    def action_scores(self, scores: Floats) -> Floats:
        """Return the scores as ``decision_function`` shows them."""
        return scores

    def predict_proba(self, scores: Floats) -> Floats:
        raise ValueError("The scores of this model do not estimate probabilities; use decision_function.")


@dataclass(frozen=True)
class CutRule(Decision):
    """The decision of a binary metric: the sign of a score from which the threshold has been subtracted.

    ``link`` holds knots of the second class's log-odds against the score. Outside them, the log-odds follow the score
    at the slope ``1 / temperature``.
    """

    kind = "cut"
    link: Floats

    def choose(self, scores: Floats) -> Ints:
        return (scores[:, 0] > 0).astype(np.intp)

    def predict_proba(self, scores: Floats) -> Floats:
        knots, values = self.link
        inside = np.clip(scores[:, 0], knots[0], knots[-1])
        log_odds = np.interp(inside, knots, values) + (scores[:, 0] - inside) / self.temperature
        return np.column_stack([expit(-log_odds), expit(log_odds)])

    def _arrays(self, n_classes: int) -> list[tuple[Any, tuple[int, ...]]]:
        return [(self.link, (n_classes, max(1, self.link.size // 2)))]


@dataclass(frozen=True)
class GameRule(Decision):
    """The decision of a table of costs: the predictor's likeliest action, which is among the adversary's cheapest.

    A two-class model's score is its game's score less ``shift``, so that its sign tells the cheaper class. If the model
    was trained on costs ``per_row``, ``costs`` is their mean.
    """

    kind = "game"
    costs: Floats
    positions: Floats | None
    shift: float
    per_row: bool

    def game(self) -> CostGame:
        return CostGame(CostTable(self.costs, [], self.positions))

    def choose(self, scores: Floats) -> Ints:
        game = self.game()
        if scores.shape[1] == 1 and len(self.actions) == 2 and min(_regrets(game, 0, 1)) > 0:
            return (scores[:, 0] > 0).astype(np.intp)
        return game.decide(class_scores(scores + self.shift), self.temperature)

    def choose_by_costs(self, scores: Floats, costs: Floats) -> Ints:
        if self.per_row:
            return RowCostGame(costs).decide(class_scores(scores + self.shift), self.temperature)
        if self.temperature == 0:
            raise ValueError("At smoothing=0 the scores suit only the costs of training; pass costs to fit as well.")
        return np.einsum("ij,ija->ia", self.predict_proba(scores), costs).argmin(axis=1)

    def predict_proba(self, scores: Floats) -> Floats:
        game = self.game()
        rows = game.play(class_scores(scores + self.shift), 1 - self.temperature, self.temperature)
        if game.is_zero_one:
            # The adversary levels the leading classes; a trace of the predictor puts them in the order of `choose`.
            return rows.adversary + 1e-9 * (1 - self.temperature) * (rows.predictor - rows.adversary)
        return rows.adversary

    def cost_table(self) -> Floats:
        return self.costs

    def _arrays(self, n_classes: int) -> list[tuple[Any, tuple[int, ...]]]:
        placed = [] if self.positions is None else [(self.positions, self.actions.shape)]
        return [(self.costs, (n_classes, len(self.actions))), (np.array(self.shift, np.float64), ()), *placed]


@dataclass(frozen=True)
class LargestRule(Decision):
    """The class of the largest score, or the sign of a single one."""

    kind = "largest"
    temperature: float = 0.0

    def choose(self, scores: Floats) -> Ints:
        return class_scores(scores).argmax(axis=1)


@dataclass(frozen=True)
class PriceRule(Decision):
    """The cheapest class under the softmax of the scores, where taking t for a costs ``miss[t] + alarm[a]``."""

    kind = "prices"
    miss: Floats
    alarm: Floats

    @classmethod
    def of_offsets(cls, classes: Array, offsets: Floats) -> Self:
        """Return the rule that takes the largest of ``scores + offsets``."""
        return cls(classes, 1.0, miss=np.exp(offsets - offsets.max()), alarm=np.zeros(len(offsets)))

    def choose(self, scores: Floats) -> Ints:
        return cheapest_class(self.predict_proba(scores), self.miss, self.alarm)

    def predict_proba(self, scores: Floats) -> Floats:
        return softmax(scores, axis=1)

    def action_scores(self, scores: Floats) -> Floats:
        """Return the log of each class's expected gain, counted from the dearest false alarm."""
        gains = self.predict_proba(scores) * (self.miss + self.alarm) + (self.alarm.max() - self.alarm)
        return np.log(np.maximum(gains, 1e-300))

    def cost_table(self) -> Floats:
        return (self.miss[:, None] + self.alarm) * (1 - np.eye(len(self.miss)))

    def _arrays(self, n_classes: int) -> list[tuple[Any, tuple[int, ...]]]:
        return [(self.miss, (n_classes,)), (self.alarm, (n_classes,))]


def _regrets(game: CostGame, first: int, second: int) -> tuple[float, float]:
    """Return what each of two classes loses by being taken for the other."""
    return float(game.costs[second, 0] - game.costs[first, 0]), float(game.costs[first, 1] - game.costs[second, 1])


def indifference_point(game: CostGame, temperature: float, first: int, second: int) -> float:
    """Return the score at which a two-class predictor is torn evenly between the actions that name the classes."""
    false_alarm, miss = _regrets(game, first, second)
    if min(false_alarm, miss) <= 0:
        return 0.0
    mean = (game.costs[first] + game.costs[second]) / 2
    return float(temperature * np.log(false_alarm / miss) - (1 - temperature) * (mean[1] - mean[0]))
