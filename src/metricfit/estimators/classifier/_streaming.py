"""``partial_fit``: AdaGrad steps on small batches. The model is a running average of the steps."""

import math
from dataclasses import dataclass, replace

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.games.cost._game import RowCostGame
from metricfit.model._held_out import HeldOutScores
from metricfit.problems import Batch, Decided, Fit, Problem, State
from metricfit.solvers._result import LinearFit
from metricfit.solvers.spaces._spaces import Spaces
from metricfit.storage._records import check_arrays

# The threshold is set on this many recent rows, and a batch that lacks a class is widened with up to as many.
RECENT = 8192
_LEARNING_RATE = 0.5


@dataclass
class Stream:
    """What is carried from one call to the next.

    ``squares`` sums the squared gradients. ``recent`` has a column for each recent row, newest first: its scores under
    the averaged weights, its class and its weight. ``state`` is the problem's. ``seen`` and ``cost_scales`` sum the
    rows' weights, and the weighted scales of their own costs. If a whole fit came first, it had ``fitted`` rows and
    the threshold ``fitted_threshold``.
    """

    weights: Floats
    average: Floats
    squares: Floats
    recent: Floats
    state: dict[str, Floats]
    n_steps: int = 0
    seen: float = 0.0
    cost_scales: float = 0.0
    fitted: float = 0.0
    fitted_threshold: Floats | float = 0.0

    @classmethod
    def starting_at(cls, weights: Floats, seen: float = 0.0, threshold: Floats | float = 0.0) -> "Stream":
        """The more rows the weights were fitted on, the shorter the first steps."""
        squares = np.full(weights.shape, 0.1 * seen)
        stream = cls(weights.copy(), weights.copy(), squares, np.empty((0, 0)), {}, int(seen) // 64, seen)
        return replace(stream, fitted=seen, fitted_threshold=threshold)

    def __post_init__(self) -> None:
        check_arrays(*((part, self.weights.shape) for part in (self.weights, self.average, self.squares)))
        check_arrays(*((part, np.shape(part)) for part in (self.recent, *self.state.values())))

    def without_rows(self) -> "Stream":
        """Return a stream to store. Its recent rows are only counts in bins, laid out in a random order."""
        if not self.recent.size:
            return self
        recent = HeldOutScores(self.recent[:-2].T, self.recent[-2].astype(np.intp), self.recent[-1], None, self.seen)
        rows = recent.to_keep().as_rows()
        order = np.random.default_rng(0).permutation(len(rows.codes))
        state = self.state | ({"queue": np.zeros_like(self.state["queue"])} if "queue" in self.state else {})
        return replace(self, recent=np.vstack([rows.scores.T, rows.codes, rows.weights])[:, order], state=state)

    def advance(self, problem: Problem, spaces: Spaces, y: Batch, C: float, seed: int) -> Fit:
        """Take one pass over the rows, in random order."""
        space, state = problem.space(spaces), self._state_of(problem)
        if self.weights.shape != space.zeros(problem.n_outputs).shape:
            raise ValueError("The model's form has changed since it was last fitted; clone it to start again.")
        y = self._count(y)
        order = np.random.default_rng([seed, self.n_steps]).permutation(len(y.codes))
        trained, judged = order, order[::-1]
        if problem.options.confidence is not None and problem.metric.constraints and len(order) > 1:
            judged, trained = np.split(order, [math.ceil(len(order) / 5)])
        for rows in np.array_split(trained, math.ceil(len(trained) / problem.minibatch)):
            design, batch = problem.space(spaces.of_rows(rows)), y.of_rows(rows)
            step, state = problem.step(state, design.scores(self.weights), batch)
            if step.idle is not True:
                self._descend(design.pull_back(step.gradient), batch.total, C)
        self.state = state._asdict()

        recent_scores, recent = self._remember(problem, spaces, y, judged[:RECENT])
        decided = self._decide(problem, state, recent_scores, recent if y.costs is None else y)
        solution = LinearFit(self.average.copy(), math.nan, math.nan, self.n_steps)
        return Fit(solution, *space.expand(solution.weights), decided, problem, problem.is_exact(state, recent))

    def _state_of(self, problem: Problem) -> State:
        """Return the problem's state. A part that does not suit it, since an option has changed, starts afresh."""
        fresh = problem.init()
        kept = {name: self.state.get(name) for name in fresh._fields}
        return fresh._replace(
            **{
                name: part
                for name, part in kept.items()
                if part is not None and part.shape == getattr(fresh, name).shape
            }
        )

    def _count(self, y: Batch) -> Batch:
        """Add the rows to the totals, and return them with the mean scale of all the costs seen so far."""
        earlier = self.seen
        self.seen += y.total
        if y.costs is None:
            return y
        scales = float(y.counted @ RowCostGame(y.costs).units)
        self.cost_scales = (self.cost_scales or earlier * scales / y.total) + scales
        return y._replace(cost_scale=self.cost_scales / self.seen)

    def _descend(self, gradient: Floats, total: float, C: float) -> None:
        """Step on the loss of rows of this total weight, and on their share of the penalty."""
        self.n_steps += 1
        self.squares += gradient**2
        # The penalty is applied by a proximal step, which is stable however small C is.
        inverse_rate = np.sqrt(self.squares) / _LEARNING_RATE + 1e-12
        self.weights = (inverse_rate * self.weights - gradient) / (inverse_rate + total / (C * self.seen))
        self.average += (self.weights - self.average) * 4 / (self.n_steps + 3)

    def _remember(self, problem: Problem, spaces: Spaces, y: Batch, rows: Ints) -> tuple[Floats, Batch]:
        """Score these rows afresh, and return them with the earlier ones, which keep the scores that they had."""
        scores = problem.space(spaces.of_rows(rows)).scores(self.average)
        recent = np.vstack([scores.T, y.codes[rows], y.counted[rows]])
        if problem.tunes_decision:
            self.recent = recent = np.hstack([recent, self.recent.reshape(len(recent), -1)])[:, :RECENT]
        return recent[:-2].T, Batch(recent[-2].astype(np.intp), recent[-1])

    def _decide(self, problem: Problem, state: State, scores: Floats, y: Batch) -> Decided:
        decided = problem.aim(state) if state and not problem.tunes_decision else problem.decide(scores, y)
        if not problem.tunes_decision or problem.options.confidence is not None:
            return decided
        # Until recent rows are many, the threshold of an earlier whole fit counts too.
        earlier = min(self.fitted, RECENT - len(scores))
        threshold = (len(scores) * decided.threshold + earlier * self.fitted_threshold) / (len(scores) + earlier)
        return replace(decided, threshold=threshold)
