"""The default `metricfit fit`: how true its printed score is, and what its rivals and report add to the time.

    python benchmarks/default_fit.py [classes] [numbers] [time] [--seeds N]

For the bias, a table gives two samples that share no row. The command fits on each, and the saved model is judged on
the other. The printed scores and the held-back ones are then of the same rows, so most of their luck cancels.
"""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time

import numpy as np
from _common import header, paired, row
from _tables import COST_COLUMNS, read
from click.testing import CliRunner

from metricfit import load
from metricfit.cli import main

N_SEEDS = int(sys.argv[sys.argv.index("--seeds") + 1]) if "--seeds" in sys.argv else 1
# The most rows in each sample. So many flights are held out in one fold.
CLASSES = dict.fromkeys(["hmeq", "telco_churn", "bank_marketing", "credit_default_taiwan", "online_shoppers"], 3000)
CLASSES |= dict.fromkeys(["australia_rain", "machine_failure", "sick", "whitewine", "mammography", "abalone"], 3000)
CLASSES |= {"german_credit": 500, "flights": 100_000}
NUMBERS = dict.fromkeys(["yaz", "bike_hourly", "pjm_load_2008_2011", "pjm_price"], 2000)
F1, PINBALL = "--metric f1", "--cost pinball@0.8"
PROGRAM = """
import time, pandas, metricfit
table = pandas.read_csv("a.csv")
model, y = metricfit.{}, table.pop("target")
start = time.perf_counter()
model.fit(table, y)
print(time.perf_counter() - start)
"""


def table_of(name, folder=None):
    return read(name, folder).drop(columns=COST_COLUMNS, errors="ignore")


def scores(train, test, job):
    """Return the printed score, that of the rows which made the fit's choices, and that of held-back rows."""
    train.to_csv("a.csv", index=False)
    result = CliRunner().invoke(main, f"fit a.csv --target target {job} -o m", catch_exceptions=False)
    if result.exit_code:
        raise SystemExit(result.output)
    model = load("m")
    printed = float(re.search(r"metricfit +([\d.,]+)", result.stdout)[1].replace(",", ""))
    return printed, abs(model[1].held_out_score_), abs(model.score(test, test["target"]))


def bias(tables, job, folder=None):
    """A score's bias is a difference, and a cost's is a share of the cost."""
    header(job, "rows", "printed", "`held_out_score_`", "held back", "bias of the printed")
    biases = []
    for name, most in tables.items():
        table, pairs = table_of(name, folder).drop_duplicates(), []
        size = min(most, len(table) // 2)
        for seed in range(1 if size > 10_000 else N_SEEDS):
            drawn = table.sample(2 * size, random_state=seed)
            first, second = drawn[:size], drawn[size:]
            pairs.append(np.mean([scores(first, second, job), scores(second, first, job)], axis=0))
        own = [(pair[:2] - pair[2]) / (pair[2] if folder else 1) for pair in pairs]
        row(name, size, *np.mean(pairs, axis=0), f"{np.mean(own, axis=0)[0]:+.4f}")
        biases += own
    printed, of_choices = map(paired, np.transpose(biases))
    print(f"\nMean bias of the printed score {printed}, and of held_out_score_ {of_choices}.")


def seconds(*arguments):
    start = time.perf_counter()
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", *arguments], check=True, capture_output=True, text=True, env=one_thread
    )
    return time.perf_counter() - start, result.stdout


def times():
    header("one thread", "rows", "`fit` in Python, s", "that whole program", "the whole command", "times `fit`")
    classifier, regressor = (F1, "AutoMetricClassifier('f1')"), (PINBALL, "MetricRegressor('pinball@0.8')")
    for name, folder, (job, model) in [
        ("hmeq", None, classifier),
        ("telco_churn", None, classifier),
        ("flights", None, classifier),
        ("yaz", "decisions", regressor),
    ]:
        table = table_of(name, folder)
        table = table.sample(min(len(table), 150_000), random_state=0)
        table.to_csv("a.csv", index=False)
        whole, fit = seconds(PROGRAM.format(model))
        line = f"fit a.csv --target target {job} --jobs 1 --report page.html -o m"
        command, _ = seconds("from metricfit.cli import main; main()", *line.split())
        row(name, len(table), f"{float(fit):.1f}", f"{whole:.1f}", f"{command:.1f}", f"{command / float(fit):.2f}")


if __name__ == "__main__":
    parts = {
        "classes": lambda: bias(CLASSES, F1),
        "numbers": lambda: bias(NUMBERS, PINBALL, "decisions"),
        "time": times,
    }
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for part in [name for name in parts if name in sys.argv] or parts:
            parts[part]()
