"""Wall time of commands as processes: the demo with and without compiled kernels, five rows, and large files."""

import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np
import pandas as pd
from _common import header, row, timed
from _tables import read


def seconds(arguments, folder, cache=None):
    """``arguments`` are those of a command, or else a list of Python's own."""
    given = ["-m", "metricfit", *arguments.split()] if isinstance(arguments, str) else arguments
    told = {
        "check": True,
        "capture_output": True,
        "cwd": folder,
        "env": os.environ | {"NUMBA_CACHE_DIR": cache or folder},
    }
    return timed(lambda: subprocess.run([sys.executable, *given], **told))[1]


def five_rows(folder):
    header("predict on five rows", "seconds", "over `import lightgbm, pandas`", "with nothing compiled")
    for name in ("hmeq", "telco_churn", "flights"):
        table = read(name).sample(4005, random_state=0)
        table[5:].to_csv(f"{folder}/data.csv", index=False)
        table[:5].to_csv(f"{folder}/five.csv", index=False)
        seconds("fit data.csv --target target --metric f1 -o m", folder)
        jobs = (
            (["-c", "import lightgbm, pandas"], None),
            ("predict m five.csv", None),
            ("predict m five.csv", f"{folder}/empty"),
        )
        peer, warm, cold = np.median([[seconds(job, folder, cache) for job, cache in jobs] for _ in range(5)], axis=0)
        row(name, warm, warm / peer, cold / peer)


def write_table(path, n_rows, n_columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, n_columns - 5)).round(5)).add_prefix("x")
    table = table.assign(**{name: rng.choice(list("abcdefg"), n_rows) for name in "pqrs"})
    table.assign(y=table["x0"] + rng.normal(size=n_rows) > 1.5).to_csv(path, index=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        header("command", "seconds")
        row("demo, first run", first := seconds("demo", folder))
        row("demo", later := statistics.median(seconds("demo", folder) for _ in range(3)))
        row("compiling, over the rest of the demo", first / later - 1)
        row("--help", statistics.median(seconds("--help", folder) for _ in range(5)))
        five_rows(folder)
        header("a linear model", "seconds")
        for n_rows, n_columns in ((30_000, 30), (300_000, 30), (300, 5000)):
            write_table(f"{folder}/data.csv", n_rows, n_columns)
            for arguments in ("fit data.csv --target y --metric f1 --model linear -o m", "predict m data.csv"):
                row(f"{arguments.split()[0]}, {n_rows:,} rows of {n_columns:,} columns", seconds(arguments, folder))
