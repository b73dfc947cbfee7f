"""``Problem``: how one family of metrics trains and decides, for every front end.

``fit`` minimises over all rows at once. ``init`` and ``step`` serve whatever takes gradient steps of its own:
``partial_fit``, boosting and PyTorch. ``decide`` sets the decision on the scores that either way has given.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from metricfit._checks import Array, Floats, Ints, check_weights
from metricfit.decisions._tangent import tangent_costs
from metricfit.games._equilibrium import Equilibrium
from metricfit.games._losses import class_scores, temperature_of
from metricfit.games.cost._game import CostGame
from metricfit.metrics import Metric
from metricfit.metrics._base import ConstraintReport, CostTable
from metricfit.metrics._labels import label_array, locate, positive_sign
from metricfit.model._rules import Decision, GameRule, LargestRule, indifference_point
from metricfit.problems._options import Options
from metricfit.solvers._result import LinearFit, Settings
from metricfit.solvers.spaces._design import Design
from metricfit.solvers.spaces._kernel import KernelSpace
from metricfit.solvers.spaces._spaces import Spaces

# A named tuple of float64 arrays, whose shapes do not depend on the batch.
State = Any
# A first-order optimiser's scores are pulled this hard, for each unit by which their threshold misses 0.
_CENTRING = 0.1


class NoState(NamedTuple):
    """The state of a problem that carries nothing from one step to the next."""


def _alone(sums: Floats) -> Floats:
    return sums


class Batch(NamedTuple):
    """The truth of some rows: the position of each one's class, and its weight, which is above zero.

    ``costs[row, class, action]`` follows the problem's classes and actions, and ``cost_scale`` is their mean scale over
    all the data, if that is known. ``pool`` sums an array over the processes that share a training step.
    ``groups`` numbers each row's group, for a metric that compares them. ``row_weights``, from
    ``decisions._clusters``, tells confidence bounds what one independent row weighs; without it, rows are independent.
    """

    codes: Ints
    weights: Floats | None = None
    costs: Floats | None = None
    cost_scale: float | None = None
    pool: Callable[[Floats], Floats] = _alone
    groups: Ints | None = None
    row_weights: Floats | None = None

    @property
    def counted(self) -> Floats:
        """The weights, or ones if there are none."""
        return np.ones(len(self.codes)) if self.weights is None else self.weights

    @property
    def total(self) -> float:
        return len(self.codes) if self.weights is None else float(self.weights.sum())

    def of_rows(self, rows: Ints) -> "Batch":
        weights = None if self.weights is None else self.weights[rows]
        costs = None if self.costs is None else self.costs[rows]
        groups = None if self.groups is None else self.groups[rows]
        return self._replace(codes=self.codes[rows], weights=weights, costs=costs, groups=groups)


class Step(NamedTuple):
    """A loss summed over rows, and its gradient ``weights * (q - y)``, shaped like the scores.

    A loss that ignores a shift of all scores cannot place its own threshold, so ``offset`` says how far above 0 the
    threshold lies, at most 1 either way. A game is ``idle`` if its rows are of one class, which teaches nothing.
    """

    loss: float
    gradient: Floats
    weights: Floats | None
    offset: Floats | float | None = None
    idle: Array | bool = False
    row_losses: Floats | None = None

    def centred_gradient(self) -> Floats:
        """Return the gradient plus a pull that makes ``score > 0`` the right decision."""
        if self.offset is None:
            return self.gradient
        return self.gradient + _CENTRING * self.offset * (1.0 if self.weights is None else self.weights[:, None])


@dataclass(frozen=True)
class Decided:
    """A decision, which takes ``sign * scores - threshold``, and what the user should hear of it.

    ``threshold`` has an entry for each score or, if the metric compares groups, for each group.
    """

    decision: Decision
    threshold: Floats | float = 0.0
    constraints: list[ConstraintReport] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Fit:
    """A fitted model, whose scores are ``features @ coef.T + intercept``; a kernel model's features are its kernel's.

    ``settled`` is the problem with its outer loop fixed where this fit ended: on one multiplier, or one kappa.
    ``exact`` is False if a stand-in metric was trained on.
    """

    solution: LinearFit
    coef: Floats
    intercept: Floats
    decided: Decided
    settled: "Problem"
    exact: bool = True


class Problem(ABC):
    """A metric, bound to classes and to options. Scores are (n_samples, n_outputs).

    A single score rises towards the positive class. ``sign`` turns it towards the second class, as decisions take it.
    """

    # Its decisions come with probabilities, if it is smoothed.
    gives_probabilities = False
    # The loss ignores a shift of a score over all rows, so a model needs no intercept and `decide` places a threshold.
    is_shift_invariant = False
    # `decide` tunes a threshold or offsets, where otherwise the decision follows from the game.
    tunes_decision = False
    # Given the state, the loss is a sum over rows, so that processes need to pool only sums.
    is_separable = False
    # Each row's loss is reported in `Step.row_losses`, and depends on no other row.
    has_row_losses = False
    # The rows in one step of `partial_fit`.
    minibatch = 64
    # The fields of the state that a checkpoint keeps.
    checkpointed: tuple[str, ...] = ()
    # It trains on log loss, whatever the smoothing.
    is_log_loss = False

    def __init__(self, metric: Any, classes: Array | Sequence[Any], options: Options) -> None:
        self.metric = metric
        self.classes = classes if isinstance(classes, np.ndarray) else label_array(classes)
        self.options = options
        self.temperature = temperature_of(options.smoothing)
        self.n_outputs = 1 if len(classes) == 2 and not options.score_per_class else len(classes)
        self.sign = positive_sign(metric.pos_label, self.classes)

    @abstractmethod
    def fit(self, spaces: Spaces, y: Batch, settings: Settings, start: Fit | None = None) -> Fit:
        """Minimise the loss of all rows, and decide on their scores. ``start`` is a like fit on the same rows."""

    @abstractmethod
    def evaluate(self, state: State, scores: Floats, y: Batch) -> Step:
        """Return the loss of these rows alone."""

    def init(self) -> State:
        return NoState()

    @cached_property
    def fresh_state(self) -> State:
        """What ``init`` returns, made once: for its names and shapes, or for a step whose state is not kept."""
        return self.init()

    def step(self, state: State, scores: Floats, y: Batch) -> tuple[Step, State]:
        """Return the loss of a training step, and the next state. The given state is left as it is."""
        return self.evaluate(state, scores, y), state

    def aim(self, state: State) -> Decided:
        """Return the decision that the centred gradient of ``step`` trains the scores for."""
        return Decided(LargestRule(self.classes))

    def decide(self, scores: Floats, y: Batch, rough: bool = False) -> Decided:
        """Return the best decision for held-out scores. A ``rough`` one only has to rank models, and may be quicker."""
        return self.aim(self.init())

    def decide_calibrated(self, scores: Floats, y: Batch) -> Decided:
        """Return the best decision for any model, given its calibrated scores of held-out rows.

        They are log-probabilities, or the positive class's log-odds, which is what this problem trains at infinite
        smoothing. A family whose own decision is not the best for those gets the cheapest action under its tangent.
        """
        probabilities = softmax(class_scores(scores), axis=1)
        costs = tangent_costs(self.metric, self.classes, probabilities, y.codes, y.counted)
        rule = self._game_rule(CostTable(costs, self.classes.tolist()))
        return Decided(rule, rule.shift)

    def _game_rule(self, table: CostTable, per_row: bool = False) -> GameRule:
        classes = self.classes.tolist()
        shift = 0.0
        if self.n_outputs == 1:
            shift = indifference_point(CostGame(table), self.temperature, *locate(classes, table.actions, "actions"))
        actions = self.classes if list(table.actions) == classes else label_array(table.actions)
        return GameRule(actions, self.temperature, table.costs, table.positions, shift, per_row)

    def is_exact(self, state: State, y: Batch) -> bool:
        """Whether ``step`` plays the metric's own game on such rows, rather than a stand-in's."""
        return True

    def report_constraints(self, state: State) -> list[ConstraintReport]:
        """Say how each constraint has fared on recent steps, under the decision of ``aim``."""
        return [
            {"constraint": c.text, "value": np.nan, "bound": c.bound, "met": False} for c in self.metric.constraints
        ]

    def level_positions(self) -> Floats | None:
        """Return where ordered classes lie on one direction: centred, and a step apart on average."""
        if not self.metric.is_ordered or self.n_outputs == 1:
            return None
        positions = self.metric.positions(self.classes.tolist())
        return (positions - positions.mean()) * (len(positions) - 1) / np.ptp(positions)

    def space(self, spaces: Spaces) -> Design | KernelSpace:
        positions = self.level_positions() if self.options.ordinal_form == "cut_points" else None
        return spaces.space(not self.is_shift_invariant, positions)

    def fit_cut_points(self, direction: Floats, y: Batch) -> Fit:
        """Fit a slope and cut points, with almost no penalty, to one score that orders the rows by level."""
        problem = type(self)(self.metric, self.classes, replace(self.options, ordinal_form="cut_points"))
        return problem.fit(Spaces(direction), y, Settings(C=100, tol=1e-3, max_iter=1000))

    def newton_terms(self, step: Step) -> tuple[Floats, Floats]:
        """Return a gradient and a diagonal Hessian for Newton steps, such as a tree's, which also undo the offset.

        The true Hessian is often 0, and would teach a tree nothing. This one is the adversary's variance ``q (1 - q)``,
        kept above a share of the gradient so that a step stays short where the adversary is sure and wrong.
        """
        weights = 1.0 if step.weights is None else step.weights[:, None]
        if self.temperature == 0:
            hessian = np.ones_like(step.gradient)
        else:
            error = np.abs(step.gradient) / np.maximum(weights, 1e-300)  # q or 1 - q, which give the same variance
            hessian = np.maximum(error * np.maximum(1 - error, 0.1), 1e-9) / max(self.temperature, 0.2)
        if self.n_outputs > 1:  # scores that share a game all move at once (Friedman, 2001)
            weights = weights * self.n_outputs / (self.n_outputs - 1)
        hessian *= weights
        return step.gradient if step.offset is None else step.gradient + step.offset * hessian, hessian

    @staticmethod
    def solve(
        metric: Any, scores: Floats, smoothing: float, weights: Any, n_positive: float | None, y_true: Any
    ) -> Equilibrium:
        """Play the metric's game unscaled, for ``metricfit.solve``."""
        raise ValueError(f"{metric} has no single game to solve; solve takes tables of costs and two-class metrics.")


def warm_started(settings: Settings, start: Fit | None) -> Settings:
    return settings if start is None else replace(settings, guess=start.solution.weights)


def check_game_input(metric: Metric, scores: Floats, ndim: int, weights: Any) -> Floats | None:
    """Check the shape of the scores that ``solve`` was given, and return its weights."""
    if scores.ndim != ndim or scores.size == 0:
        wanted = "(n_samples, n_classes)" if ndim == 2 else "(n_samples,)"
        raise ValueError(f"scores has shape {scores.shape}; the metric {str(metric)!r} takes {wanted}, not empty.")
    return None if weights is None else check_weights(weights, len(scores), "weights")
