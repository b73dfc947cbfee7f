"""Speaking to the caller in their own terms: flags and notes on the command line, arguments and warnings in Python."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from metricfit._warnings import warn

_show_note: ContextVar[Callable[[str], None] | None] = ContextVar("show_note", default=None)


@contextmanager
def command_line(show_note: Callable[[str], None]) -> Iterator[None]:
    """Run code for a user of the command line, whose notes go to the given function."""
    token = _show_note.set(show_note)
    try:
        yield
    finally:
        _show_note.reset(token)


def in_terms(*, python: str, command: str) -> str:
    """Return the wording that suits the caller."""
    return python if _show_note.get() is None else command


def note(text: str) -> None:
    """Tell the caller what was assumed, changed or left out."""
    (_show_note.get() or warn)(text)


def mention(text: str) -> None:
    """Tell a user of the command line what a file showed. In Python it is not worth a warning."""
    if show_note := _show_note.get():
        show_note(text)
