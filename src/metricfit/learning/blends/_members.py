"""The members of the automatic classifier, and how each learns on one fold."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import compress, islice
from typing import Any

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.learning._folds import Fold
from metricfit.learning._stages import Chooser, Lesson, Member, Stage, Trained
from metricfit.learning._training import Training
from metricfit.learning.blends._blend import fit_blend
from metricfit.learning.blends._forest import random_forest
from metricfit.learning.blends._network import epochs
from metricfit.learning.blends._statistics import boost_on_statistics
from metricfit.learning.trees._boosting import DEEP, SHALLOW, boost
from metricfit.learning.trees._target import Target
from metricfit.metrics import get
from metricfit.model._scorers import Layers
from metricfit.model._views import MAX_CELLS, MAX_ROWS, Viewed
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._spaces import Spaces

_MAX_EPOCHS = 70
_FOREST_SIZE = 40
# Statistics of codes are for tables with this many rows, and this many codes and pairs of them.
_MANY_ROWS, _MANY_KEYS = 5000, 1000
# Folds are trained until they hold out this many rows, and this many outside the commonest class.
_ENOUGH_ROWS, _ENOUGH_RARE_ROWS = 20_000, 1000
# A first fold of this size drops the members that have less than this share of its blend.
_TRIAL_ROWS, _TRIAL_RARE_ROWS, _LEAST_SHARE = 400, 25, 0.03


class ClassTarget(Target):
    """A game's loss need not be a sum over rows, so ``losses`` has one entry, which includes the rows' weights."""

    weights = 1.0

    def head(self) -> tuple[Floats, Floats]:
        return self._head(self.problem.aim(self.problem.fresh_state))[:2]

    def losses(self, scores: Floats) -> Floats:
        return np.array([self.problem.evaluate(self.state, self.sign * scores, self.y).loss])


def class_target(data: Training, member: Member, fold: int | None, rows: Ints) -> ClassTarget:
    """All members but one train on log loss. Weights are scaled to average 1, since penalties and leaves count rows."""
    own = data.targets(rows)
    if data.weights is not None:
        own = replace(own, weights=own.counted / data.weights.mean())
    if member.name == _GAME.name:
        return ClassTarget(own, smoothing=1.0)
    return ClassTarget(replace(own, metric=get("accuracy"), costs=None), smoothing=math.inf)


def least_gain(losses: list[Floats]) -> float:
    return 5e-4 * abs(losses[0].sum())


def _boost(lesson: Lesson, **settings: Any) -> Iterator[Stage]:
    lesson.target.start = lesson.target.best_start()
    return boost(lesson, **settings)


def _boost_on_log_loss(lesson: Lesson) -> Iterator[Stage]:
    """In a blend, small trees and long steps lose nothing on few rows, and take half the time."""
    n_leaves = max(16, math.isqrt(lesson.X.shape[0]) // 3)
    return _boost(lesson, options=DEEP | {"num_leaves": n_leaves, "learning_rate": 0.09})


def _fit_linear(lesson: Lesson) -> Iterator[Stage]:
    spaces, fit = Spaces(lesson.X), None
    for C in 0.01 * 3.0 ** np.arange(8):
        settings = Settings(C, tol=0.01, max_iter=20, report=lambda gap: lesson.check_time())
        fit = lesson.target.problem.fit(spaces, lesson.target.y, settings, fit)
        yield Stage.of(Layers([fit.coef.T], [fit.intercept]), lesson)


def _fit_network(lesson: Lesson) -> Iterator[Stage]:
    y = lesson.target.y
    for layers in islice(epochs(lesson.X, y.codes, y.counted, lesson.target.n_outputs, lesson.seed), _MAX_EPOCHS):
        lesson.check_time()
        yield Stage.of(Layers([layer[:-1] for layer in layers], [layer[-1] for layer in layers]), lesson)


def _grow_forest(lesson: Lesson) -> Iterator[Stage]:
    y, n_classes = lesson.target.y, max(2, lesson.target.n_outputs)
    forest = random_forest(lesson.X, y.codes, y.counted, n_classes, _FOREST_SIZE, lesson.seed, lesson.check_time)
    yield Stage.of(forest, lesson)


_ON_GAME = {"learning_rate": 0.13, "min_data_in_leaf": 10, "feature_fraction": 0.5}
_ON_GAME |= SHALLOW | {"bagging_fraction": 0.8, "bagging_freq": 1}
_GAME = Member("trees on the game", "differences", partial(_boost, options=_ON_GAME, splits_categories=False), 3)
# In the order in which they are trained: a time limit drops those at the end.
MEMBERS = (
    Member("boosted trees", "ratios", _boost_on_log_loss, patience=3),
    Member("trees on statistics", "places", boost_on_statistics, patience=4),
    Member("additive model", "additive", _fit_linear, patience=1),
    Member("pairs of codes", "pairs", _fit_linear, patience=2),
    Member("Gaussian kernel", "kernel", _fit_linear, patience=1),
    _GAME,
    Member("network", "dense", _fit_network, patience=4),
    Member("forest", "ranks", _grow_forest, patience=1),
)


def enough_folds(folds: list[Fold], codes: Ints) -> list[Fold]:
    """Return the first folds, since a large table needs only some of its rows held out."""
    n_rare = len(codes) - np.bincount(codes).max()
    share = max(_ENOUGH_ROWS / len(codes), _ENOUGH_RARE_ROWS / n_rare)
    return folds[: math.ceil(share * len(folds))]


def first_fold_trial(folds: list[Fold], data: Training) -> Chooser | None:
    """Return what drops the members that earn no weight on the first fold, if that has enough rows to tell."""
    rows = data.targets(folds[0][1])
    if len(folds) < 2 or len(rows.codes) - np.bincount(rows.codes).max() < _TRIAL_RARE_ROWS:
        return None

    def choose(trained: list[Trained]) -> list[Member]:
        slopes, weights, _ = fit_blend(np.array([one.scores for one in trained]), rows.codes, rows.weights)
        goes_on = weights * (slopes > 0) >= _LEAST_SHARE * weights.sum()
        goes_on[0] = True  # its splits choose the columns whose importance is measured
        return [one.member for one in compress(trained, goes_on)]

    return choose if len(rows.codes) >= _TRIAL_ROWS else None


def suited_members(rows: Viewed, data: Training) -> list[Member]:
    """Return the members that suit a table of this size and kind, and the metric."""
    n_cells, n_keys = rows.features.cells.size, len(rows.views.code_pairs.keys)
    # On many rows, a threshold on the trees of log loss is as good as the game, in a fraction of the time.
    is_threshold = len(data.classes) == 2 and data.costs is None
    suits = {
        "ratios": True,
        "differences": not data.metric.needs_groups and (len(rows) <= MAX_ROWS or not is_threshold),
        "additive": n_cells <= MAX_CELLS,
        "pairs": n_keys > 0 and len(rows) <= MAX_ROWS,
        "places": n_keys >= _MANY_KEYS and len(rows) >= _MANY_ROWS and len(data.classes) == 2,
    }
    return [member for member in MEMBERS if suits.get(member.view, 0 < n_cells <= MAX_CELLS and len(rows) <= MAX_ROWS)]
