"""A metric's game as a PyTorch layer."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from metricfit.compat.ap_perf.metric import PerformanceMetric, check_options

__all__ = ["MetricFunction", "MetricLayer"]


class MetricFunction(torch.autograd.Function):
    """``apply(input, target, metric, solver_params)`` gives the loss, shaped (1,) and summed over the batch."""

    @staticmethod
    def forward(
        ctx: Any, input: Tensor, target: Tensor, metric: PerformanceMetric, solver_params: dict[str, Any]
    ) -> Tensor:
        if not (input.ndim == 1 or input.shape[1:] == (1,)):
            raise ValueError("Input must be a vector")
        psi, y = (tensor.cpu().double().numpy(force=True) for tensor in (input, target))
        value, q = metric.objective(psi, y, **solver_params)
        ctx.gradient = torch.from_numpy(q - y.ravel()).to(input).reshape(input.shape)
        return torch.from_numpy(np.array([-(value + np.vdot(psi, y))], np.float32)).to(input.device)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None, None, None]:
        return incoming * ctx.gradient, None, None, None


class MetricLayer(nn.Module):
    """The loss of a ``PerformanceMetric``: ``layer(scores, target)``. Predict with ``scores >= 0``.

    Parameters
    ----------
    metric : PerformanceMetric
        A metric that has been initialised.
    solver_params : dict, optional
        ``max_iter`` and ``rho`` are accepted, as in ``ap_perf``. The game is solved without them.

    Examples
    --------
    >>> import torch
    >>> from metricfit.compat.ap_perf import PerformanceMetric
    >>> class F1(PerformanceMetric):
    ...     def define(self, C):
    ...         return 2 * C.tp / (C.ap + C.pp)
    >>> f1 = F1()
    >>> f1.initialize()
    >>> f1.enforce_special_case_positive()
    >>> MetricLayer(f1)(torch.tensor([2.0, -2.0]), torch.tensor([1.0, 0.0]))
    tensor([-1.])

    References
    ----------
    Fathony and Kolter, `"AP-Perf: Incorporating Generic Performance Metrics in Differentiable Learning"
    <https://arxiv.org/abs/1912.00965>`__ (AISTATS 2020).
    """

    def __init__(self, metric: PerformanceMetric, solver_params: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.metric = metric
        self.solver_params = {} if solver_params is None else solver_params
        check_options(self.solver_params)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """Return the loss of a batch.

        Parameters
        ----------
        input : Tensor of shape (n_samples,) or (n_samples, 1)
            The scores of at most 256 rows.
        target : Tensor of shape (n_samples,)
            Labels of 0 and 1.

        Returns
        -------
        Tensor of shape (1,)
            The loss of the whole batch.
        """
        return MetricFunction.apply(input, target, self.metric, self.solver_params)
