"""How the models of a numeric outcome learn."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from metricfit._checks import Floats
from metricfit.games._losses import Curvature
from metricfit.games.outcome._rows import tamed
from metricfit.learning._stages import Lesson, Member, Stage
from metricfit.learning.trees._boosting import DEEP, SHALLOW, boost
from metricfit.model._scorers import Layers
from metricfit.solvers._convex import fit_convex
from metricfit.solvers._result import Settings
from metricfit.solvers.spaces._design import Design

TOL = 1e-4
# Of half the squared coefficients, beside a mean cost that is 1 for the best single action. The last is next to none.
_PENALTIES = (1.0, 0.1, 1e-2, 1e-3, 1e-6)


def least_gain(losses: list[Floats]) -> float:
    return 1e-3 * abs(tamed(min(losses, key=np.sum)).sum())


def _fit_convex(lesson: Lesson) -> Iterator[Stage]:
    """The folds solve each penalty roughly, and the last fit solves the chosen one closely.

    The last columns of a view may be monotone ones. While any has a negative slope, the worst is left out.
    """
    design, guess, final = Design(lesson.X, intercept=True), None, lesson.final_stage
    is_used = np.ones(lesson.X.shape[1])
    is_signed = np.arange(len(is_used)) >= len(is_used) - np.count_nonzero(lesson.signs)
    penalties, tol, max_iter = (_PENALTIES, 30 * TOL, 40) if final is None else ([_PENALTIES[final]], TOL, 1000)
    for penalty in penalties:
        settings = Settings(1 / (penalty * design.n_samples), tol, max_iter, guess=guess)
        fit = fit_convex(lesson.target.costs, lesson.target.weights, design, settings)
        while (slopes := design.expand(fit.weights)[0][0] * is_signed * is_used).min(initial=0) < 0:
            is_used[slopes.argmin()] = 0
            design = Design(lesson.X @ sparse.diags_array(is_used, format="csr"), intercept=True)
            fit = fit_convex(lesson.target.costs, lesson.target.weights, design, replace(settings, guess=None))
        guess = fit.weights
        lesson.check_time()
        yield Stage.of(_layer(lesson, design, fit.weights), lesson, fit.gap)


def _fit_game(lesson: Lesson) -> Iterator[Stage]:
    """Damped Newton steps, with the outputs' cross-derivatives left out."""
    design = Design(lesson.X, intercept=True)
    coef = design.zeros(lesson.target.n_outputs)
    for penalty in _PENALTIES[1:]:
        C = 1 / (penalty * design.n_samples)
        direction_of = design.directions(C)
        for _ in range(8):
            gradient, hessian = lesson.target.derivatives(design.scores(coef))
            coef = coef + 0.7 * direction_of(Curvature(hessian), coef + C * design.pull_back(gradient), 0.1)
            lesson.check_time()
        yield Stage.of(_layer(lesson, design, coef), lesson)


def _layer(lesson: Lesson, design: Design, coef: Floats) -> Layers:
    (slopes, constants), (spreading, intercept) = design.expand(coef), lesson.target.head()
    return Layers([(spreading @ slopes).T], [spreading @ constants + intercept])


_SHALLOW = SHALLOW | {"learning_rate": 0.1, "min_data_in_leaf": 40, "feature_fraction": 0.6}
LINEAR = Member("linear model", "linear", _fit_convex, patience=2)
ONLY_LINEAR = LINEAR._replace(patience=len(_PENALTIES), margin=2.0)
LINEAR_GAME = LINEAR._replace(learn=_fit_game)
BY_ITEM = Member("linear model of each item", "by_item", _fit_convex, patience=2)
ADDITIVE = Member("additive model", "additive", _fit_convex, patience=2)
TREES = Member("trees", "cells", partial(boost, options=DEEP), patience=4)
SHALLOW_TREES = Member("shallow trees", "cells", partial(boost, options=_SHALLOW), patience=4)
QUICK_TREES = TREES._replace(learn=partial(boost, options=DEEP | {"learning_rate": 0.15}, max_rounds=100), patience=1)
# A round of the game takes several times as long as its trees do.
GAME_TREES = TREES._replace(learn=partial(boost, options=_SHALLOW | {"learning_rate": 0.2}, max_rounds=120))
