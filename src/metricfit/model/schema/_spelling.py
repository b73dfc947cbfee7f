"""Which decimal mark a column has: the one that the user names, that the file proves, or that training settled."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import pandas as pd

from metricfit._caller import in_terms, note
from metricfit._checks import place_of
from metricfit.model.schema._cells import shown
from metricfit.model.schema._numbers import quantity

MARK_NAMES = {".": "a decimal point", ",": "a decimal comma"}
_MARKED = re.compile(r"(?m)^.*[.,].*$")
# A number under either mark, such as 2.400 or 1,234.
_DOUBTFUL = re.compile(r"(?m)^[^\d\n]{0,5}[1-9]\d{0,2}[.,]\d{3}(?![\d.,]).*$")
_WHOLE = re.compile(r"(?m)^ *-?\d+ *$")
# Where these currencies are written first, a comma parts the thousands.
_POINT_CURRENCY = re.compile(r"[-+(]?(?:(?:US)?[$£¥₹]|USD|GBP)")


class Dialect(NamedTuple):
    """What is known of a file before its cells are interpreted. A table from a file holds it in ``attrs``.

    ``decimal`` and ``dates`` are what the user said, and ``likely_mark`` is the decimal mark of the first rows.
    """

    decimal: str | None = None
    dates: str | None = None
    semicolons: bool = False
    header_size: int | None = None
    likely_mark: str | None = None


@dataclass(eq=False)
class Spelling:
    """What the cells of one table have shown so far.

    ``proofs`` has the mark of each column with a cell that only one mark can read. ``settled`` has each mark or order
    of dates that was relied on, so that later rows are read alike.
    """

    dialect: Dialect = field(default_factory=Dialect)
    unlike_training: bool = False
    proofs: dict[Any, str] = field(default_factory=dict)
    settled: dict[Any, str] = field(default_factory=dict)

    @classmethod
    def of(cls, table: pd.DataFrame | pd.Series) -> Self:
        return cls(table.attrs.get("metricfit") or Dialect())

    @property
    def usual_mark(self) -> str | None:
        """The mark that the user named, or that most columns prove."""
        return self.dialect.decimal or _majority(self.proofs.values()) or self.dialect.likely_mark

    def survey(self, cells: pd.Series, trained: str | None = None) -> None:
        """Look for a proof in a column of numbers. If that contradicts training, the whole file is taken to differ."""
        if cells.name not in self.proofs and (text := _joined(cells)):
            marks = (_marks(cell[0]) for cell in _MARKED.finditer(text))
            if proof := _majority(itertools.islice((own[0] for own in marks if len(own) == 1), 200)):
                self.proofs[cells.name] = proof
        if trained and self.proofs.get(cells.name, trained) != trained:
            self.unlike_training = True

    def mark(self, cells: pd.Series, trained: str | None = None) -> str | None:
        """Return the mark of a column of numbers, or None if nothing shows it and no cell depends on it."""
        if not (text := _joined(cells)).strip():  # typed cells have no mark
            return "." if self.usual_mark == "." else None
        if self.dialect.decimal or cells.name in self.settled:
            return self.dialect.decimal or self.settled[cells.name]
        self.survey(cells, trained)
        proof = self.proofs.get(cells.name)
        mark = proof or (None if self.unlike_training else trained) or self.usual_mark or trained
        doubtful = next((cell[0] for cell in _DOUBTFUL.finditer(text) if len(_marks(cell[0])) == 2), None)
        if not (proof or doubtful):
            return mark
        if mark is None and _POINT_CURRENCY.match(str(doubtful)) and not self.dialect.semicolons:
            return "."
        if mark is None and ("," in str(doubtful) or (self.dialect.semicolons and _WHOLE.search(text))):
            place = place_of(cells.index, (cells == doubtful).to_numpy())
            meanings = " or ".join(f"{quantity(doubtful, mark).number:g}" for mark in ".,")
            remedy = in_terms(python="Convert the column to numbers", command="Pass --decimal . or --decimal ,")
            raise ValueError(f"On {place}, in column {cells.name!r}, {shown(doubtful)} may mean {meanings}. {remedy}")
        self.settled[cells.name] = mark = mark or "."
        as_in_python = mark == "." and "," not in str(doubtful) and (self.usual_mark or not self.dialect.semicolons)
        if mark != trained and (trained or (doubtful and not as_in_python)):
            contrast = ", unlike in training" if trained else ""
            example = f", so {doubtful!r} is {quantity(doubtful, mark).number:g}" if doubtful else ""
            remedy = in_terms(python="", command="; --decimal overrules that")
            note(f"Read {cells.name!r} with {MARK_NAMES[mark]}{contrast}{example}{remedy}.")
        return mark


def _joined(cells: pd.Series) -> str:
    return "" if cells.dtype.kind in "iufm" else "\n".join([c for c in cells.to_numpy(object) if isinstance(c, str)])


def _majority(marks: Iterable[str]) -> str | None:
    votes = list(marks)
    return None if votes.count(".") == votes.count(",") else max(".,", key=votes.count)


def _marks(cell: str) -> list[str]:
    """Return the marks under which a cell is a number."""
    return [mark for mark in ".," if not math.isnan(quantity(cell, mark).number)]
