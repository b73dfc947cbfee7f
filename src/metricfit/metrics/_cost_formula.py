"""The formula of a ``DecisionCost``: parsed to whitelisted steps, and evaluated on arrays of any library."""

import functools
import math
import operator
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, ClassVar, NamedTuple

from array_api_compat import array_namespace, device

from metricfit._checks import suggestion
from metricfit.metrics._arithmetic import NUMBER, OPERATORS, ArithmeticParser

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
# The array functions behind those that take two or more arguments, and the functions of one.
_FOLDS = {"max": "maximum", "min": "minimum"}
_FUNCTIONS = ("abs", "sqrt", "exp", "log")


class OutsideColumn(NamedTuple):
    name: str


class FunctionCall(NamedTuple):
    function: str
    n_arguments: int


# A step is a number, an operator, "outcome", "action", an ``OutsideColumn``, or an object that has ``n_arguments``.
Program = tuple[Any, ...]


class CostParser(ArithmeticParser):
    pattern = re.compile(NUMBER + r"|(?P<name>[^\W\d]\w*)|(?P<quoted>`[^`]+`)|\*\*|[<>=!]=|\S", re.IGNORECASE)
    subject = "cost"
    owner = "DecisionCost"
    functions: ClassVar[tuple[str, ...]] = (*_FOLDS, *_FUNCTIONS)

    def comparison(self) -> None:
        self.sum()
        if sign := self.accept(*COMPARISONS):
            self.sum()
            self.program.append(sign)
        if self.token.text in COMPARISONS:
            self.fail("comparisons cannot be chained; multiply them, as in '(0 < action) * (action < 5)'.")

    def atom(self) -> None:
        token = self.token
        if token.kind not in ("number", "name", "quoted") and token.text != "(":
            self.expected("a name, a number or '('")
        self.index += 1
        if token.kind == "number":
            self.program.append(float(token.text))
        elif token.text == "(":
            self.comparison()
            self.close()
        elif token.text in ("outcome", "action"):
            self.program.append(token.text)
        elif token.kind == "name" and self.token.text == "(":
            self.call()
        else:
            self.program.append(OutsideColumn(self.since(token).strip("`")))

    def call(self) -> None:
        name = self.tokens[self.index - 1]
        if name.text not in (known := self.functions):
            hint = suggestion(name.text, known)
            self.fail(f"unknown function {name.text!r}; there are {', '.join(known)}.{hint}", name)
        n_arguments = 0
        while self.accept("," if n_arguments else "("):
            self.comparison()
            n_arguments += 1
        self.close()
        if (n_arguments > 1) != (name.text in _FOLDS):
            self.fail(f"{name.text} takes {'two or more arguments' if name.text in _FOLDS else 'one argument'}.", name)
        self.program.append(FunctionCall(name.text, n_arguments))


@functools.lru_cache(256)
def parse_cost(text: str) -> Program:
    """Return the steps of a formula, in postfix order."""
    parser = CostParser(text)
    parser.comparison()
    if parser.token.kind != "end":
        parser.expected("an operator (+ - * / ^), a comparison or the end")
    return tuple(parser.program)


def steps_with_operands(program: Program) -> Iterator[tuple[Any, list[Program]]]:
    """Yield each step with the formulas that it acts on, the innermost first."""
    stack: list[Program] = []
    for step in program:
        is_binary = step in OPERATORS or step in COMPARISONS
        n_operands = getattr(step, "n_arguments", 2 if is_binary else int(step == "negate"))
        parts = [stack.pop() for _ in range(n_operands)][::-1]
        yield step, parts
        stack.append((*chain(*parts), step))


@functools.lru_cache(1024)
def operands(program: Program) -> tuple[Any, list[Program]]:
    """Return the outermost step, and the formulas that it acts on."""
    *_, last = steps_with_operands(program)
    return last


def degree(program: Program, word: str) -> float:
    """Return a formula's degree as a polynomial in the outcome or the action, which is infinite if it is none."""
    stack: list[float] = []
    for step, parts in steps_with_operands(program):
        inner = [stack.pop() for _ in parts][::-1]
        if not any(inner) or step in ("+", "-", "negate"):
            stack.append(max(inner, default=float(step == word)))
        elif step == "*" or (step == "/" and not inner[1]):
            stack.append(sum(inner))
        else:
            stack.append(inner[0] * parts[1][0] if step == "^" and parts[1] in ((1.0,), (2.0,)) else math.inf)
    return stack[0]


def switches(program: Program) -> list[Program]:
    """Return the formulas of the action at whose zeros a cost can jump or bend, the innermost first."""
    found: list[Program] = []
    for step, parts in steps_with_operands(program):
        if step in COMPARISONS:
            found.append((*parts[0], *parts[1], "-"))
        elif isinstance(step, FunctionCall) and step.function in _FOLDS:
            for n, operand in enumerate(parts[1:], 1):
                found.append((*chain(*parts[:n]), FunctionCall(step.function, n), *operand, "-"))
        elif isinstance(step, FunctionCall) or step in ("^", "/"):
            found.append(parts[step == "/"])
    return [one for one in dict.fromkeys(found) if "action" in one]


def evaluate_cost(program: Program, outcome: Any, action: Any, columns: Mapping[str, Any]) -> Any:
    """Return the formula's value, in the library, precision and device of ``action``. The arrays must broadcast."""
    xp = array_namespace(action)
    stack: list[Any] = []
    for step in program:
        if isinstance(step, float):
            stack.append(xp.full((), step, dtype=action.dtype, device=device(action)))
        elif isinstance(step, OutsideColumn):
            stack.append(columns[step.name])
        elif isinstance(step, FunctionCall) and step.function in _FOLDS:
            arguments = [stack.pop() for _ in range(step.n_arguments)]
            stack.append(functools.reduce(getattr(xp, _FOLDS[step.function]), arguments))
        elif isinstance(step, FunctionCall):
            stack.append(getattr(xp, step.function)(stack.pop()))
        elif step in ("outcome", "action"):
            stack.append(outcome if step == "outcome" else action)
        elif step == "negate":
            stack.append(-stack.pop())
        elif step in OPERATORS:
            right = stack.pop()
            stack.append(OPERATORS[step](stack.pop(), right))
        else:
            right = stack.pop()
            stack.append(xp.astype(xp.asarray(COMPARISONS[step](stack.pop(), right)), action.dtype))
    return stack[0]
