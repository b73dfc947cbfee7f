"""Pooling a batch across the processes of ``torch.distributed``."""

import numpy as np
import torch
import torch.distributed as dist

from metricfit._checks import Floats


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def gather(columns: Floats, device: torch.device) -> tuple[Floats, slice]:
    """Join every process's (n_fields, n_rows) array along the rows, and say where this process's rows lie."""

    def from_all(local: torch.Tensor) -> list[torch.Tensor]:
        local = local.to(device)
        parts = [torch.empty_like(local) for _ in range(world_size())]
        dist.all_gather(parts, local)
        return [part.cpu() for part in parts]

    sizes = [int(size) for size in from_all(torch.tensor([columns.shape[1]]))]
    padded = np.pad(columns, ((0, 0), (0, max(1, *sizes) - columns.shape[1])))
    parts = from_all(torch.from_numpy(padded))
    start = sum(sizes[: dist.get_rank()])
    joined = np.hstack([part.numpy()[:, :size] for part, size in zip(parts, sizes, strict=True)])
    return joined, slice(start, start + columns.shape[1])


def add_up(sums: Floats, device: torch.device) -> Floats:
    """Return the sum of a vector over all processes."""
    return gather(sums[:, None], device)[0].sum(axis=1)
