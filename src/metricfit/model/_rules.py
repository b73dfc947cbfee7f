"""How a fitted model turns its scores into actions and probabilities. Each row is decided alone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy.special import expit

from metricfit._checks import Array, Floats, Ints
from metricfit.games._losses import class_scores
from metricfit.games.cost._game import CostGame, RowCostGame
from metricfit.metrics._base import CostTable
from metricfit.storage._records import Record, check_arrays, field

_KINDS: dict[str, type["Decision"]] = {}


@dataclass(frozen=True)
class Decision(ABC):
    """From scores to actions. Scores are (n_samples, n_classes); two classes may share one, the second's lead.

    ``temperature`` is that of the loss that trained the scores. At 0 they estimate no probabilities.
    """

    kind: ClassVar[str]
    actions: Array
    temperature: float

    def __init_subclass__(cls) -> None:
        _KINDS[cls.kind] = cls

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

    def to_record(self) -> Record:
        return {"kind": self.kind, "actions": self.actions, "temperature": self.temperature}

    @classmethod
    @abstractmethod
    def from_record(cls, record: Record, actions: Array, temperature: float, n_classes: int) -> Self: ...


def restore_decision(record: Record, n_classes: int) -> Decision:
    actions, temperature = field(record, "actions", Array), field(record, "temperature", float)
    check_arrays(sound=0 <= temperature <= 1 and actions.ndim == 1 and 2 <= n_classes <= len(actions))
    return _KINDS[record["kind"]].from_record(record, actions, temperature, n_classes)


@dataclass(frozen=True)
class CutRule(Decision):
    """The decision of a binary metric: the sign of a score from which the threshold has been subtracted.

    ``link`` holds knots of the second class's log-odds against the score. Outside them, the log-odds follow the score
    at the slope ``1 / temperature``.
    """

    __module__ = "metricfit.pickled"

    kind = "cut"
    link: Floats

    def choose(self, scores: Floats) -> Ints:
        return (scores[:, 0] > 0).astype(np.intp)

    def predict_proba(self, scores: Floats) -> Floats:
        knots, values = self.link
        inside = np.clip(scores[:, 0], knots[0], knots[-1])
        log_odds = np.interp(inside, knots, values) + (scores[:, 0] - inside) / self.temperature
        return np.column_stack([expit(-log_odds), expit(log_odds)])

    def to_record(self) -> Record:
        return super().to_record() | {"link": self.link}

    @classmethod
    def from_record(cls, record: Record, actions: Array, temperature: float, n_classes: int) -> Self:
        link = field(record, "link", Array)
        check_arrays((link, (2, max(1, link.size // 2))), sound=len(actions) == 2)
        return cls(actions, temperature, link)


@dataclass(frozen=True)
class GameRule(Decision):
    """The decision of a table of costs: the predictor's likeliest action, which is among the adversary's cheapest.

    A two-class model's score is its game's score less ``shift``, so that its sign tells the cheaper class. If the model
    was trained on costs ``per_row``, ``costs`` is their mean.
    """

    __module__ = "metricfit.pickled"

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

    def to_record(self) -> Record:
        own = {"costs": self.costs, "positions": self.positions, "shift": self.shift, "per_row": self.per_row}
        return super().to_record() | own

    @classmethod
    def from_record(cls, record: Record, actions: Array, temperature: float, n_classes: int) -> Self:
        costs, positions, shift = record["costs"], record["positions"], field(record, "shift", float)
        check_arrays((costs, (n_classes, len(actions))), sound=np.isfinite(shift))
        if positions is not None:
            check_arrays((positions, (len(actions),)))
        return cls(actions, temperature, costs, positions, shift, field(record, "per_row", bool))


@dataclass(frozen=True)
class LargestRule(Decision):
    """The class of the largest score, or the sign of a single one."""

    __module__ = "metricfit.pickled"

    kind = "largest"
    temperature: float = 0.0

    def choose(self, scores: Floats) -> Ints:
        return class_scores(scores).argmax(axis=1)

    @classmethod
    def from_record(cls, record: Record, actions: Array, temperature: float, n_classes: int) -> Self:
        check_arrays(sound=len(actions) == n_classes)
        return cls(actions, temperature)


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
