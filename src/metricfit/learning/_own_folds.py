"""An honest estimate of a blend from its own folds, with no further training.

The members' held-out scores chose the blend's weights, its calibration and its decision, so those rows flatter it. The
choices are cheap, so they are made again on some of the held-out rows, and judged on the others.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from metricfit._checks import Floats, Ints
from metricfit.learning._deciding import fit_policy
from metricfit.learning._folds import Fold, held_out_rows
from metricfit.learning._held_out import HeldOut
from metricfit.learning._stages import Trained
from metricfit.learning._training import Training
from metricfit.learning.blends._blend import fit_blend
from metricfit.model._policy import Policy

# Takes the places that choose and those that are judged, among the folds' test rows laid end to end. It returns a
# regressor's actions for the judged rows, or a classifier's policy and its scores of them.
Choose = Callable[[Ints, Ints], Any]


class OwnFolds(NamedTuple):
    """A fit's folds, as numbers of the rows that it was given, and what makes its choices again."""

    folds: list[Fold]
    choose: Choose


_kept: ContextVar[list[OwnFolds] | None] = ContextVar("own_folds", default=None)


@contextmanager
def keeping_folds() -> Iterator[list[OwnFolds]]:
    """Yield a list that gets the folds of each blend fitted meanwhile. They hold rows, so no model keeps them."""
    kept: list[OwnFolds] = []
    token = _kept.set(kept)
    try:
        yield kept
    finally:
        _kept.reset(token)


def offer_folds(folds: list[Fold], rows: Ints, choose: Choose) -> None:
    """``folds`` are positions among the ``rows`` that the fit learnt from."""
    if (kept := _kept.get()) is not None:
        kept.append(OwnFolds([(rows[train], rows[test]) for train, test in folds], choose))


def offer_blend(
    trained: Sequence[Trained],
    data: Training,
    folds: list[Fold],
    clusters: Ints | None,
    sensitive_features: Any,
    confidence: float | None,
) -> None:
    """Offer the folds of a classifier's members. The last arguments are those by which it set its own policy."""
    each, starts = [one.scores for one in trained], np.cumsum([0, *(len(test) for _, test in folds)])

    def choose(choosing: Ints, judged: Ints) -> tuple[Policy, Floats]:
        is_choosing = np.isin(np.arange(starts[-1]), choosing)
        parts = np.split(is_choosing, starts[1:-1])
        own = [(train, test[part]) for (train, test), part in zip(folds, parts, strict=True) if part.any()]
        scores = np.array(each)
        rows, places = held_out_rows(data, own, once=True)
        slopes, weights, intercept = fit_blend(scores[:, is_choosing][:, places], rows.codes, rows.weights)
        blended = np.tensordot(slopes * weights, scores, 1) + intercept
        held_out = HeldOut.of_folds(blended[is_choosing], data, own, clusters, sensitive_features)
        return fit_policy(held_out, data.metric, confidence), blended[judged]

    offer_folds(folds, data.rows, choose)
