"""The language of plans: a cost's formulas, with ``sum``, ``cumsum`` and ``diff`` across the rows of a plan."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from metricfit._caller import in_terms
from metricfit.metrics._arithmetic import Token
from metricfit.metrics._cost_formula import (
    COMPARISONS,
    CostParser,
    FunctionCall,
    OutsideColumn,
    Program,
    operands,
    steps_with_operands,
)

ACROSS = ("sum", "cumsum", "diff")
# Formulas of a plan are walked by recursion.
_MAX_STEPS = 400


@dataclass(frozen=True)
class Across:
    """``sum``, ``cumsum`` or ``diff`` over the rows of a plan that share their value of the column ``by``."""

    function: str
    by: str | None
    n_arguments: int = 1


@dataclass(frozen=True)
class HasLabel:
    """1 where a column or, for None, the action is this text, and else 0."""

    column: str | None
    label: str


class PlanComparison(NamedTuple):
    """``left <= right``, or ``left == right``."""

    left: Program
    right: Program
    is_equality: bool

    @property
    def program(self) -> Program:
        return *self.left, *self.right, "-"


class PlanConstraint(NamedTuple):
    text: str
    comparisons: tuple[PlanComparison, ...]


def has_action(program: Program) -> bool:
    return "action" in program or any(isinstance(step, HasLabel) and step.column is None for step in program)


def ties_rows(program: Program) -> bool:
    return any(isinstance(step, Across) for step in program)


def outside_sums(program: Program) -> Program:
    """Return the steps that no ``sum`` encloses."""
    step, parts = operands(program)
    if isinstance(step, Across) and step.function == "sum":
        return (step,)
    return *(inner for part in parts for inner in outside_sums(part)), step


def only_sum(program: Program) -> Across | None:
    """Return the kind of ``sum`` that encloses every action, if any. The formula then has a value for each group."""
    outer = outside_sums(program)
    kinds = {step for step in outer if isinstance(step, Across)}
    is_summed = len(kinds) == 1 and not has_action(outer) and all(kind.function == "sum" for kind in kinds)
    return kinds.pop() if is_summed else None


class _PlanParser(CostParser):
    pattern = re.compile(r"""(?P<label>"[^"]*"|'[^']*')|""" + CostParser.pattern.pattern, re.IGNORECASE)

    def atom(self) -> None:
        if self.token.kind == "label":
            self.fail("text is compared with the action or a column, in brackets, as in (action == 'refer').")
        super().atom()

    def comparison(self) -> None:
        name, *rest = self.tokens[self.index : self.index + 3]
        if name.kind not in ("name", "quoted") or len(rest) < 2 or rest[1].kind != "label":
            return super().comparison()
        self.index += 1
        column = None if name.text == "action" else self.since(name).strip("`")
        sign = self.accept("==", "!=") or self.expected("'==' or '!=' before text")
        self.index += 1
        step = HasLabel(column, self.since(rest[1])[1:-1])
        self.program += [step] if sign == "==" else [1.0, step, "-"]

    def call(self) -> None:
        function = self.tokens[self.index - 1].text
        if function not in ACROSS:
            return super().call()
        self.index += 1
        self.comparison()
        by = None
        if self.accept(","):
            if not (self.accept("by") and self.accept("=") and (name := self.token).kind in ("name", "quoted")):
                self.expected(f"a column to group by, as in '{function}(action, by=region)'")
            self.index += 1
            by = self.since(name).strip("`")
        self.close()
        self.program.append(Across(function, by))

    def part(self, parse: str) -> Program:
        first, self.program = self.token, []
        getattr(self, parse)()
        if len(self.program) > _MAX_STEPS:
            self.fail(f"it has over {_MAX_STEPS} steps, which is the limit; compute some of it as a column.", first)
        return tuple(self.program)


class _ConstraintParser(_PlanParser):
    subject = "constraint"
    functions = (*CostParser.functions, *ACROSS)

    def constraint(self) -> PlanConstraint:
        first, left, comparisons = self.token, self.part("sum"), []
        while sign := self.accept("<=", ">=", "=="):
            right = self.part("sum")
            comparisons.append(PlanComparison(*((right, left) if sign == ">=" else (left, right)), sign == "=="))
            left = right
        if not comparisons or self.token.text in COMPARISONS:
            self.expected("'<=', '>=' or '==', as in 'sum(price*action) <= 500'")
        for program in (one.program for one in comparisons):
            self._check(program, first)
        return PlanConstraint(self.since(first), tuple(comparisons))

    def _check(self, program: Program, first: Token) -> None:
        if "outcome" in program:
            self.fail(
                "a constraint cannot name the outcome, which is not known when the plan is made. Put a fine in the "
                "cost instead, such as 100*(outcome > action).",
                first,
            )
        if not has_action(program):
            self.fail("this constraint ignores the action; write `action` in it.", first)
        if not _is_linear(program):
            refuse_nonlinear(self.since(first))


def refuse_nonlinear(text: str, reason: str = "is not linear in the action") -> NoReturn:
    solver = in_terms(python="pass DecisionCost a solver of your own", command="in Python, use a solver of your own")
    raise ValueError(f"`{text}` {reason}. Write it with sums of the action times columns or numbers, or {solver}.")


def _is_linear(program: Program, allows_squares: bool = False) -> bool:
    """``abs``, ``max`` and ``min`` count as linear here, and so does a comparison within a row."""
    for step, parts in steps_with_operands(program):
        moves = [has_action(part) for part in parts]
        if not any(moves) or step in ("+", "-", "negate") or isinstance(step, Across):
            continue
        if isinstance(step, FunctionCall):
            is_linear = step.function in ("abs", "max", "min")
        elif step in COMPARISONS:
            is_linear = not any(map(ties_rows, parts))
        elif step == "^":
            is_linear = allows_squares and parts[1] == (2.0,)
        else:
            is_linear = not (all(moves) if step == "*" else moves[1])
        if not is_linear:
            return False
    return True


@functools.lru_cache(256)
def parse_plan_constraints(text: str) -> tuple[PlanConstraint, ...]:
    """Parse ``constraint [and constraint]...``."""
    parser = _ConstraintParser(text)
    return parser.conjunction(parser.constraint)


@functools.lru_cache(256)
def split_cost(text: str) -> tuple[str, tuple[Program, ...]]:
    """Return the formula of a cost's terms that each row pays alone, and the program of each that ties rows."""
    if not re.search(r"(?i)\b(sum|cumsum|diff)\s*\(", re.sub("`[^`]*`", "", text)):
        return text, ()
    parser, alone, sign = _PlanParser(text), [], "+"
    joint: list[Program] = []
    while sign:
        first, term = parser.token, parser.part("product")
        if not ties_rows(term):
            alone.append(f"{sign} {parser.since(first)}")
        elif "outcome" in term or any(isinstance(step, Across) and step.function == "sum" for step in term):
            parser.fail(
                "a cost may hold cumsum and diff, in terms of their own without the outcome, but no sum.", first
            )
        elif not _is_linear(term, allows_squares=True) or not _has_squares_outermost(term):
            refuse_nonlinear(parser.since(first), "is neither linear in the action nor the square of what is")
        else:
            joint.append(term if sign == "+" else (*term, "negate"))
        sign = parser.accept("+", "-") or ""
    if parser.token.kind != "end":
        parser.expected("an operator (+ - * / ^) or the end")
    return " ".join(alone).removeprefix("+ ") or "0", tuple(joint)


def _has_squares_outermost(program: Program) -> bool:
    enclosed = (
        part
        for step, parts in steps_with_operands(program)
        if step not in ("+", "-", "*", "/", "negate")
        for part in parts
    )
    return all(map(_is_linear, enclosed))


def named_columns(program: Program) -> tuple[list[str], list[str]]:
    """Return the columns that a formula takes as numbers, and those that it takes as labels."""
    numbers = [step.name for step in program if isinstance(step, OutsideColumn)]
    labels = [
        step.by if isinstance(step, Across) else step.column for step in program if type(step) in (Across, HasLabel)
    ]
    return numbers, [name for name in labels if name is not None]
