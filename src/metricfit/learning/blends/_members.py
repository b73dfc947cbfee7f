"""The members, and how each learns on one fold.

A learner yields ever richer models with their held-out scores: more rounds, more epochs, or a lighter penalty.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints, Matrix
from metricfit.learning._training import Training
from metricfit.learning.blends._network import epochs
from metricfit.learning.blends._stages import Growth
from metricfit.learning.trees._target import Target
from metricfit.model._forest import Forest, random_trees
from metricfit.model._scorers import Layers, Model
from metricfit.model._views import MAX_ROWS
from metricfit.problems import Options
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces

_MAX_EPOCHS = 70
_FOREST_SIZE = 100


@dataclass(frozen=True)
class Task:
    """Rows to learn from and rows to score, in one view. The loss is that of ``rows.metric`` at ``smoothing``.

    A learner calls ``check_time`` between its steps, which raises once it must give up.
    """

    X: Matrix
    rows: Training
    held_out: Matrix
    smoothing: float
    categorical: list[int]
    seed: int
    n_threads: int
    check_time: Callable[[], None]

    def of_fold(self, train: Ints, test: Ints) -> "Task":
        return replace(self, X=self.X[train], rows=self.rows.targets(train), held_out=self.X[test])


class Stage(NamedTuple):
    """A model's held-out scores, and a function that makes it. Only the best stage's model is ever made."""

    scores: Floats
    model: Callable[[], Model]


def boost(task: Task, options: dict[str, Any], splits_categories: bool = False) -> Iterator[Stage]:
    """Unless the trees split categories into sets, they take their codes, in order of frequency, as numbers."""
    target = Target(task.rows, task.smoothing)
    target.start = target.best_start()
    head = target.aim()
    categorical = task.categorical if splits_categories else []
    growth = Growth(task.X, categorical, options, task.seed, task.n_threads, check_time=task.check_time)
    for scores, trees in growth.stages(target.derivatives, target.n_outputs, task.held_out):
        yield Stage(head.apply(scores), partial(trees, head.coef, head.intercept))


def fit_linear(task: Task) -> Iterator[Stage]:
    problem, spaces, fit = task.rows.problem(Options(smoothing=task.smoothing)), Spaces(task.X), None
    for C in 0.01 * 3.0 ** np.arange(8):
        settings = Settings(C, tol=0.01, max_iter=20, report=lambda gap: task.check_time())
        fit = problem.fit(spaces, task.rows.batch, settings, fit)
        yield _layers(task, [fit.coef.T], [fit.intercept])


def fit_network(task: Task) -> Iterator[Stage]:
    n_classes = len(task.rows.classes)
    training = epochs(task.X, task.rows.codes, task.rows.counted, 1 if n_classes == 2 else n_classes, task.seed)
    for layers in islice(training, _MAX_EPOCHS):
        task.check_time()
        yield _layers(task, [layer[:-1] for layer in layers], [layer[-1] for layer in layers])


def _layers(task: Task, coefs: list[Floats], intercepts: list[Floats]) -> Stage:
    return Stage(Layers(coefs, intercepts).scores(task.held_out, task.n_threads), partial(Layers, coefs, intercepts))


def grow_forest(task: Task) -> Iterator[Stage]:
    growing, trees = random_trees(task.X, task.rows.codes, task.rows.counted, len(task.rows.classes), task.seed), []
    for tree in islice(growing, _FOREST_SIZE):
        task.check_time()
        trees.append(tree)
    forest = Forest.of(trees)
    yield Stage(forest.scores(task.held_out, task.n_threads), partial(Forest, **vars(forest)))


class Member(NamedTuple):
    """``view`` names a method of ``Views``. Learning stops after ``patience`` stages with no gain.

    A member trains on log loss unless it ``plays_game``, and sits out a table of more than ``max_rows``.
    """

    name: str
    view: str
    learn: Callable[[Task], Iterator[Stage]]
    patience: int
    plays_game: bool = False
    max_rows: float = math.inf


_DEEP = {"learning_rate": 0.06, "min_data_in_leaf": 20, "feature_fraction": 0.8, "lambda_l2": 1}
_SHALLOW = {
    "learning_rate": 0.08,
    "min_data_in_leaf": 10,
    "max_depth": 4,
    "max_bin": 127,
    "feature_fraction": 0.5,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 3,
}
# In the order in which they are trained: a time limit drops those at the end.
MEMBERS = (
    Member("boosted trees", "ratios", partial(boost, options=_DEEP, splits_categories=True), patience=4),
    Member("additive model", "additive", fit_linear, patience=1),
    Member("pairs of codes", "pairs", fit_linear, patience=2),
    Member("Gaussian kernel", "kernel", fit_linear, patience=1, max_rows=MAX_ROWS),
    Member("trees on the game", "differences", partial(boost, options=_SHALLOW), patience=4, plays_game=True),
    Member("network", "dense", fit_network, patience=5, max_rows=MAX_ROWS),
    Member("forest", "ranks", grow_forest, patience=1, max_rows=MAX_ROWS),
)
