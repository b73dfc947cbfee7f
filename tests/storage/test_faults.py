"""Input that nobody meant, and saves that never finish: only clear errors may come out, and nothing is lost."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import binary_data, refusals

from metricfit import MetricClassifier, metrics, save
from metricfit._caller import command_line
from metricfit.estimators._encoder import TableEncoder
from metricfit.files._conll import looks_like_sentences, read_corpus
from metricfit.files._costs import read_costs
from metricfit.files._header import Expected
from metricfit.files._read import ReadOptions, read_table
from metricfit.storage._archive import write_archive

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
    "$3",
    "(4%)",
]
TOKENS = ["a", "1", "2", "_", "#", "B-X", "O", "-DOCSTART-", "1-2", "²", "a b", "\xa0"]
UD_LINES = [[number, "w", "_", "X", "_", "_", head, "_", "_", "_"] for number in ("1", "2", "1.1") for head in "012_²"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with command_line(show_note=lambda text: None):
        yield tmp_path_factory.mktemp("faults")


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*WORDS, *"+-*/^()@%. 2"]) | st.text(max_size=2), max_size=9))
def test_any_text_is_a_metric_or_is_refused(parts):
    with refusals():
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
    with refusals():
        assert isinstance(read_costs(str(folder / "data"), ["a", "b"], columns=["a"]), metrics.CostMatrix)
    with refusals():
        table = read_table(str(folder / "data"), ReadOptions(), Expected(["a"]))
        assert np.isfinite(TableEncoder().fit_transform(table)).all()


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.sampled_from(TOKENS), max_size=3) | st.sampled_from(UD_LINES), max_size=7),
    st.sampled_from("\t "),
    st.sampled_from([None, "conll", "conllu"]),
)
def test_any_file_is_a_corpus_or_is_refused(folder, rows, delimiter, format):
    (folder / "data").write_text("\n".join(map(delimiter.join, rows)), encoding="utf-8")
    assert looks_like_sentences(str(folder / "data"), surely=False) in (True, False)
    with refusals():
        corpus = read_corpus(str(folder / "data"), format)
        assert {len(token) for sentence in corpus.sentences for token in sentence} == {corpus.width}
        assert list(map(len, corpus.heads())) == list(map(len, corpus.sentences))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs signals that can be caught")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_termination_during_two_writes_leaves_only_the_old_file(tmp_path, name):
    (tmp_path / "old").write_text("whole")
    script = f"""
import signal
from metricfit.storage._atomic import replacing
signal.signal(signal.{name}, signal.SIG_DFL)
with replacing("old") as outer, replacing("new"):
    outer.write(b"part")
    signal.raise_signal(signal.{name})
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -getattr(signal, name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "whole"}


def test_a_write_leaves_the_handlers_of_signals_as_they_were(tmp_path):
    for handler in (signal.SIG_DFL, print):
        before = signal.signal(signal.SIGTERM, handler)
        write_archive(tmp_path / "m", {})
        assert signal.signal(signal.SIGTERM, before) is handler


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a signal that cannot be caught")
def test_a_kill_during_a_save_leaves_the_old_file_whole(tmp_path):
    save(MetricClassifier().fit(*binary_data()), path := tmp_path / "m")
    before = path.read_bytes()
    script = (
        "import os, sys; from metricfit.storage._archive import write_archive; "
        "os.fsync = lambda descriptor: os.kill(os.getpid(), 9); write_archive(sys.argv[1], {})"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == before
