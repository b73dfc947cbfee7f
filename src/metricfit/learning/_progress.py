"""The progress of a fit: a bar on a terminal, and elsewhere a line now and then."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_BETWEEN_LINES = 5.0


@contextmanager
def _bar(verbose: int, title: str) -> Iterator[Callable[[float, str], None]]:
    """Yield a function of the share done and a remark. The bar is on standard error."""
    if not verbose:
        yield lambda done, remark: None
        return
    from rich.console import Console

    console = Console(stderr=True)
    if not (console.is_interactive or console.is_jupyter):
        yield from _lines(title)
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn(title), BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=console) as progress:
        task = progress.add_task("", total=1.0)
        yield lambda done, remark: progress.update(task, completed=done, description=remark)


def _lines(title: str) -> Iterator[Callable[[float, str], None]]:
    """A log cannot redraw a bar."""
    start = shown = time.monotonic()
    unshown = ""

    def show(done: float, remark: str) -> None:
        nonlocal shown, unshown
        now = time.monotonic()
        unshown = f"{title}: {remark}, after {now - start:.0f} s\n"
        if now - shown >= _SECONDS_BETWEEN_LINES:
            sys.stderr.write(unshown)
            shown, unshown = now, ""

    yield show
    sys.stderr.write(unshown)


@contextmanager
def gap_progress(verbose: int, tol: float) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each new duality gap. The bar counts digits gained."""
    with _bar(verbose, "Fitting") as show:

        def report(gap: float) -> None:
            done = 1.0 if gap <= tol else 0.0 if gap >= 1 else math.log(gap) / math.log(tol)
            show(done, f"duality gap {gap:.1e}, tol {tol:g}")

        yield report


@contextmanager
def count_progress(verbose: int, total: int, title: str = "Validating") -> Iterator[Callable[[Any], Any]]:
    """Yield a function to pass each finished job's result through."""
    with _bar(verbose, title) as show:
        done = iter(range(1, total + 1))

        def tick(result: Any) -> Any:
            show((count := next(done)) / total, f"{count} of {total}")
            return result

        yield tick
