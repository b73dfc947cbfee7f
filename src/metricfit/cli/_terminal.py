"""What reaches the terminal: results on standard output; notes, warnings and refusals on standard error."""

import atexit
import errno
import gc
import json
import os
import re
import sys
import traceback
import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from metricfit._caller import command_line, note

if TYPE_CHECKING:
    from metricfit.report._results import TextTable

# What a terminal would act on: the control characters but tab and newline, and the marks that reverse text.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    """Return text with its control characters spelt out, as in Python."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


class Commands(click.Group):
    """Shows each note and warning once as a line of text, and bad input as one message."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as the program. Looking for garbage among its imports would take a fifth of a short command's time."""
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
        return super().__call__(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        shown = set()

        def show_note(text: str) -> None:
            if text not in shown:
                shown.add(text)
                click.echo(visible(text), err=True)

        with warnings.catch_warnings(), command_line(show_note):
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = lambda message, *details, **more: show_note(f"Warning: {message}")
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly when the reader has gone
            except (OSError, ValueError, ImportError, MemoryError) as error:
                if ctx.meta.get("traceback"):
                    click.echo(visible(traceback.format_exc()), err=True)
                raise _Refusal(visible(_explanation(error))) from None


class _Refusal(click.ClickException):
    exit_code = 2


def _explanation(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory; use fewer rows or columns, or Dask from Python."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def print_bytes(content: bytes) -> None:
    """Write all of the bytes to standard output, or fail. An unbuffered stream may take only some at a time."""
    rest = memoryview(content)
    try:
        sys.stdout.flush()
        while rest:
            written = sys.stdout.buffer.write(rest)
            if not written:
                raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            rest = rest[written:]
        sys.stdout.buffer.flush()
    except OSError as error:
        raise OSError(error.errno, error.strerror, "standard output") from None


def print_text(text: str, end: str = "\n") -> None:
    """Print text in the console's encoding. What that lacks is spelt out, as control characters are."""
    if hasattr(sys.stdout, "buffer"):
        print_bytes(visible(text + end).encode(sys.stdout.encoding, "backslashreplace"))
    else:  # a notebook, or a program that has redirected the output
        sys.stdout.write(visible(text + end))


def print_json(record: dict[str, Any]) -> None:
    # JSON has no infinity, which a ratio such as tp/fp can reach.
    print_text(json.dumps(json.loads(json.dumps(record), parse_constant=lambda name: None)))


def print_tables(tables: Iterable["TextTable"], numbers: bool = True) -> None:
    """Print tables of text. All but the first column are set to the right if they hold ``numbers``."""
    import rich.box
    import rich.console
    import rich.table

    console = rich.console.Console(markup=False, highlight=False, emoji=False, color_system=None)
    if not console.is_terminal:
        console.width = 10_000

    def printable(text: str) -> str:
        return visible(text).encode(console.encoding, "backslashreplace").decode(console.encoding)

    for number, table in enumerate(tables):
        grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for column, heading in enumerate(table.headings):
            grid.add_column(printable(heading), justify="right" if numbers and column else "left", overflow="fold")
        for row in table.rows:
            grid.add_row(*map(printable, row))
        with console.capture() as capture:
            console.print(grid)
        print_text(("\n" if number else "") + capture.get(), end="")
        if table.footnote:
            note(table.footnote)
