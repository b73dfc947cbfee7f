"""Labels of any type: checking them, and turning them into positions."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from metricfit._checks import Array, Floats, Ints, listing, plain

# The negative label of each comes first.
_USUAL_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"))


def label_array(labels: Iterable[Any]) -> Array:
    """Make an array that keeps each label's type, where numpy would turn ``[1, "refer"]`` into text."""
    items = [plain(label) for label in labels]
    kinds = {type(item) for item in items}
    if len(kinds) == 1 and kinds <= {bool, int, float, str}:
        return np.array(items)
    return np.fromiter(items, dtype=object, count=len(items))


def as_labels(values: Any, name: str) -> Array:
    """Return a non-empty vector of labels, none of them missing."""
    array = np.asarray(values)
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        array = np.asarray(values, dtype=object)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}; pass one label for each row, and at least one row.")
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds {array[0]}; pass real numbers or text as labels.")
    missing = ~np.isfinite(array) if array.dtype.kind == "f" else pd.isna(array)
    if missing.any():
        row = int(np.argmax(missing))
        raise ValueError(f"{name}[{row}] is {plain(array[row])!r}, a missing or NaN label; drop or fill that row.")
    return array


def is_ordered_category(values: Any) -> bool:
    return bool(getattr(getattr(values, "dtype", None), "ordered", False))


def is_matrix(values: Any) -> bool:
    shape = values.shape if hasattr(values, "shape") else np.asarray(values, dtype=object).shape
    return len(shape) == 2 and shape[1] > 1


def indicators(values: Any, name: str, unknown: bool = False) -> Floats:
    """Return a matrix of 0 and 1. If cells may be ``unknown``, the missing ones are NaN."""
    array = values.toarray() if sparse.issparse(values) else np.asarray(values)
    missing = pd.isna(array) & unknown
    array = np.where(missing, 0, array) if missing.any() else array
    if array.ndim != 2 or pd.isna(array).any() or not ((array == 0) | (array == 1)).all():
        raise ValueError(f"{name} must be a vector of labels, or a matrix of 0 and 1 with a column for each label.")
    return np.where(missing, np.nan, array.astype(np.float64))


def factorize(labels: Array) -> tuple[Ints, list[Any]]:
    """Return each row's position among the distinct labels, and those labels."""
    codes, distinct = pd.factorize(labels)
    return codes, [plain(label) for label in distinct]


def in_order(labels: Iterable[Any]) -> list[Any]:
    """Sort the distinct labels as scikit-learn's ``classes_`` are sorted."""
    distinct = list(dict.fromkeys(labels))
    try:
        return sorted(distinct)
    except TypeError:
        raise ValueError(f"The labels {listing(distinct)} mix types; use numbers only or text only.") from None


def locate(labels: Iterable[Any], known: Sequence[Any], owner: str) -> Ints:
    """Return the position of each label in ``known``, the labels that ``owner`` declares."""
    position = {label: index for index, label in enumerate(known)}
    try:
        return np.array([position[label] for label in labels], dtype=np.intp)
    except KeyError as error:
        raise ValueError(
            f"The label {plain(error.args[0])!r} is missing from {owner} ({listing(known)}); "
            "add it there or correct the data."
        ) from None


def coded(truth: Array, predicted: Array, levels: Sequence[Any] | None = None) -> tuple[Ints, Ints, int]:
    """Return both as positions among the levels, by default all their sorted labels, and the number of those."""
    (rows, classes), (columns, actions) = factorize(truth), factorize(predicted)
    known = levels or in_order(classes + actions)
    return locate(classes, known, "the levels")[rows], locate(actions, known, "the levels")[columns], len(known)


def declared(labels: Iterable[Any], name: str) -> tuple[Any, ...]:
    """Return the labels that a user lists for a metric, each of them once."""
    if isinstance(labels, str | set | frozenset) or not isinstance(labels, Iterable):
        raise ValueError(f"{name} is {labels!r}; pass a list of labels, in order.")
    items = tuple(plain(label) for label in labels)
    seen = set()
    for item in items:
        if item in seen:
            raise ValueError(f"{name} lists {item!r} twice; list each label once.")
        seen.add(item)
    return items


def positive_label(labels: list[Any], pos_label: Any, name: str) -> Any:
    """Return the positive class of a metric of two classes, given the sorted labels in use."""
    if len(labels) > 2:
        raise ValueError(
            f"Only binary classification is supported. The metric {name!r} needs two classes, but there are "
            f"{len(labels)} labels: {listing(labels)}. Pass labels rather than scores, merge classes, "
            "or use 'accuracy', a macro average or a cost matrix."
        )
    if pos_label is not None:
        if len(labels) == 2 and pos_label not in labels:
            raise unknown_pos_label(pos_label, labels)
        return pos_label
    if len(labels) == 2:
        return labels[1]
    if labels[0] in (-1, 0, 1):
        return 1
    raise ValueError(f"The only label is {labels[0]!r}, so the positive class is unknown; pass pos_label.")


def usual_positive(labels: Sequence[Any]) -> Any:
    """Return the positive one of a usual pair of labels, such as no and yes, or None for any other pair."""
    words = [str(label).strip().casefold().removeprefix("+").removesuffix(".0") for label in labels]
    for pair in _USUAL_PAIRS:
        if sorted(words) == sorted(pair):
            return labels[words.index(pair[1])]
    return None


def default_positive(labels: Sequence[Any], counts: Sequence[float] | Array) -> Any:
    """Return the positive one of two sorted labels: that of a usual pair, or else the rarer, or else the later."""
    usual = usual_positive(labels)
    return labels[int(counts[1] <= counts[0])] if usual is None else usual


def settled_positive(labels: Sequence[Any], counts: Sequence[float] | Array, is_symmetric: bool = False) -> Any:
    """Return ``default_positive``, unless that is the rarer label and scikit-learn would take the other.

    Either could then be meant, which is refused if the choice matters.
    """
    positive = default_positive(labels, counts)
    if positive == labels[1] or usual_positive(labels) is not None:
        return positive
    if is_symmetric:
        return labels[1]
    raise ValueError(
        f"The positive class could be {labels[0]!r}, which is the rarer, or {labels[1]!r}, which sorts last; "
        f"pass pos_label={labels[0]!r} or pos_label={labels[1]!r}."
    )


def positive_sign(pos_label: Any, classes: Sequence[Any] | Array) -> int:
    """Return 1 if the positive class is the second of two, whose side scores above 0, and -1 if it is the first."""
    return 1 if pos_label is None or pos_label == classes[1] else -1


def unknown_pos_label(pos_label: Any, labels: list[Any]) -> ValueError:
    message = f"pos_label is {pos_label!r}, which is not among the labels {listing(labels)}."
    if labels == list(range(len(labels))):
        message += (
            " scikit-learn recodes labels to 0, 1, ... in VotingClassifier, StackingClassifier, BaggingClassifier, "
            "CalibratedClassifierCV and cross_val_predict. Inside those, make the target y == pos_label and leave "
            "pos_label out, or wrap the whole ensemble in MetricDecision."
        )
    return ValueError(message)


def joint_codes(first: Ints, second: Ints) -> Ints:
    """Number the distinct pairs of two columns of codes."""
    return pd.factorize(first * (second.max() + 1) + second)[0]
