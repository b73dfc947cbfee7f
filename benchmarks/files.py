"""Memory and time of `fit` and `predict` as files grow, and the time to encode one raw row. It needs Linux.

    python benchmarks/files.py [ROWS]

ROWS is the length of the longest file that `predict` works through: ten million by default.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from _common import header, row, timed

from metricfit import load

FIT = "fit data.csv --target y --metric f1 --no-search -o m"
PREDICT = "predict m data.csv -o out.csv"
# The peak is read inside the child, since the system's own account would start from this process's size.
CHILD = """
import sys
from metricfit.cli import main
main(sys.argv[1:], standalone_mode=False)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def run(arguments):
    """Return a command's seconds and its peak memory in MB."""
    command = [sys.executable, "-c", CHILD, *arguments.split()]
    result, seconds = timed(lambda: subprocess.run(command, check=True, capture_output=True, text=True))
    return seconds, int(result.stdout.split()[-1]) * 1024 / 1e6


def write_table(n_rows, n_categories):
    """Write eight columns of numbers and one of categories, and return the file's size in MB."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(min(n_rows, 200_000), 8)).round(3)).add_prefix("x")
    table["c"] = np.char.add("k", rng.integers(n_categories, size=len(table)).astype(str))
    table["y"] = (table["x0"] + rng.logistic(size=len(table)) > 1).astype(int)
    names, rows = table.to_csv(index=False).split("\n", 1)
    with open("data.csv", "w") as file:
        file.write(f"{names}\n")
        file.writelines([rows] * (n_rows // len(table)))
    return Path("data.csv").stat().st_size / 1e6


def memory_of_fit():
    write_table(300, 10)
    run(FIT)  # compiles the kernels
    idle = run(FIT)[1]
    header("fit with 900 categories", "file, MB", "added memory, MB", "times the file")
    for n_rows in (20_000, 200_000):
        size = write_table(n_rows, 900)
        added = run(FIT)[1] - idle
        row(f"{n_rows:,} rows", size, added, added / size)


def growth():
    seconds = {}
    for n_rows in (100_000, 1_000_000):
        write_table(n_rows, 10)
        seconds[n_rows] = {"fit": run(FIT)[0], "predict": run(PREDICT)[0]}
    header("command", "100,000 rows, s", "1,000,000 rows, s", "ratio")
    for name, small in seconds[100_000].items():
        row(name, small, seconds[1_000_000][name], seconds[1_000_000][name] / small)


def memory_of_predict(most_rows):
    header("predict", "file, MB", "seconds", "peak memory, MB")
    for n_rows in (most_rows // 10, most_rows):
        size = write_table(n_rows, 10)
        row(f"{n_rows:,} rows", size, *run(PREDICT))


def one_row():
    model, table = load("m"), pd.read_csv("data.csv", nrows=1)
    header("one raw row of 9 columns", "milliseconds")
    for name, function in (("encode", model[0].transform), ("encode and predict", model.predict)):
        row(name, 1000 * min(timeit.repeat(lambda function=function: function(table), number=20)) / 20)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        memory_of_fit()
        growth()
        memory_of_predict(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
        one_row()
