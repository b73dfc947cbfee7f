"""Pooling a batch across the processes of ``torch.distributed``.

A group is known by its name, which can be copied and compiled where the group cannot.
"""

from typing import Any
from weakref import WeakSet

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from metricfit._checks import Floats
from metricfit.losses._base import Pool

DEFAULT_GROUP = ""
_ALONE = Pool()


class _Joins:
    """Under ``join()``, a process that has run out of batches answers only the model's own collectives.

    A loss is not handed its model, so this notes each ``DistributedDataParallel`` as it takes its module. Once one has
    joined, every process plays its own batches.
    """

    def __init__(self) -> None:
        self._models: WeakSet[Any] = WeakSet()
        self._has_joined = False
        nn.modules.module.register_module_module_registration_hook(self._note)

    def _note(self, parent: nn.Module, name: str, child: nn.Module) -> None:
        if isinstance(parent, nn.parallel.DistributedDataParallel):
            self._models.add(parent)

    def any(self) -> bool:
        self._has_joined = self._has_joined or any(model._join_config.enable for model in self._models)
        return self._has_joined


_JOINS = _Joins()


def pool_of(group: str | None, device: torch.device) -> Pool:
    """Return the processes of a group, or with None this one alone."""
    if group is None or not (dist.is_available() and dist.is_initialized()) or _JOINS.any():
        return _ALONE
    pool = Processes(group, device)
    return pool if pool.size > 1 else _ALONE


class Processes(Pool):
    is_shared = True

    def __init__(self, name: Any, device: torch.device) -> None:
        self.group: Any = dist.distributed_c10d._resolve_process_group(name) if name else dist.group.WORLD
        self.device = device
        self.size = dist.get_world_size(self.group)

    def sum(self, values: Any) -> Any:
        if not isinstance(values, Tensor):
            return self.gather(values[:, None])[0].sum(axis=1)
        collectives, own = torch.ops._c10d_functional, values.detach()
        total = collectives.wait_tensor(collectives.all_reduce(own, "sum", self.group.group_name))
        return total + self.size * (values - own) if values.requires_grad else total

    def gather(self, columns: Floats) -> tuple[Floats, slice]:
        def from_all(local: Tensor) -> list[Tensor]:
            parts = [torch.empty_like(local, device=self.device) for _ in range(self.size)]
            dist.all_gather(parts, local.to(self.device), self.group)
            return [part.cpu() for part in parts]

        sizes = [int(size) for size in from_all(torch.tensor([columns.shape[1]]))]
        parts = from_all(torch.from_numpy(np.pad(columns, ((0, 0), (0, max(1, *sizes) - columns.shape[1])))))
        start = sum(sizes[: dist.get_rank(self.group)])
        joined = np.hstack([part.numpy()[:, :size] for part, size in zip(parts, sizes, strict=True)])
        return joined, slice(start, start + columns.shape[1])
