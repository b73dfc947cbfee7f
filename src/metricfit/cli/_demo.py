"""``metricfit demo``: the main job from end to end, in a temporary folder."""

import contextlib
import tempfile

import click
import numpy as np
from sklearn.datasets import load_diabetes

from metricfit._caller import note
from metricfit.cli._terminal import print_text

_COMMANDS = (
    "fit patients.csv --target course --metric f2 -o diabetes.model",
    "evaluate diabetes.model later.csv",
    "predict diabetes.model new.csv --scores",
)


def run_demo(main: click.Group) -> None:
    table = load_diabetes(as_frame=True, scaled=False).frame
    table["course"] = np.where(table.pop("target") > 230, "severe", "mild")
    print_text(
        "Which diabetes patients will have a severe course within a year? Missing one is worse than a\n"
        "false alarm, so the metric is F2. The data is scikit-learn's, from Efron and others (2004)."
    )
    note("The first run also compiles the kernels.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        table[:-100].to_csv("patients.csv", index=False)
        table[-100:].to_csv("later.csv", index=False)
        table[-5:].drop(columns="course").to_csv("new.csv", index=False)
        for command in _COMMANDS:
            print_text(f"\n$ metricfit {command}")
            name, *arguments = command.split()
            with main.commands[name].make_context(name, arguments, click.get_current_context()) as context:
                context.command.invoke(context)
