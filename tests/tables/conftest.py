import pytest

from metricfit._caller import command_line


@pytest.fixture(autouse=True)
def notes():
    with command_line((notes := []).append):
        yield notes


@pytest.fixture
def write(tmp_path):
    def write(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(tmp_path / name)

    return write
