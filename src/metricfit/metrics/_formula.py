"""Formulas and constraints: text in, a postfix program of whitelisted steps out. Nothing reaches ``eval``."""

import math
import re
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from metricfit._checks import suggestion
from metricfit.metrics._counts import Counts, apply, evaluate, improvement
from metricfit.metrics._names import KNOWN_NAMES, canonical, function_of

MAX_LENGTH = 2000
MAX_DEPTH = 50

_BINARY = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power}
_UNARY = {"negate": np.negative, "sqrt": np.sqrt}
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)|(?P<name>f[0-9]+\.[0-9]+|[a-z_][a-z0-9_]*)|\*\*|[<>]=|\S",
    re.IGNORECASE | re.ASCII,
)


@dataclass(frozen=True)
class Formula:
    """A function of confusion counts. Two formulas are equal if they differ only in case, spaces or brackets."""

    text: str = field(compare=False)
    program: "tuple[str | float | OverGroups, ...]"

    def __call__(self, counts: Counts) -> Any:
        stack: list[Any] = []
        for step in self.program:
            if isinstance(step, float):
                stack.append(step)
            elif isinstance(step, OverGroups):
                stack.append(step(counts))
            elif step in _BINARY:
                right = stack.pop()
                stack.append(_BINARY[step](stack.pop(), right))
            elif step in _UNARY:
                stack.append(_UNARY[step](stack.pop()))
            else:
                stack.append(function_of(step)(counts))
        return stack[0]

    def constant(self) -> float | None:
        """Return the value of a formula that holds only numbers."""
        if not all(isinstance(step, float) or step in _BINARY or step in _UNARY for step in self.program):
            return None
        return float(apply(self, Counts(0, 0, 0, 0))[0])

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
class Constraint:
    """``formula >= bound`` if the sign is 1, ``formula <= bound`` if it is -1."""

    text: str = field(compare=False)
    formula: Formula
    sign: float
    bound: float

    def slack(self, values: Any) -> Any:
        """Return by how much values of the formula clear the bound, forgiving rounding: 0 or more means met."""
        return self.sign * (values - self.bound) + 1e-12 * abs(self.bound)


class _Token(NamedTuple):
    kind: str | None
    text: str
    start: int


class _Parser:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(
                f"The formula has {len(text)} characters, past the limit of {MAX_LENGTH}; "
                "pass a Python function to ConfusionMetric instead."
            )
        self.text = re.sub(r"\s", " ", text)
        self.tokens = [_Token(m.lastgroup, m[0].lower(), m.start()) for m in _TOKEN.finditer(self.text)]
        self.tokens.append(_Token("end", "", len(text)))
        self.index = self.depth = 0
        self.program: list[str | float | OverGroups] = []

    @property
    def token(self) -> _Token:
        return self.tokens[self.index]

    def fail(self, message: str, token: _Token | None = None) -> NoReturn:
        start = (token or self.token).start
        first = max(0, start - 50)
        shown = self.text[first : start + 25]
        raise ValueError(f"Bad metric at position {start + 1}: {message}\n  {shown}\n  {' ' * (start - first)}^")

    def expected(self, wanted: str) -> NoReturn:
        found = "the end" if self.token.kind == "end" else repr(self.token.text)
        self.fail(f"expected {wanted}, found {found}.")

    def accept(self, *texts: str) -> str | None:
        if self.token.text not in texts:
            return None
        self.index += 1
        return self.tokens[self.index - 1].text

    def since(self, first: _Token) -> str:
        return self.text[first.start : self.token.start].strip()

    def formula(self) -> Formula:
        first, self.program = self.token, []
        self.sum()
        return Formula(self.since(first), tuple(self.program))

    def sum(self) -> None:
        self.product()
        while operator := self.accept("+", "-"):
            self.product()
            self.program.append(operator)

    def product(self) -> None:
        self.factor()
        while operator := self.accept("*", "/"):
            self.factor()
            self.program.append(operator)

    def factor(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it is nested past the limit of {MAX_DEPTH} levels; pass a function to ConfusionMetric instead.")
        if sign := self.accept("+", "-"):
            self.factor()
            if sign == "-":
                self.program.append("negate")
        else:
            self.atom()
            if self.accept("**", "^"):
                self.factor()
                self.program.append("^")
        self.depth -= 1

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
            if not self.accept(")"):
                self.expected("an operator or ')'")
            if root:
                self.program.append("sqrt")
        elif token.text in ("gap", "worst"):
            self.over_groups()
        elif token.kind == "name" and token.text not in ("given", "and"):
            self.program.append(canonical(token.text) or self.unknown(token.text))
            self.index += 1
        else:
            self.expected("a name, a number or '('")

    def over_groups(self) -> None:
        first, outer = self.token, self.program
        self.index += 1
        if not self.accept("("):
            self.expected(f"'(' after {first.text}, as in '{first.text}(recall)'")
        inner = self.formula()
        if not self.accept(")"):
            self.expected("an operator or ')'")
        if inner.over_groups or inner.constant() is not None:
            self.fail(f"{first.text} takes a formula of one group's counts, as in '{first.text}(recall)'.", first)
        self.program = [*outer, OverGroups(first.text, inner, falls=bool(np.nansum(improvement(inner)) < 0))]

    def unknown(self, name: str) -> NoReturn:
        if name in ("absolute", "squared"):
            self.fail(f"{name!r} is a cost for each row, so it can only stand alone.")
        if name in ("qwk", "roc_auc") or (name.startswith("macro_") and canonical(name[6:])):
            self.fail(f"{name!r} is not a function of one binary confusion matrix, so it can only stand alone.")
        known = (*KNOWN_NAMES, "sqrt", "gap", "worst", "absolute", "squared", "qwk", "roc_auc", "macro_f1", "macro_mcc")
        hint = suggestion(name.removesuffix("_score"), known)
        self.fail(f"unknown name {name!r}.{hint} `metricfit metrics` lists the names.")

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
        constraints = [self.constraint()]
        while self.accept("and"):
            constraints.append(self.constraint())
        if self.token.kind != "end":
            self.expected("an operator, 'and' or the end")
        return tuple(constraints)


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
