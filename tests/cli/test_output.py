import gzip
import io
import os
import sys
from pathlib import Path

import pandas as pd
import pytest
from command_support import run

from metricfit._caller import command_line
from metricfit.cli._output import write_table
from metricfit.cli._terminal import print_bytes, print_tables
from metricfit.report._results import TextTable
from metricfit.storage._atomic import replacing


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Disk(io.RawIOBase):
    """Takes three bytes at a time, until it is full."""

    def __init__(self, size):
        self.size, self.content = size, b""

    def writable(self):
        return True

    def write(self, content):
        if len(self.content) >= self.size:
            raise OSError(28, "No space left on device")
        self.content += bytes(content[:3])
        return len(content[:3])


def test_a_short_write_is_completed_or_fails(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(disk := Disk(12)))
    print_bytes(b"0123456789")
    assert disk.content == b"0123456789"
    with pytest.raises(OSError, match="No space left on device: 'standard output'"):
        print_bytes(b"0123456789")


def test_tables_survive_a_console_that_is_not_utf_8(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(console := io.BytesIO(), "cp1252"))
    print_tables([TextTable(["café", "東"], [["\x1b[2J", "1"]])])
    lines = console.getvalue().decode("cp1252").splitlines()
    assert [line.replace("|", "").split() for line in lines[::2]] == [["café", r"\u6771"], [r"\x1b[2J", "1"]]


@pytest.mark.parametrize(("terminal", "shown"), [(True, rb"\x1b[2J"), (False, b"\x1b[2J")])
def test_a_label_is_spelt_out_for_a_terminal_and_kept_for_a_pipe(monkeypatch, terminal, shown):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(console := io.BytesIO()))
    sys.stdout.isatty = lambda: terminal
    write_table([pd.DataFrame({"prediction": ["\x1b[2J"]})], "-")
    assert console.getvalue().split() == [b"prediction", shown]


def test_control_characters_reach_no_result_note_or_refusal():
    rows = "".join(f"{n % 7},{'ab'[n % 2]},\x1b[31m{n % 7 > 2}\x07\n" for n in range(40))
    Path("data.csv").write_text(f"x,\x1b[2Jk,y\n{rows}")
    for line, code in (("fit data.csv --target y -o m --no-search", 0), ("fit data.csv --target z -o m", 2)):
        assert not {"\x1b", "\x07"} & set(run(line, code, color=True).output)
    assert r"\x1b[31mTrue\x07" in run("evaluate m data.csv", color=True).stdout


@pytest.mark.parametrize("output", ["-", "out.csv.gz"])
def test_nothing_is_written_unless_all_is(output, capsys):
    def pieces(fail):
        yield pd.DataFrame({"prediction": ["a"]})
        if fail:
            raise ValueError("a bad row")
        yield pd.DataFrame({"prediction": ["b"]})

    with pytest.raises(ValueError, match="a bad row"):
        write_table(pieces(fail=True), output)
    assert (capsys.readouterr().out, os.listdir()) == ("", [])
    with command_line(lambda text: None):
        write_table(pieces(fail=False), output)
    written = capsys.readouterr().out if output == "-" else gzip.decompress(Path(output).read_bytes()).decode()
    assert written == "prediction\na\nb\n"


@pytest.mark.skipif(sys.platform == "win32", reason="it has no /dev/fd")
def test_a_file_that_the_shell_opened_is_added_to():
    with open("log", "wb", buffering=0) as log:
        log.write(b"before ")
        with replacing(f"/dev/fd/{log.fileno()}") as stream:
            stream.write(b"during ")
        log.write(b"after")
    assert Path("log").read_text() == "before during after"


@pytest.mark.parametrize(
    "line", ["--traceback fit data.csv --target z -o m", "fit data.csv --target z -o m --traceback"]
)
def test_a_traceback_is_shown_only_when_asked_for(line):
    Path("data.csv").write_text("x,y\n1,a\n2,b\n")
    assert "in find_column" in run(line, code=2).stderr
    assert "Traceback" not in run(line.replace("--traceback", ""), code=2).stderr
