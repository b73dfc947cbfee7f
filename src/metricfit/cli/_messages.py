"""What reaches the terminal: results on standard output; notes, warnings and refusals on standard error."""

import json
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click


class Refusal(click.ClickException):
    exit_code = 2


def note(text: str) -> None:
    click.echo(text, err=True)


def verbosity() -> int:
    """Return a model's ``verbose``: a progress bar is for a terminal only."""
    return int(sys.stderr.isatty())


class Commands(click.Group):
    """Shows each warning once as a line of text, and bad input as one message with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        shown = set()

        def show(message: Warning | str, *details: Any) -> None:
            if str(message) not in shown:
                shown.add(str(message))
                note(f"Warning: {message}")

        with warnings.catch_warnings():
            warnings.simplefilter("always", UserWarning)
            warnings.showwarning = show  # type: ignore[assignment]
            try:
                return super().invoke(ctx)
            except BrokenPipeError:
                raise  # click ends quietly when the reader has gone
            except OSError as error:
                raise Refusal(f"{error.filename}: {error.strerror}." if error.filename else str(error)) from None
            except (ValueError, ModuleNotFoundError) as error:
                raise Refusal(str(error)) from None
            except MemoryError:
                raise Refusal("There is not enough memory; use fewer rows or columns, or Dask from Python.") from None


def print_evaluation(metric: str, value: float, greater_is_better: bool, n_samples: int, **more: Any) -> None:
    """Print the JSON of ``evaluate``, which starts alike for every kind of model."""
    record = {"metric": metric, "value": value, "greater_is_better": greater_is_better, "n_samples": n_samples} | more
    # JSON has no infinity, which a ratio such as tp/fp can reach.
    click.echo(json.dumps(json.loads(json.dumps(record), parse_constant=lambda name: None)))


def note_none_held_out(what: str) -> None:
    note(f"There are too few {what} to hold some out, so no score is shown.")


def print_table(headings: Sequence[str], rows: Sequence[Sequence[str]], numbers: bool = True) -> None:
    """Print text as it is, in columns; all but the first are set to the right if they hold ``numbers``."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, heading in enumerate(headings):
        table.add_column(heading, justify="right" if numbers and column else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000
    console.print(table)
