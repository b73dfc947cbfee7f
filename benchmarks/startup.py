"""Wall time of `metricfit --help`, of the demo with and without compiled kernels in the cache, and of a large file."""

import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from _common import header, row, timed


def seconds(arguments, folder):
    def run():
        command, environment = [sys.executable, "-m", "metricfit", *arguments.split()], {"NUMBA_CACHE_DIR": folder}
        subprocess.run(command, check=True, capture_output=True, cwd=folder, env=os.environ | environment)

    return timed(run)[1]


def write_table(path, n_rows, n_columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, n_columns - 5)).round(5)).add_prefix("x")
    table = table.assign(**{name: rng.choice(list("abcdefg"), n_rows) for name in "pqrs"})
    table.assign(y=table["x0"] + rng.normal(size=n_rows) > 1.5).to_csv(path, index=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        header("command", "seconds")
        row("demo, first run", seconds("demo", folder))
        for arguments in ("demo", "--help"):
            row(arguments, statistics.median(seconds(arguments, folder) for _ in range(5)))
        for n_rows, n_columns in ((30_000, 30), (300_000, 30), (300, 5000)):
            write_table(f"{folder}/data.csv", n_rows, n_columns)
            for arguments in ("fit data.csv --target y --metric f1 -o m", "predict m data.csv"):
                row(f"{arguments.split()[0]}, {n_rows:,} rows of {n_columns:,} columns", seconds(arguments, folder))
