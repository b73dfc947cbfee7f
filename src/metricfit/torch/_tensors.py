"""Checking the tensors that a loss is given."""

from typing import Any

from torch import Tensor


def check_tensor(values: Any, name: str) -> Tensor:
    if not isinstance(values, Tensor):
        raise TypeError(f"{name} is a {type(values).__name__}; pass a tensor.")
    return values


def check_scores(scores: Any, name: str) -> None:
    if not isinstance(scores, Tensor) or not scores.is_floating_point():
        found = getattr(scores, "dtype", type(scores))
        raise TypeError(f"{name} is {found}; pass a floating-point tensor of raw scores.")


def beside(values: Any, name: str, scores: Tensor, as_scores: bool = False) -> Any:
    """Bring an input that takes no gradient to the scores' device. Numbers are narrowed as they move, for MPS."""
    if values is None:
        return None
    values = check_tensor(values, name)
    values = values.detach() if values.requires_grad else values
    return values.to(scores) if as_scores or values.is_floating_point() else values.to(scores.device)
