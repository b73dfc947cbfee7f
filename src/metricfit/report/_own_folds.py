"""A blend as a contender on its own folds, for which nothing is trained again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Ints
from metricfit.learning._folds import Fold, Sampling
from metricfit.learning._own_folds import OwnFolds
from metricfit.report._cases import Cases
from metricfit.report._goal import Answers
from metricfit.report._validation import Answerer, Contender, Dataset

_PARTS = 5


class Rechosen(NamedTuple):
    """The folds to judge it on, the contender, and the importances that its fit measured on held-out rows."""

    folds: list[Fold]
    contender: Contender
    importances: dict[str, float]


def rechosen(model: Any, own: OwnFolds, cases: Cases, answers: Callable[[Any, Ints], Answers]) -> Rechosen:
    """A fold is judged by the choices of the held-out rows that it trains on: the other folds or, in time, the earlier.

    A lone fold is cut into parts instead. ``answers`` reads what ``own.choose`` returns for some rows.
    """
    tested = np.concatenate([test for _, test in own.folds])
    places = np.full(len(cases), -1)
    places[tested] = np.arange(len(tested))

    def answer(choosing: Ints, judged: Ints) -> Answers:
        return answers(own.choose(np.sort(places[choosing]), places[judged]), judged)

    def in_parts(new: Dataset) -> Answers:
        codes = np.unique(new.cases.y, return_inverse=True)[1] if hasattr(model, "classes_") else None
        parts = Sampling(new.numbers, new.cases.groups).folds(_PARTS, 0, codes) if len(new.cases) > 1 else []
        if not parts:
            raise ValueError("its held-out rows are one group, which cannot both choose the blend and judge it.")
        joined = Answers.joined([answer(new.numbers[choosing], new.numbers[judged]) for choosing, judged in parts])
        return joined.take(np.argsort(np.concatenate([judged for _, judged in parts])))

    def learn(training: Dataset) -> Answerer:
        choosing = training.numbers[places[training.numbers] >= 0]
        return (lambda new: answer(choosing, new.numbers)) if len(choosing) else in_parts

    folds = [(train, test) for train, test in own.folds if (places[train] >= 0).any()] or own.folds
    return Rechosen(folds, learn, dict(zip(model.feature_names_in_, model.feature_importances_, strict=True)))
