"""``metricfit.save`` and ``metricfit.load``."""

import os
import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from metricfit._unpickling import with_held_out_scores
from metricfit.estimators._base import Classifier
from metricfit.estimators._encoder import TableEncoder
from metricfit.estimators._stored import Stored, restore
from metricfit.estimators._table_model import TableModel
from metricfit.metrics import Metric, get
from metricfit.metrics._lookup import MetricLike
from metricfit.metrics._unsaved import UnsavedFunction
from metricfit.storage._archive import NewerFileError, read_archive, starts_archive, write_archive
from metricfit.storage._atomic import PathLike
from metricfit.storage._records import Record

# What a wrong record raises, and what else the zip, JSON and npy readers raise on bytes that they cannot use.
_WRONG_RECORD = (ArithmeticError, LookupError, TypeError, ValueError)
_WRONG_BYTES = (*_WRONG_RECORD, EOFError, RuntimeError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile)


def save(model: Any, path: PathLike) -> None:
    """Write a fitted model to one file, which every later release will open.

    The file holds arrays and JSON, never a pickle. A Python function, as metric, kernel or solver, is stored by name
    only. If writing fails, a file already at ``path`` is left whole.

    Parameters
    ----------
    model : estimator
        A fitted metricfit estimator, or a model that the command line saved.
    path : str or path-like
    """
    write_archive(path, _dump(model))


def load(
    path: PathLike,
    *,
    metric: MetricLike | None = None,
    kernel: Callable[..., Any] | None = None,
    solver: Callable[..., Any] | None = None,
) -> Any:
    """Read a model that :func:`save` or the command line wrote. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like
    metric : callable or Metric, optional
        The Python function that the model was trained on. Without it such a model cannot ``score``. It predicts,
        unless it is a ``MetricRegressor`` that prices each row's actions with the function.
    kernel : callable, optional
        The kernel, which a model that was trained on a Python function needs.
    solver : callable, optional
        The solver, which a model whose ``DecisionCost`` had one needs to predict.

    Returns
    -------
    estimator
        The estimator that was saved. A model from the command line brings its encoding with it, and its ``predict``
        takes a DataFrame of raw columns, or lists of words.
    """
    data, name = Path(path).read_bytes(), os.fspath(path)
    with _blaming_file(name, _WRONG_BYTES):
        record = read_archive(data)
    with _blaming_file(name, _WRONG_RECORD):
        model = restore(record)
    last = model[-1] if isinstance(model, Pipeline) else model
    _supply_functions(last, name, metric, kernel)
    if solver is not None:
        if getattr(getattr(last._metric, "planning", None), "solver", None) is None:
            raise ValueError(f"solver= is for a model whose cost had a solver, and that of {name} had none.")
        last.metric = last._metric = last._metric.planned(solver=solver)
    return model


@contextmanager
def _blaming_file(name: str, errors: tuple[type[Exception], ...]) -> Iterator[None]:
    try:
        yield
    except NewerFileError as error:
        raise ValueError(f"{name} {error}; upgrade metricfit to open it.") from None
    except errors as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(
            f"{name} is damaged, or is not a metricfit model file ({cause}). Restore it from a copy, or fit again."
        ) from error


def is_model_file(path: PathLike) -> bool:
    """Judge a file by its first bytes, without touching a pipe."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as stream:
        return starts_archive(stream.read(64))


def _supply_functions(
    last: BaseEstimator, name: str, metric: MetricLike | None, kernel: Callable[..., Any] | None
) -> None:
    if hasattr(last, "estimators_"):
        n_outputs = len(last.estimators_)
        given = last._metric if metric is None else get(metric).per_output()
        if given is None or len(given.metrics) != n_outputs:
            raise ValueError(f"metric is {metric!r}; pass one for each of the {n_outputs} outputs.")
        for one, own, old in zip(last.estimators_, given.metrics, last._metric.metrics, strict=True):
            _supply_functions(one, name, None if get(own, pos_label=old.pos_label) == old else own, kernel)
        last.set_params(**{key: value for key, value in (("metric", metric), ("kernel", kernel)) if value is not None})
        return
    inner = getattr(last, "best_estimator_", last)
    if metric is not None:
        _supply(inner, metric)
        last.metric = inner.metric
    saved = getattr(inner, "_kernel", None)
    if saved is not None and isinstance(saved["kind"], UnsavedFunction):
        if not callable(kernel):
            raise ValueError(
                f"{name} was trained with the kernel function {saved['kind'].name!r}, which a model file stores by "
                "name only; open it with metricfit.load(path, kernel=...)."
            )
        last.kernel, inner.kernel, inner._kernel = kernel, kernel, saved | {"kind": kernel}
    elif kernel is not None:
        raise ValueError(f"kernel= is for a model trained with a Python function as its kernel, and {name} was not.")


def _supply(model: BaseEstimator, metric: MetricLike) -> None:
    saved: Any = getattr(model, "_metric", None)
    if saved is None or saved.unsaved_function is None:
        raise ValueError(
            f"metric= is for a model trained on a Python function, but this file holds {str(saved or 'no metric')!r}."
        )
    if saved.takes_outcomes and callable(metric) and not isinstance(metric, Metric):
        metric = saved.with_function(metric)
    given = get(metric)
    if (
        saved.takes_outcomes
        and given.takes_outcomes
        and given._to_record() | {"function": saved.text} != saved._to_record()
    ):
        raise ValueError(f"metric is {given!r}, but the model was trained on {saved!r}; pass that, or its function.")
    if type(given) is not type(saved):
        raise ValueError(
            f"metric is {given!r}; pass the function {saved.unsaved_function!r} that the model was trained on."
        )
    model.metric, given = metric, get(given, pos_label=saved.pos_label)
    if isinstance(model, Classifier):
        model._set_policy(replace(model._policy, metric=given))
    else:
        model._metric = given


def _dump(model: Any) -> Record:
    if isinstance(model, Pipeline) and len(model) == 2 and isinstance(model[0], TableEncoder):
        model = TableModel(with_held_out_scores(model).steps)
    if isinstance(model, Stored):
        return model._to_record()
    raise TypeError(
        f"save takes a fitted metricfit estimator, then a path, but got a {type(model).__name__}. "
        "For a pipeline or a search, save the metricfit estimator inside it, or use joblib."
    )
