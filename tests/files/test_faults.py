"""Input that nobody meant, and saves that never finish: only clear errors may come out, and nothing is lost."""

import contextlib
import io
import json
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import binary_data, multiclass_data

from metricfit import MetricClassifier, MetricClassifierCV, load, metrics, save
from metricfit.estimators.tables._encoder import TableEncoder
from metricfit.files._costs import read_costs
from metricfit.files._tables import ReadOptions, read_table

WORDS = ["tp", "fn", "f1", "mcc", "all", "sqrt", "given", "and", ">=", "<=", "macro_", "precision", "qwk", "1e400", "0"]
CELLS = [
    "",
    "a",
    "b",
    "0",
    "1",
    "2.5",
    "1,5",
    "1.000,5",
    "?",
    "inf",
    "#x",
    '"',
    "1/2/24",
    "31.1.2024",
    "2024-13-01",
    "2*a",
    "é",
]
VALUES = st.sampled_from(
    [None, -1, 0, 3, 1e300, "", "x", True, [], [[]], {}, {"$float": "nan"}, {"$objects": [1, "a"]}]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*WORDS, *"+-*/^()@%. 2"]) | st.text(max_size=2), max_size=9))
def test_any_text_is_a_metric_or_is_refused(parts):
    with contextlib.suppress(ValueError):
        metric = metrics.get("".join(parts))
        assert metrics.get(str(metric)) == metric


@settings(max_examples=150)
@given(
    st.lists(st.lists(st.sampled_from(CELLS), min_size=2, max_size=3), max_size=6),
    st.sampled_from(",;\t "),
    st.sampled_from([b"", b"", b"", b"\xff\xfe", b"\x1f\x8b", b"PAR1\0", b"PK\x03\x04xl/workbook"]),
)
def test_any_file_is_a_table_or_is_refused(folder, rows, delimiter, start):
    (folder / "data").write_bytes(start + "\n".join(map(delimiter.join, rows)).encode())
    with contextlib.suppress(ValueError):
        assert isinstance(
            read_costs(str(folder / "data"), ["a", "b"], table=pd.DataFrame({"a": [1]}))[0], metrics.CostMatrix
        )
    with contextlib.suppress(ValueError):
        table = read_table(str(folder / "data"), ReadOptions())
        assert np.isfinite(TableEncoder().fit_transform(table)).all()


@pytest.fixture(scope="module")
def archives(folder):
    found = []
    for model in (
        MetricClassifier("f1"),
        MetricClassifier("absolute", kernel="rbf"),
        MetricClassifierCV(["f1", "mcc"], Cs=[1], cv=2),
    ):
        X, y = multiclass_data(40, 3 if model.kernel == "rbf" else 2)
        save(model.fit(X, np.column_stack([y, y]) if isinstance(model.metric, list) else y), folder / "m")
        with zipfile.ZipFile(folder / "m") as archive:
            found.append({name: archive.read(name) for name in archive.namelist()})
    return lambda which: found[which]


def places(record):
    for key in record if isinstance(record, dict) else range(len(record)):
        yield record, key
        if isinstance(record[key], dict | list):
            yield from places(record[key])


@settings(max_examples=400)
@given(st.integers(0, 2), st.integers(0, 10_000), VALUES)
def test_any_record_is_a_model_or_is_refused(folder, archives, which, place, value):
    index = json.loads(archives(which)["model.json"])
    every = list(places(index))
    owner, key = every[place % len(every)]
    owner[key] = value
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name, data in (archives(which) | {"model.json": json.dumps(index)}).items():
            archive.writestr(name, data)
    (folder / "m").write_bytes(stream.getvalue())
    with contextlib.suppress(ValueError):
        assert len(load(folder / "m").predict(np.zeros((2, 3)))) == 2


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a signal that cannot be caught")
def test_a_kill_during_a_save_leaves_the_old_file_whole(tmp_path):
    save(MetricClassifier().fit(*binary_data()), path := tmp_path / "m")
    before = path.read_bytes()
    script = (
        "import os, sys; from metricfit.files._archive import write_archive; "
        "os.fsync = lambda descriptor: os.kill(os.getpid(), 9); write_archive(sys.argv[1], {})"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == before
