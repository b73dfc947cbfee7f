"""From the records of one format version to those of the next.

To change the format, add a function here that rewrites the old records. It works on plain records, so that it stays
right whatever happens to the classes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from metricfit.storage._records import Record, field
from metricfit.storage.migrations import _deciding, _fairness, _forecasting, _reading, _scoring, _structures


def upgrade_stream(stream: Record, pos_label: Any, classes: Any) -> Record:
    """Rewrite version 1's state of ``partial_fit``, whose recent rows told the positive class, not the second."""
    _, scores, positive, weights = field(stream, "recent", np.ndarray)
    codes = positive if pos_label is None or pos_label == classes[1] else 1 - positive
    kept = {key: stream[key] for key in ("weights", "average", "squares", "n_steps", "seen", "fitted")}
    renamed = {"cost_scales": stream["scale"], "fitted_threshold": stream["fitted_cut"]}
    return kept | renamed | {"recent": np.array([scores, codes, weights]), "state": {}}


def _from_version_1(record: Record) -> Record:
    if "stream" not in record:
        return record
    pos_label = dict(record["metric"]).get("pos_label")
    return record | {"stream": upgrade_stream(record["stream"], pos_label, record["classes"])}


def _from_version_2(record: Record) -> Record:
    for part in _PARTS_OF_VERSION_2:
        record = part.upgrade(record)
    return record


# The parts of a model are rewritten first, each where it lies, and then the estimator that holds them.
_PARTS_OF_VERSION_2: list[Any] = [
    _reading,
    # deciding
    _deciding,
    _scoring,
    _forecasting,
    # estimators
    _structures,
    _fairness,
]
# Each function is given every record of a file that has a kind, the inner ones first, and returns the next version's.
_MIGRATIONS: dict[int, Callable[[Record], Record]] = {1: _from_version_1, 2: _from_version_2}
FORMAT_VERSION = max(_MIGRATIONS) + 1


def migrate(content: Any, version: int) -> Any:
    """Return the content of a file of the given version as the present version has it."""
    for old in range(version, FORMAT_VERSION):
        content = _rewrite(content, _MIGRATIONS[old])
    return content


def _rewrite(content: Any, change: Callable[[Record], Record]) -> Any:
    if isinstance(content, list):
        return [_rewrite(item, change) for item in content]
    if not isinstance(content, dict):
        return content
    record = {key: _rewrite(item, change) for key, item in content.items()}
    return change(record) if isinstance(record.get("kind"), str) else record
