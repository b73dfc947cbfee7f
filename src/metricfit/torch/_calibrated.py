"""A loss whose decisions have a few parameters, which ``calibrate`` sets on held-out examples."""

from typing import Any

import numpy as np
import torch

from metricfit._checks import Floats
from metricfit.decisions._constraints import check_confidence_for
from metricfit.decisions._selection import HeldOutResult
from metricfit.losses._base import to_floats
from metricfit.metrics._base import ConstraintReport, Metric
from metricfit.torch._state import PickledLoss

_KEY = "calibration"


class CalibratedLoss(PickledLoss):
    """The ``state_dict`` holds the parameters, as NaN until they are set. A checkpoint without them also loads.

    They are no buffer, which ``half()`` would round.
    """

    def __init__(self, metric: Metric, confidence: float | None) -> None:
        super().__init__()
        check_confidence_for(confidence, metric)
        self.metric = metric
        self.confidence = confidence
        self.held_out_score_: float | None = None
        self._calibration: Floats | None = None
        self._reports: tuple[ConstraintReport, ...] = ()

    @property
    def constraints_(self) -> list[ConstraintReport]:
        return list(self._reports)

    def _default_calibration(self) -> Floats | None:
        """Return the parameters to use until they are set, or None if the metric is decided without any."""
        raise NotImplementedError

    def _check_can_calibrate(self) -> None:
        if self._default_calibration() is None:
            raise ValueError(f"The metric {str(self.metric)!r} is decided without a threshold; do not calibrate it.")

    def _record(self, parameters: Floats, result: HeldOutResult) -> None:
        self._calibration = parameters
        self.held_out_score_ = self.metric.sign * result.value
        self._reports = tuple(result.constraints)

    def _check_calibrated(self) -> None:
        if self.metric.constraints and self._calibration is None:
            raise ValueError(
                f"Only held-out examples can show which decision meets {str(self.metric)!r}; call calibrate() first, "
                "or load the state_dict of a loss that has been calibrated."
            )

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if (default := self._default_calibration()) is not None:
            # torch.distributed.checkpoint loads only the keys that a fresh module has.
            parameters = default * np.nan if self._calibration is None else self._calibration
            destination[prefix + _KEY] = torch.tensor(parameters, device="cpu")

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *arguments: Any) -> None:
        default = self._default_calibration()
        if default is not None:
            saved = state_dict.pop(prefix + _KEY, None)  # torch hands each module a copy of the dict
            if saved is not None and saved.shape != default.shape:
                raise ValueError(f"The checkpoint's {prefix + _KEY} is for another metric than {str(self.metric)!r}.")
            self._calibration = None if saved is None or saved.isnan().all() else to_floats(saved)
            self.held_out_score_ = None
            self._reports = ()
        super()._load_from_state_dict(state_dict, prefix, *arguments)
