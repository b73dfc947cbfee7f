"""How a model of a numeric outcome learns: ever richer stages, of which held-out rows choose one."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

from metricfit._checks import Floats, Matrix
from metricfit.games._losses import Curvature
from metricfit.learning.blends._stages import Growth
from metricfit.learning.trees._outcomes import DirectTarget, GridTarget
from metricfit.model._scorers import Layers, Trees
from metricfit.solvers._convex import fit_convex
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._design import Design

Target = DirectTarget | GridTarget

TOL = 1e-4
# Of half the squared coefficients, beside a mean cost that is 1 for the best single action. The last is next to none.
_PENALTIES = (1.0, 0.1, 1e-2, 1e-3, 1e-6)


class Job(NamedTuple):
    """Rows to learn from, and rows to give outputs for."""

    X: Matrix
    target: Any
    held_out: Matrix
    categorical: list[int]
    seed: int


class Learned(NamedTuple):
    """A model and, if a convex solver made it, its relative duality gap."""

    model: Trees | Layers
    gap: float | None = None


class Stage(NamedTuple):
    outputs: Floats
    learned: Callable[[], Learned]


@dataclass(frozen=True)
class Linear:
    """A linear model of a view, at ever lighter penalties.

    With a ``margin``, the lightest is kept unless another is better by that many paired standard errors.
    """

    name: str
    view: str
    margin: float = 0.0

    @property
    def patience(self) -> int:
        return len(_PENALTIES) if self.margin else 2

    def stages(self, job: Job) -> Iterator[Stage]:
        return self._game_stages(job) if isinstance(job.target, GridTarget) else self._path(job, _PENALTIES, 30 * TOL)

    def at_stage(self, job: Job, stage: int) -> Learned:
        if isinstance(job.target, GridTarget):
            return _last(self._game_stages(job), stage)
        return _last(self._path(job, _PENALTIES[stage:], TOL), 0)

    def _path(self, job: Job, penalties: tuple[float, ...], tol: float) -> Iterator[Stage]:
        design, guess = Design(job.X, intercept=True), None
        for penalty in penalties:
            settings = Settings(1 / (penalty * design.n_samples), tol, 1000 if tol == TOL else 40, guess=guess)
            fit = fit_convex(job.target.costs, job.target.weights, design, settings)
            guess = fit.weights
            yield _linear_stage(job, design, fit.weights, fit.gap)

    def _game_stages(self, job: Job) -> Iterator[Stage]:
        """Damped Newton steps, with the outputs' cross-derivatives left out."""
        design = Design(job.X, intercept=True)
        coef = design.zeros(job.target.n_outputs)
        for penalty in _PENALTIES[1:]:
            C = 1 / (penalty * design.n_samples)
            direction_of = design.directions(C)
            for _ in range(8):
                gradient, hessian = job.target.derivatives(design.scores(coef))
                coef = coef + 0.7 * direction_of(Curvature(hessian), coef + C * design.pull_back(gradient), 0.1)
            yield _linear_stage(job, design, coef, None)


def _linear_stage(job: Job, design: Design, coef: Floats, gap: float | None) -> Stage:
    (slopes, constants), (spreading, intercept) = design.expand(coef), job.target.head()
    model = Layers([(spreading @ slopes).T], [spreading @ constants + intercept])
    return Stage(model.scores(job.held_out, 1), partial(Learned, model, gap))


@dataclass(frozen=True)
class Boosted:
    """LightGBM's trees, ten rounds to a stage."""

    name: str
    options: dict[str, Any]
    max_rounds: float = math.inf
    view: ClassVar[str] = "cells"
    margin: ClassVar[float] = 0.0
    patience: ClassVar[int] = 4

    def stages(self, job: Job) -> Iterator[Stage]:
        growth = Growth(job.X, job.categorical, self.options, job.seed, max_rounds=self.max_rounds)
        for scores, trees in growth.stages(job.target.derivatives, job.target.n_outputs, job.held_out):
            coef, intercept = job.target.head()
            yield Stage(scores @ coef.T + intercept, partial(_learned_trees, partial(trees, coef, intercept)))

    def at_stage(self, job: Job, stage: int) -> Learned:
        return _last(self.stages(job), stage)


def _learned_trees(make: Callable[[], Trees]) -> Learned:
    return Learned(make())


def _last(stages: Iterator[Stage], stage: int) -> Learned:
    return list(itertools.islice(stages, stage + 1))[-1].learned()


Learner = Linear | Boosted

ONLY_LINEAR = Linear("linear model", "linear", margin=2.0)
LINEAR = Linear("linear model", "linear")
ADDITIVE = Linear("additive model", "additive")
TREES = Boosted("trees", {"learning_rate": 0.06, "min_data_in_leaf": 20, "feature_fraction": 0.8, "lambda_l2": 1})
SHALLOW_TREES = Boosted(
    "shallow trees",
    {
        "learning_rate": 0.1,
        "min_data_in_leaf": 40,
        "max_depth": 4,
        "max_bin": 127,
        "feature_fraction": 0.6,
        "lambda_l2": 3,
    },
)
# A round of the game takes several times as long as its trees do.
GAME_TREES = Boosted("trees", SHALLOW_TREES.options | {"learning_rate": 0.2}, max_rounds=120)
