"""The arithmetic that every kind of formula shares: text in, a postfix program out. Nothing reaches ``eval``."""

import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeVar

MAX_LENGTH = 2000
MAX_DEPTH = 50

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": operator.pow}
NUMBER = r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?)"

Parsed = TypeVar("Parsed")


class Token(NamedTuple):
    """``text`` is in lower case."""

    kind: str | None
    text: str
    start: int


class ArithmeticParser(ABC):
    """Recursive descent over sums, products and powers. A subclass says what a token and an atom are.

    ``subject`` is what messages call the text, and ``owner`` is the class that takes a function in its place.
    """

    pattern: ClassVar[re.Pattern[str]]
    subject: ClassVar[str]
    owner: ClassVar[str]

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(
                f"The formula has {len(text)} characters, past the limit of {MAX_LENGTH}; "
                f"pass a Python function to {self.owner} instead."
            )
        self.text = re.sub(r"\s", " ", text)
        self.tokens = [Token(m.lastgroup, m[0].lower(), m.start()) for m in self.pattern.finditer(self.text)]
        self.tokens.append(Token("end", "", len(text)))
        self.index = self.depth = 0
        self.program: list[Any] = []

    @property
    def token(self) -> Token:
        return self.tokens[self.index]

    def fail(self, message: str, token: Token | None = None) -> NoReturn:
        start = (token or self.token).start
        first = max(0, start - 50)
        shown = self.text[first : start + 25]
        raise ValueError(
            f"Bad {self.subject} at position {start + 1}: {message}\n  {shown}\n  {' ' * (start - first)}^"
        )

    def expected(self, wanted: str) -> NoReturn:
        found = "the end" if self.token.kind == "end" else repr(self.token.text)
        self.fail(f"expected {wanted}, found {found}.")

    def close(self) -> None:
        if not self.accept(")"):
            self.expected("an operator or ')'")

    def accept(self, *texts: str) -> str | None:
        if self.token.text not in texts:
            return None
        self.index += 1
        return self.tokens[self.index - 1].text

    def since(self, first: Token) -> str:
        return self.text[first.start : self.token.start].strip()

    def conjunction(self, parse: Callable[[], Parsed]) -> tuple[Parsed, ...]:
        """Parse ``item [and item]...``, up to the end of the text."""
        items = [parse()]
        while self.accept("and"):
            items.append(parse())
        if self.token.kind != "end":
            self.expected("an operator, 'and' or the end")
        return tuple(items)

    def sum(self) -> None:
        self.product()
        while sign := self.accept("+", "-"):
            self.product()
            self.program.append(sign)

    def product(self) -> None:
        self.factor()
        while sign := self.accept("*", "/"):
            self.factor()
            self.program.append(sign)

    def factor(self) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            self.fail(f"it is nested past the limit of {MAX_DEPTH} levels; pass a function to {self.owner} instead.")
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

    @abstractmethod
    def atom(self) -> None:
        """Parse a number, a name, a call or something in brackets."""
