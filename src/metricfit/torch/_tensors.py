"""Checking the tensors that a loss is given, and turning them into arrays."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from metricfit._checks import Array, Floats


def check_scores(scores: Any, name: str) -> None:
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        found = getattr(scores, "dtype", type(scores))
        raise TypeError(f"{name} is {found}; pass a floating-point tensor of raw scores.")


def check_shape(values: Any, name: str, *shapes: Any, owner: str = "scores") -> Tensor:
    """Return a tensor that has one of the shapes. A refusal names the first."""
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} is a {type(values).__name__}; pass a tensor.")
    if values.shape != shapes[0] and values.shape != shapes[-1]:
        raise ValueError(f"{name} has shape {tuple(values.shape)}, but these {owner} need {tuple(shapes[0])}.")
    return values


def to_array(tensor: Tensor) -> Array:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def to_floats(tensor: Tensor) -> Floats:
    return to_array(tensor).astype(np.float64, order="C")
