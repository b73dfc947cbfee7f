"""What is left of a Python function in a model file."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class UnsavedFunction:
    """The function's name, and the argument of ``load`` that supplies it."""

    __module__ = "metricfit.pickled"

    name: str
    argument: str

    def __call__(self, *arguments: Any) -> Any:
        raise ValueError(
            f"The {self.argument} is the Python function {self.name!r}, which a model file stores by name only; "
            f"open the file with metricfit.load(path, {self.argument}=...) to supply it."
        )


def function_name(function: Any) -> str:
    if isinstance(function, UnsavedFunction):
        return function.name
    return getattr(function, "__name__", type(function).__name__)
