"""A command imports only what its model needs, and a small batch needs no compiled code."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
from command_support import run
from support import ROOT

from metricfit.storage._archive import read_archive

# Each child starts with the imports that every model needs, and with no others.
IN_CHILDREN = """
import os, sys, traceback
import metricfit.cli._run

for line in sys.argv[1:]:
    if not (child := os.fork()):
        try:
            exec(line)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        sys.stdout.flush()
        os._exit(0)
    assert not os.waitpid(child, 0)[1], line
"""
pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks, so as to import scikit-learn once")


def in_fresh_processes(lines):
    result = subprocess.run([sys.executable, "-c", IN_CHILDREN, *lines], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def kinds_in(record):
    if isinstance(record, dict) and {"kind", "parameters", "fitted"} <= record.keys():
        yield record["kind"]
    for part in record.values() if isinstance(record, dict) else record if isinstance(record, list) else ():
        yield from kinds_in(part)


def test_every_kind_of_model_opens_before_its_class_is_imported(tmp_path):
    examples = {}
    with zipfile.ZipFile(ROOT / "tests/storage/saved/v3/pickles/pickles.zip") as archive:
        for name in archive.namelist():
            if name.endswith(".model") and "function" not in name:
                examples.setdefault(frozenset(kinds_in(read_archive(archive.read(name)))), name)
        paths = [archive.extract(name, tmp_path) for name in examples.values()]
    assert len(frozenset().union(*examples)) >= 15
    in_fresh_processes(f"metricfit.load({path!r})" for path in paths)


@pytest.mark.parametrize(
    "flags", ["--target late --metric f1 --model linear --no-search", "--target debt --metric rmse --model linear"]
)
def test_predicting_a_few_rows_imports_no_compiler_and_no_other_job(flags, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"debt": rng.normal(size=120), "town": rng.choice(["Lund", "Kiel"], 120)})
    table["late"] = table["debt"] + rng.normal(size=120) > 0.5
    table.to_csv(tmp_path / "all.csv", index=False)
    table[:5].to_csv(tmp_path / "five.csv", index=False)
    run(f"fit {tmp_path}/all.csv {flags} -o {tmp_path}/m")
    line = f"predict {tmp_path}/m {tmp_path}/five.csv -o {tmp_path}/out.csv".split()
    script = f"import json; metricfit.cli.main.main({line}, standalone_mode=False); print(json.dumps([*sys.modules]))"
    imported = json.loads(in_fresh_processes([script])[0])
    assert len(pd.read_csv(tmp_path / "out.csv")) == 5
    assert not {"numba", "lightgbm", "matplotlib", "metricfit.games.graph", "metricfit.tasks._fair"} & {*imported}
