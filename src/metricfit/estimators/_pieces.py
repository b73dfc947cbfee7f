"""A Dask collection goes through a fitted model piece by piece, where the pieces are. Only the answers travel."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from metricfit._checks import check_aligned
from metricfit._warnings import held_back, warn
from metricfit.solvers.spaces._blocks import is_dask, pieces_of


def in_memory(values: Any) -> Any:
    return values.compute() if is_dask(values) else values


def by_pieces(answer: Callable[..., Any], X: Any, **per_row: Any) -> Any:
    """Return ``answer(X, **per_row)``. No row's answer may depend on another row."""
    if not is_dask(X):
        return answer(X, **per_row)
    import dask

    pieces = pieces_of(X)
    arguments = _split(pieces, {name: in_memory(values) for name, values in per_row.items() if values is not None})
    shared, run = dask.delayed(answer), dask.delayed(_answer_piece)  # so that each worker is sent the model once
    unused = dict.fromkeys(per_row)
    tasks = [
        run(shared, piece, number, dask.delayed(unused | own, traverse=False))
        for number, (piece, own) in enumerate(zip(pieces, arguments, strict=True))
    ]
    results = [result for result in dask.compute(*tasks) if result is not None]
    if not results:
        raise ValueError("X has no rows; pass at least one.")
    answers, said = zip(*results, strict=True)
    _warn_once_each([text for texts in said for text in texts])
    return _joined(answers)


def _split(pieces: list[Any], per_row: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each piece's part of the arguments that have a value for each row."""
    import dask

    if not per_row:
        return [{}] * len(pieces)
    indexes = dask.compute(*map(dask.delayed(_index_of), pieces))
    check_aligned(pd.DataFrame(index=indexes[0].append(list(indexes[1:]))), **per_row)
    starts = np.cumsum([0, *map(len, indexes)])

    def part(values: Any, name: str, rows: slice) -> Any:
        if isinstance(values, Mapping):
            return {key: part(own, f"{name}[{key!r}]", rows) for key, own in values.items()}
        if np.ndim(values) == 0:
            return values
        if len(values) != starts[-1]:
            raise ValueError(f"X has {starts[-1]} rows and {name} has {len(values)}; they must agree.")
        return getattr(values, "iloc", values)[rows]

    spans = map(slice, starts[:-1], starts[1:])
    return [{name: part(values, name, rows) for name, values in per_row.items()} for rows in spans]


def _index_of(piece: Any) -> pd.Index:
    # An array's rows have no labels, so they get some that no argument can share.
    return piece.index if isinstance(piece, pd.DataFrame | pd.Series) else pd.Index(np.full(piece.shape[0], np.nan))


def _answer_piece(answer: Callable[..., Any], piece: Any, number: int, arguments: dict[str, Any]) -> Any:
    if not piece.shape[0]:
        return None
    try:
        with held_back() as said:
            return answer(piece, **arguments), [(number, text) for text in said]
    except ValueError as error:
        error.add_note(f"This is in piece {number} of X, counted from 0.")
        raise


def _warn_once_each(said: list[tuple[int, str]]) -> None:
    """Warnings that differ only in their numbers and examples are one."""
    alike: dict[str, list[tuple[int, str]]] = {}
    for number, text in said:
        alike.setdefault(re.sub(r"^\d+|:.*", "", text), []).append((number, text))
    for (number, text), *others in alike.values():
        warn(f"In piece {number} of X{f', and likewise in {len(others)} more' if others else ''}: {text}")


def _joined(answers: Any) -> Any:
    if answers[0] is None:
        return None
    if isinstance(answers[0], list):
        return [_joined(parts) for parts in zip(*answers, strict=True)]
    # Pieces of which only some hold an action that is text, such as abstaining, must not turn numbers into text.
    is_mixed = len({answer.dtype.kind for answer in answers}) > 1
    return np.concatenate(answers, dtype=object if is_mixed else None)
