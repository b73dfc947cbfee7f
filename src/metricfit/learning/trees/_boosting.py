"""Boosted trees as a member of an automatic model: LightGBM grows them, ten rounds to a stage."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from metricfit._checks import Floats
from metricfit.learning._stages import Lesson, Stage
from metricfit.learning.trees._backends import LightGBM
from metricfit.model._scorers import BoostedTrees
from metricfit.model._trees import Trees
from metricfit.storage._lightgbm_text import read_trees

DEEP = {"learning_rate": 0.06, "min_data_in_leaf": 20, "feature_fraction": 0.8, "lambda_l2": 1}
SHALLOW = {"max_depth": 4, "max_bin": 127, "lambda_l2": 3}
_MAX_ROUNDS = 1000
_STRIDE = 10


def boost(
    lesson: Lesson, options: dict[str, Any], splits_categories: bool = True, max_rounds: float = math.inf
) -> Iterator[Stage]:
    """Unless the trees split categories into sets, they take their codes, in order of frequency, as numbers."""
    target, n_rows = lesson.target, lesson.X.shape[0]
    options = {"seed": lesson.seed, "num_threads": lesson.n_threads, "min_data_per_group": 20} | options
    options["min_data_in_leaf"] = min(options["min_data_in_leaf"], max(2, n_rows // 20))
    if n_rows > 20_000:
        options = _for_many_rows(options, n_rows)
    signs = lesson.signs  # every view that trees take starts with the cells
    if signs.any():
        options["monotone_constraints"] = np.pad(signs, (0, lesson.X.shape[1] - len(signs))).tolist()
    categorical = np.flatnonzero(lesson.views.n_levels * (signs == 0)).tolist() if splits_categories else []
    booster = LightGBM()
    booster.start(lesson.X, categorical, target.n_outputs, options)
    sums = np.zeros((lesson.held_out.shape[0], target.n_outputs))
    for _ in range(0, int(min(max_rounds, _MAX_ROUNDS)), _STRIDE):
        first = booster.n_rounds()
        for _ in range(_STRIDE):
            booster.grow(target.derivatives)
            lesson.check_time()
        if booster.n_rounds() > first:
            sums += booster.scores(lesson.held_out, first)
        coef, intercept = target.head()
        yield Stage(sums @ coef.T + intercept, partial(_cut_back, booster, booster.n_rounds(), coef, intercept))


def _for_many_rows(options: dict[str, Any], n_rows: int) -> dict[str, Any]:
    """Many rows bear larger trees, or else longer steps, and their histograms are quicker by row."""
    is_shallow = "max_depth" in options
    options = options | {"force_row_wise": True} | ({"learning_rate": 0.1} if is_shallow or n_rows > 400_000 else {})
    if is_shallow:
        return options
    # Large trees would otherwise learn the noise of codes that have thousands of levels.
    options |= {"cat_smooth": 100, "cat_l2": 50, "max_cat_threshold": 8, "min_data_per_group": 100}
    n_leaves = min(n_rows // 500, 255)
    return options | {"num_leaves": n_leaves, "feature_fraction": min(options["feature_fraction"], 0.5)}


def _cut_back(booster: LightGBM, n_rounds: int, coef: Floats, intercept: Floats) -> BoostedTrees:
    trees = Trees(**read_trees(booster.saved(n_rounds).tobytes().decode()))
    return BoostedTrees(trees.compact(), coef, intercept)
