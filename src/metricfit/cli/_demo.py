"""``metricfit demo``: the main job from end to end, in a temporary folder."""

import contextlib
import tempfile

import click
import numpy as np
from sklearn.datasets import load_diabetes

from metricfit._model_files import load
from metricfit.cli._apply import run_evaluate, run_predict
from metricfit.cli._fit import run_fit
from metricfit.cli._messages import note


def run_demo() -> None:
    table = load_diabetes(as_frame=True, scaled=False).frame
    table["course"] = np.where(table.pop("target") > 230, "severe", "mild")
    click.echo(
        "Which diabetes patients will have a severe course within a year? Missing one is worse than a\n"
        "false alarm, so the metric is F2. The data is scikit-learn's, from Efron and others (2004)."
    )
    note("The first run compiles the kernels, which takes a few seconds.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table[:-100].to_csv("patients.csv", index=False)
        table[-100:].to_csv("later.csv", index=False)
        table[-5:].drop(columns="course").to_csv("new.csv", index=False)
        click.echo("\n$ metricfit fit patients.csv --target course --metric f2 --no-search -o diabetes.model")
        run_fit("patients.csv", "course", "diabetes.model", metric="f2", search=False)
        click.echo("\n$ metricfit evaluate diabetes.model later.csv")
        saved = load("diabetes.model")
        run_evaluate(saved, "diabetes.model", "later.csv")
        click.echo("\n$ metricfit predict diabetes.model new.csv")
        run_predict(saved, "diabetes.model", "new.csv")
