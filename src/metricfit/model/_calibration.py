"""From a model's scores to the log-probabilities of the classes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_softmax

from metricfit._checks import Floats
from metricfit.storage._records import check_arrays


@dataclass(frozen=True)
class Calibration:
    """Scores go through ``link``, if there is one, are multiplied by ``slope``, and get ``offsets``, one per column.

    ``link`` holds the knots of a rising function, with shape (2, n_knots). A single score always has one.
    """

    link: Floats | None
    slope: float
    offsets: Floats

    def __post_init__(self) -> None:
        is_sound = bool(np.isfinite(self.slope)) and (self.link is not None or self.offsets.size > 1)
        check_arrays((self.offsets, (max(1, self.offsets.size),)), sound=is_sound)
        if self.link is not None:
            check_arrays((self.link, (2, max(1, self.link.size // 2))))

    def apply(self, scores: Floats) -> Floats:
        """Return the second class's log-odds as one column, or else the log-probability of each class."""
        logits = self.slope * (scores if self.link is None else np.interp(scores, *self.link)) + self.offsets
        return logits if len(self.offsets) == 1 else log_softmax(logits, axis=1)

    def with_odds(self, factors: Floats) -> Self:
        """Return the calibration for rows among which each class is this many times as common."""
        shifts = np.log(factors)
        return replace(self, offsets=self.offsets + (np.diff(shifts) if len(self.offsets) == 1 else shifts))
