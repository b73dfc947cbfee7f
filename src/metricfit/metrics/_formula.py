"""Formulas and constraints: text in, a postfix program of whitelisted steps out. Nothing reaches ``eval``."""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from metricfit.metrics._arithmetic import NUMBER, OPERATORS, ArithmeticParser, Token
from metricfit.metrics._counts import COUNT_NAMES, Counts, apply, evaluate, improvement
from metricfit.metrics._hints import explain_unknown
from metricfit.metrics._names import AVERAGES, ERROR_RATES, MANY_CLASSES, canonical, function_of, split_average

_UNARY: dict[str, Callable[[Any], Any]] = {"negate": operator.neg, "sqrt": lambda value: value**0.5}
_TOKEN = re.compile(
    NUMBER + r"|(?P<name>(?:[a-z]+_)?f[0-9]+\.[0-9]+(?:_[a-z]+)?|[a-z_][a-z0-9_]*)|\*\*|[<>]=|\S",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Formula:
    """A function of confusion counts. Two formulas are equal if they differ only in case, spaces or brackets."""

    __module__ = "metricfit.pickled"  # a released ap_perf metric holds one

    text: str = field(compare=False)
    program: "tuple[str | float | OverGroups | Average, ...]"

    def __call__(self, counts: Counts) -> Any:
        """Return the value for two classes."""

        def term(step: Any) -> Any:
            if isinstance(step, str):
                return function_of(step)(counts)
            return step(counts.both_ways() if isinstance(step, Average) else counts)

        return self._run(term)

    def of_classes(self, counts: Counts) -> Any:
        """Return the value for many classes or labels, whose counts run along the first axis."""
        return self._run(lambda step: (MANY_CLASSES[step] if isinstance(step, str) else step)(counts))

    def _run(self, term: Callable[[Any], Any]) -> Any:
        stack: list[Any] = []
        for step in self.program:
            if isinstance(step, float):
                stack.append(np.float64(step))  # which, unlike a float, may be divided by zero
            elif isinstance(step, str) and step in OPERATORS:
                right = stack.pop()
                stack.append(OPERATORS[step](stack.pop(), right))
            elif isinstance(step, str) and step in _UNARY:
                stack.append(_UNARY[step](stack.pop()))
            else:
                stack.append(term(step))
        return stack[0]

    def constant(self) -> float | None:
        """Return the value of a formula that holds only numbers."""
        if not all(isinstance(step, float) or step in OPERATORS or step in _UNARY for step in self.program):
            return None
        return float(apply(self, Counts(0, 0, 0, 0))[0])

    def counts_rows(self) -> bool:
        """Whether its value is a number of rows, which doubles with the data, rather than a rate."""
        once, twice = apply(self, Counts(*np.outer([31.0, 7.0, 11.0, 53.0], [1, 2])))
        return bool(once != 0 and math.isclose(twice, 2 * once))

    @property
    def is_error_rate(self) -> bool:
        """Whether it is just the name of a rate of errors, its average or its worst value, or else just a gap."""
        first = self.program[0]
        if len(self.program) > 1 or not isinstance(first, Average | OverGroups):
            return self.program in [(name,) for name in ERROR_RATES]
        return (isinstance(first, OverGroups) and first.name == "gap") or first.formula.is_error_rate

    @property
    def names(self) -> list[str]:
        """The counts and named metrics that stand outside any average."""
        return [step for step in self.program if isinstance(step, str) and step not in OPERATORS and step not in _UNARY]

    @property
    def takes_many_classes(self) -> bool:
        return not self.over_groups and all(name in MANY_CLASSES for name in self.names)

    @property
    def averages(self) -> "list[Average]":
        return [step for step in self.program if isinstance(step, Average)]

    @property
    def over_groups(self) -> "list[OverGroups]":
        return [step for step in self.program if isinstance(step, OverGroups)]


@dataclass(frozen=True)
class OverGroups:
    """``gap(formula)``, the largest difference between two groups, or ``worst(formula)``.

    The worst value is the lowest, unless the formula ``falls`` as predictions improve. Rows with no groups are one
    group.
    """

    name: str
    formula: Formula
    falls: bool

    def __call__(self, counts: Counts) -> Any:
        values = evaluate(self.formula, counts[None] if counts.by_group is None else counts.by_group)
        if self.name == "gap":
            return np.ptp(values, axis=0)
        return values.max(axis=0) if self.falls else values.min(axis=0)


@dataclass(frozen=True)
class Average:
    """``macro(formula)`` and the like, of counts that have a class or a label at each place along the first axis."""

    kind: str
    formula: Formula

    def __call__(self, counts: Counts) -> Any:
        if self.kind == "macro":
            values = counts.value_of(self.formula)
            return values.mean(axis=0) if counts.counted is None else counts.total(values) / counts.counted.sum()
        if self.kind == "weighted":
            return counts.total(counts.value_of(self.formula) * counts.ap) / counts.total(counts.ap)
        if self.kind == "samples" and counts.by_row is not None:
            rows, weights = counts.by_row
            return np.average(rows.value_of(self.formula), axis=0, weights=weights)
        # Training sees the labels' counts and not the rows', so there the micro average stands in for that of samples.
        return counts.pooled().value_of(self.formula)


@dataclass(frozen=True)
class Constraint:
    """``formula >= bound`` if the sign is 1, ``formula <= bound`` if it is -1."""

    text: str = field(compare=False)
    formula: Formula
    sign: float
    bound: float

    def slack(self, values: Any) -> Any:
        """Return by how much values of the formula clear the bound, forgiving rounding: 0 or more means met."""
        return self.sign * (values - self.bound) + 1e-12 * abs(self.bound)

    def report(self, value: float) -> Any:
        """Return the ``ConstraintReport`` of this value of the formula."""
        return {"constraint": self.text, "value": value, "bound": self.bound, "met": bool(self.slack(value) >= 0)}


class _Parser(ArithmeticParser):
    pattern = _TOKEN
    subject = "metric"
    owner = "ConfusionMetric"

    def formula(self) -> Formula:
        first, self.program = self.token, []
        self.sum()
        return Formula(self.since(first), tuple(self.program))

    def atom(self) -> None:
        token = self.token
        if token.kind == "number":
            self.program.append(float(token.text))
            self.index += 1
        elif token.text in ("(", "sqrt"):
            root = self.accept("sqrt")
            if not self.accept("("):
                self.expected("'(' after sqrt")
            self.sum()
            self.close()
            if root:
                self.program.append("sqrt")
        elif token.text in ("gap", "worst"):
            self.over_groups()
        elif token.kind == "name" and token.text not in ("given", "and"):
            self.name()
        else:
            self.expected("a name, a number or '('")

    def name(self) -> None:
        first, outer = self.token, self.program
        self.index += 1
        kind, name = split_average(first.text)
        if first.text in AVERAGES:
            kind, inner = first.text, self.argument(first)
        elif name == "tversky":
            inner = self.tversky(first)
        elif (known := canonical(name)) and not (kind and known in COUNT_NAMES):
            inner = Formula(name, (known,))
        else:
            self.fail(explain_unknown(first.text), first)
        if inner.averages or inner.over_groups or inner.constant() is not None:
            self.fail(f"{first.text} takes a formula of one class's counts, as in '{first.text}(recall)'.", first)
        self.program = [*outer, *inner.program] if kind is None else [*outer, Average(kind, inner)]

    def argument(self, function: Token) -> Formula:
        if not self.accept("("):
            self.expected(f"'(' after {function.text}, as in '{function.text}(recall)'")
        inner = self.formula()
        self.close()
        return inner

    def tversky(self, first: Token) -> Formula:
        """Parse the weights of ``tp / (tp + alpha * fp + beta * fn)``."""
        alpha = self.formula().constant() if self.accept("(") else None
        beta = self.formula().constant() if self.accept(",") else None
        if alpha is None or beta is None or not (alpha >= 0 and beta >= 0 and self.accept(")")):
            self.fail("tversky takes the weights of false positives and of misses, as in 'tversky(0.3, 0.7)'.", first)
        return Formula(self.since(first), ("tp", "tp", alpha, "fp", "*", "+", beta, "fn", "*", "+", "/"))

    def over_groups(self) -> None:
        first, outer = self.token, self.program
        self.index += 1
        inner = self.argument(first)
        if inner.over_groups or inner.constant() is not None:
            self.fail(f"{first.text} takes a formula of one group's counts, as in '{first.text}(recall)'.", first)
        self.program = [*outer, OverGroups(first.text, inner, falls=bool(np.nansum(improvement(inner)) < 0))]

    def constraint(self) -> Constraint:
        first = self.token
        left = self.formula()
        sign = 1.0 if self.token.text == ">=" else -1.0
        if not self.accept(">=", "<="):
            self.expected("'>=' or '<=', as in 'recall >= 0.8'")
        right = self.formula()
        if left.constant() is not None:
            left, right, sign = right, left, -sign
        if left.constant() is not None:
            self.fail("this constraint compares two numbers; bound a metric, as in 'recall >= 0.8'.", first)
        bound = right.constant()
        if bound is None:
            left, bound = Formula(f"{left.text} - ({right.text})", (*left.program, *right.program, "-")), 0.0
        if not math.isfinite(bound):
            self.fail(f"the bound of this constraint is {bound}; it must be finite.", first)
        if sign < 0 and len(left.program) == len(left.over_groups) == 1:
            # Under a ceiling, as in "worst(pp/all) <= 0.3", the worst group is the highest whatever the formula.
            left = replace(left, program=(replace(left.over_groups[0], falls=True),))
        return Constraint(self.since(first), left, sign, bound)

    def constraints(self) -> tuple[Constraint, ...]:
        return self.conjunction(self.constraint)


def parse_metric(text: str) -> tuple[Formula, tuple[Constraint, ...]]:
    """Parse ``formula [given constraint [and constraint]...]``."""
    parser = _Parser(text)
    formula = parser.formula()
    if parser.accept("given"):
        return formula, parser.constraints()
    if parser.token.kind != "end":
        parser.expected("an operator (+ - * / ^), 'given' or the end")
    return formula, ()


def parse_constraints(text: str) -> tuple[Constraint, ...]:
    """Parse ``constraint [and constraint]...``."""
    return _Parser(text).constraints()
