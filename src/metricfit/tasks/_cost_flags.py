"""The cost that ``--cost`` and the options beside it describe."""

import os
import re
from typing import Any

from metricfit.metrics._decision_cost import DecisionCost, as_decision_cost
from metricfit.tasks._task import CommandOptions


def cost_of(options: CommandOptions) -> DecisionCost:
    text = str(options.metric if options.cost is None else options.cost)
    is_name = re.fullmatch(r"\s*\w+\s*(@.*)?", text) and not re.search(r"(?i)\b(outcome|action)\b", text)
    if os.path.isfile(text) and not is_name:
        raise ValueError(f"--cost takes a formula, but {text} is a file; for a table of costs, use --costs.")
    plain = as_decision_cost(text) if is_name else DecisionCost(text)
    cost = plain.within(_bounds(options.bounds), _actions(options.actions))
    return cost.planned(**options.given("together", "item", "order", "subject_to"))


def _bounds(text: str | None) -> Any:
    if text is None:
        return None
    if len(ends := [end.strip() for end in text.split(",")]) != 2:
        raise ValueError(f"--bounds is {text!r}; write the lowest and the highest action, as in 0,100 or 0,shelf or 0,")
    return tuple(map(_bound, ends))


def _bound(text: str) -> float | str | None:
    try:
        return float(text)
    except ValueError:
        return text or None


def _actions(text: str | None) -> Any:
    if text in (None, "integer"):
        return text
    items = [item.rpartition("=") for item in str(text).split(",")]
    names = [name.strip() for name, _, _ in items]
    try:
        numbers = [int(number) if number.strip(" +-").isdigit() else float(number) for _, _, number in items]
    except ValueError:
        numbers = []
    if numbers and not any(names):
        return numbers
    if numbers and all(names) and len(set(names)) == len(names):
        return dict(zip(names, numbers, strict=True))
    raise ValueError(f"--actions is {text!r}; write integer, or a list such as 0,10,50 or sell=-1,hold=0,buy=1.")
